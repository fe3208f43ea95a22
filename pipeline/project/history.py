"""`runs`, `versions` and `lineage`: show what has been run and pushed."""

from pathlib import Path
from typing import Any

from headrace_common.errors import ConfigError
from headrace_common.progress import watcher
from pipeline.project.results import RunSummary, StagedSummary, VersionSummary
from pipeline.registry.lineage import trace
from pipeline.registry.lineage.differences import Change, RunFacts, differences
from pipeline.registry.staging import OUT_OF_DATE, Staging
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.metadata.runs import Run, all_runs, run_named
from pipeline.workspace.records.root import Root

OPEN = ("staged", "waiting")
"""The statuses of the staged candidates that may still go live."""


def runs(loaded: LoadedConfig) -> list[RunSummary]:
    found = all_runs(Root.of(loaded.require_valid()))
    staging, ended = Staging(Registry.of(loaded.config)), {}
    if any(run.status == "staged" for run in found):
        ended = {own.run: own for own in staged_summaries(staging) if own.status not in OPEN}

    def summarised(run: Run) -> RunSummary:
        status, number, summary, folder = run.status, run.version, run.last.summary, run.last.folder
        if status == "staged" and folder and (candidate := ended.get(folder.name)):
            status, summary = candidate.status, candidate.reason
            if status == "promoted" and (version := staging.version_of(candidate.run)):
                number, summary = version.number, f"version {version.number}"
        return RunSummary(
            run=run.id,
            started=run.started.isoformat(),
            status=status,
            version=number,
            metrics=run.metrics,
            summary=summary,
            stages=run.stage_results,
        )

    return list(map(summarised, found))


def diff(loaded: LoadedConfig, before: str, after: str) -> list[Change]:
    found = all_runs(Root.of(loaded.require_valid()))
    return differences(*(RunFacts.of_run(run_named(found, name)) for name in (before, after)))


def versions(loaded: LoadedConfig) -> list[VersionSummary]:
    Root.of(loaded.require_valid()).require_known_format()
    registry = Registry.of(loaded.config)
    found = registry.versions()
    if hold := registry.hold:
        watcher().told(f"The {hold}.")
    listed = [summary_of(version, is_live=version is found[-1]) for version in found]
    waiting = [own for own in staged(loaded) if own.status in OPEN]
    return [*listed[:-1], *(live.model_copy(update={"staged": waiting}) for live in listed[-1:])]


def staged(loaded: LoadedConfig) -> list[StagedSummary]:
    Root.of(loaded.require_valid()).require_known_format()
    return staged_summaries(Staging(Registry.of(loaded.config)), loaded.config.push.trial_days)


def staged_summaries(
    staging: Staging, trial_days: float | str | None = None
) -> list[StagedSummary]:
    """Describes every candidate that was ever staged, oldest first."""
    if not (candidates := staging.all()):
        return []
    staging.registry.versions()  # This fetches the staged models' records too.
    turns, found = [own.terms.run for own in staging.open()], []
    for own in candidates:
        terms, record = own.terms, own.model.record
        status, reason = "replaced", OUT_OF_DATE
        if own.ending:
            status, reason = own.ending.outcome, own.ending.reason
        elif terms.run in turns:
            status, reason = OPEN[terms.run != turns[0]], f"for {terms.purpose}"
            if status == "staged" and own.is_on_trial:
                reason += f", until {own.deadline(trial_days):%Y-%m-%d} at the latest"
        found.append(
            StagedSummary(
                run=terms.run,
                status=status,
                reason=reason,
                trial=terms.trial,
                needs_approval=terms.needs_approval,
                against=terms.against,
                created=terms.staged.isoformat(),
                model_dir=own.model.folder if record else None,
                metrics=record.metrics if record else None,
            )
        )
    return found


def summary_of(version: Version, is_live: bool = True) -> VersionSummary:
    return VersionSummary(**trace.listed(version), live=is_live)


def lineage_of_version(loaded: LoadedConfig, version: str) -> dict[str, Any]:
    config = loaded.require_valid()
    root, registry = Root.of(config), Registry.of(config)
    if version != "staged":
        return trace.backward(registry.named(version), root, all_runs(root))
    if not (current := Staging(registry).current()):
        raise ConfigError("No candidate is staged.")
    found = trace.backward(current.model, root, all_runs(root))
    return found | {"action": "staged", "reason": f"for {current.terms.purpose}"}


def lineage_of_file(loaded: LoadedConfig, file: Path) -> dict[str, Any]:
    config = loaded.require_valid()
    return trace.forward(file, Registry.of(config).versions(), all_runs(Root.of(config)))
