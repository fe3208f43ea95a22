"""`runs`, `versions` and `lineage`: show what has been run and pushed."""

from pathlib import Path
from typing import Any

from headrace_common.progress import watcher
from pipeline.project.results import RunSummary, VersionSummary
from pipeline.registry.lineage import trace
from pipeline.registry.lineage.differences import Change, RunFacts, differences
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.metadata.runs import all_runs, run_named
from pipeline.workspace.records.root import Root


def runs(loaded: LoadedConfig) -> list[RunSummary]:
    return [
        RunSummary(
            run=run.id,
            started=run.started.isoformat(),
            status=run.status,
            version=run.version,
            metrics=run.metrics,
            summary=run.last.summary,
            stages=run.stage_results,
        )
        for run in all_runs(Root.of(loaded.require_valid()))
    ]


def diff(loaded: LoadedConfig, before: str, after: str) -> list[Change]:
    found = all_runs(Root.of(loaded.require_valid()))
    return differences(*(RunFacts.of_run(run_named(found, name)) for name in (before, after)))


def versions(loaded: LoadedConfig) -> list[VersionSummary]:
    Root.of(loaded.require_valid()).require_known_format()
    registry = Registry.of(loaded.config)
    found = registry.versions()
    if hold := registry.hold:
        watcher().told(f"The {hold}.")
    return [summary_of(version, is_live=version is found[-1]) for version in found]


def summary_of(version: Version, is_live: bool = True) -> VersionSummary:
    return VersionSummary(**trace.listed(version), live=is_live)


def lineage_of_version(loaded: LoadedConfig, version: str) -> dict[str, Any]:
    config = loaded.require_valid()
    root = Root.of(config)
    return trace.backward(Registry.of(config).named(version), root, all_runs(root))


def lineage_of_file(loaded: LoadedConfig, file: Path) -> dict[str, Any]:
    config = loaded.require_valid()
    return trace.forward(file, Registry.of(config).versions(), all_runs(Root.of(config)))
