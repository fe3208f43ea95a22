"""`promote`, `withdraw`, `rollback` and `gc`: change which model is live, and what is kept."""

import getpass
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from headrace_common.errors import ConfigError
from headrace_common.progress import watcher
from pipeline.project.history import staged_summaries, summary_of
from pipeline.project.notifications.notifier import announcing
from pipeline.project.results import Collected, StagedSummary, VersionSummary
from pipeline.registry import retention
from pipeline.registry.logged_version import records_without_log
from pipeline.registry.own_folders import stage_folder
from pipeline.registry.rollback import abandon_live, choose_target, roll_back
from pipeline.registry.staged_promotion import cut_off_promotion, publish_staged
from pipeline.registry.staging import Staged, Staging
from pipeline.registry.turns import why_undecidable
from pipeline.registry.uploads import OvertakenError
from pipeline.registry.versions import Hold, LiveVersionChangedError, OnHoldError, Registry, Version
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.metadata.runs import Run, all_runs, run_named
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.monitoring import Monitoring
from pipeline.workspace.records.prediction_log import expired_files
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.trial_log import trial_folder
from pipeline.workspace.storage import mirror

NO_REASON = "no reason given"
APPROVED = "approved"


def promote(loaded: LoadedConfig, reason: str, run: str | None) -> VersionSummary:
    with announcing(loaded, "promote"):
        return _promote(loaded, reason, run)


def _promote(loaded: LoadedConfig, reason: str, run: str | None) -> VersionSummary:
    """Makes a staged candidate live or, given a reason, the model of any run."""
    config, registry = loaded.require_valid(), _registry(loaded)
    root, staging = Root.of(config), Staging(registry)
    if staged := _staged_by(run, staging, root):
        reasons = filter(None, [reason.strip() or APPROVED, _state_of_trial(staged, root)])
        return promote_staged(loaded, staged, "; ".join(reasons))
    if not reason.strip():
        raise ConfigError(
            f"--reason: say why the verdict is overridden. {_why_not_staged(run, staging)}".strip()
        )
    runs = all_runs(root)
    chosen = run_named(runs, run) if run else _default_run(runs, registry)
    with root.locked(), _explaining_refusals(loaded):
        if "Trainer" in chosen.records and "Evaluator" not in chosen.records:
            watcher().stage_started("Loading TFX")
            from pipeline.components.runners.judging import judged

            chosen = judged(chosen, config)
        watcher().stage_started("Promoting")
        from pipeline.registry import promotion

        version = promotion.promote(root, registry, chosen, reason, _user())
        trained = chosen.stages["Trainer"].folder
        assert trained, "A run without a model has been refused by now."
        _record(root, version, trained / "model")
    return summary_of(version)


def promote_staged(loaded: LoadedConfig, staged: Staged, reason: str) -> VersionSummary:
    """Makes a staged candidate live. Like a rollback, this works while a run is in progress.

    Raises `ConfigError` during a hold, and if the candidate has ended or is out of date.
    """
    staging = Staging(_registry(loaded))
    with _explaining_refusals(loaded), staging.registry.locked():
        version = publish_staged(staging, staged, reason, _user())
        assert version.record
        trained = stage_folder(Root.of(loaded.config), "Trainer", version.record.stages["Trainer"])
        _record_if_possible(loaded, "promotion", version, trained / "model")
        staging.end(staged.terms.run, "promoted", reason)
    return summary_of(version)


def withdraw(loaded: LoadedConfig, reason: str, run: str | None) -> StagedSummary:
    """Throws a staged candidate away. This works during a hold, and while a run is in progress."""
    with announcing(loaded, "withdraw"):
        staging = Staging(_registry(loaded))
        if not (staged := _staged_by(run, staging, Root.of(loaded.config))):
            problem = "That run's model is not staged." if run else "No candidate is staged."
            raise ConfigError(f"{problem} See: {loaded.command('versions')} --staged")
        name, why = staged.terms.run, f"by {_user()}: {reason.strip() or NO_REASON}"
        if staging.end(name, "withdrawn", why).outcome == "promoted":
            raise ConfigError(f"The candidate is live already. Use: {loaded.command('rollback')}")
        if following := staging.current():
            terms = following.terms
            watcher().told(f"The candidate of the run {terms.run} is staged for {terms.purpose}.")
        return next(own for own in staged_summaries(staging) if own.run == name)


def after_staging(loaded: LoadedConfig, run: str, is_watched: bool = False) -> str:
    """Returns what moves on the candidate that this run has staged."""
    config = loaded.config
    if not (config.push.approve or why_undecidable(config)):
        traffic = f"{loaded.command('serve')} (or predict)"
        if is_watched:
            return f"{traffic}. As labels arrive, watch decides the trial."
        return f"{traffic}, and as labels arrive: {loaded.command('monitor')} --act"
    return f"{loaded.command('promote')} --run {shlex.quote(run)}"


def rollback(loaded: LoadedConfig, to: str | None, reason: str, hold: bool) -> VersionSummary:
    with announcing(loaded, "rollback"), _pointing_to_withdraw(loaded):
        return _rollback(loaded, to, reason, hold)


def _rollback(loaded: LoadedConfig, to: str | None, reason: str, hold: bool) -> VersionSummary:
    registry = _registry(loaded)
    target = choose_target(registry, to)
    with _explaining_refusals(loaded), registry.locked():  # No push slips in before the hold.
        version = roll_back(registry, target, reason, _user())
        if hold:
            registry.set_hold(Hold(since=datetime.now(UTC), reason=reason))
            watcher().told(f"Pushes are on hold until: {loaded.command('rollback')} --lift")
    _record_if_possible(loaded, "rollback", version, target.folder)
    return summary_of(version)


def lift_hold(loaded: LoadedConfig) -> bool:
    """Allows pushes again. Returns whether they were on hold."""
    registry = _registry(loaded)
    if was_held := registry.hold is not None:
        registry.set_hold(None)
    return was_held


def abandon(loaded: LoadedConfig, reason: str) -> int:
    """Gives up a lost or damaged live version, and returns its number."""
    registry = _registry(loaded)
    if reason == NO_REASON or not reason.strip():
        raise ConfigError("--reason: say why the live version is given up.")
    return abandon_live(registry, reason, _user())


def gc(loaded: LoadedConfig, rule: retention.Rule, dry_run: bool) -> Collected:
    config = loaded.require_valid()
    root, settings = Root.of(config), config.model_dump(mode="json")
    registry = Registry.of(config)
    with root.locked():
        removed, freed = retention.collect(root, registry, settings, rule, dry_run)
        trials = [trial_folder(root, own.terms.run) for own in Staging(registry).as_recorded()]
        logs = [
            file
            for folder in (root.predictions, *trials)
            for file in (expired_files(folder, config.monitor.keep_days) if config.monitor else ())
        ]
        for file in [*logs, *records_without_log(root.predictions, logs)]:
            removed.append(str(file))
            freed += file.stat().st_size
            if not dry_run:
                mirror.remove(file)
                file.unlink()
    return Collected(dry_run=dry_run, removed=removed, bytes=freed)


def _staged_by(run: str | None, staging: Staging, root: Root) -> Staged | None:
    """Returns the staged candidate with this run's model or, without a run, the current one."""
    candidates = [*staging.open(), *filter(None, [cut_off_promotion(staging)])]
    # Another root may have staged it, so an exact name needs no ML Metadata.
    named = [own for own in candidates if run in (None, own.terms.run)]
    if candidates and not named:
        model = run_named(all_runs(root), run).model_fingerprint
        named = [own for own in candidates if own.terms.fingerprint == model]
    return next(iter(named), None)


def _state_of_trial(staged: Staged, root: Root) -> str:
    """Says what was known of the candidate's trial, for the record of a promotion by hand."""
    if not staged.is_on_trial:
        return ""
    trial = found.trial if (found := Monitoring.latest(root)) else None
    if not (trial and trial.run == staged.terms.run):
        return "the monitor had not judged the trial"
    return f"the trial's last verdict was {trial.verdict.replace('_', ' ')}. {trial.reason}"


def _why_not_staged(run: str | None, staging: Staging) -> str:
    if not (found := staged_summaries(staging)):
        return ""
    if run:
        return "Only a staged candidate needs none, and that run's model is not staged now."
    return f"No candidate is staged. The last one was {found[-1].status}: {found[-1].reason}."


def _default_run(runs: list[Run], registry: Registry) -> Run:
    """Returns the last run that the gate judged, unless that leaves nothing to override.

    In that case it is the last run that trained a model, as `headrace train` does.
    """
    judged, latest = [run for run in runs if run.metrics], registry.latest()
    if judged:
        model = judged[-1].model_fingerprint
        is_live = latest and not registry.fault() and latest.fingerprint == model
        if not (is_live and judged[-1].version):
            return judged[-1]
    return run_named([run for run in runs if "Trainer" in run.records] or runs, None)


def _registry(loaded: LoadedConfig) -> Registry:
    Root.of(loaded.require_valid()).require_known_format()
    return Registry.of(loaded.config)


def _record_if_possible(loaded: LoadedConfig, change: str, version: Version, model: Path) -> None:
    root = Root.of(loaded.config)
    try:
        if root.has_metadata:
            _record(root, version, model)
    except ConfigError as error:  # Its exit code would say that nothing has changed.
        watcher().told(f"The {change} stands, but only its version records it. {error}")


def _record(root: Root, version: Version, model: Path) -> None:
    record = version.record
    assert record, "Headrace has just written it."
    facts = {"reason": record.reason, "user": record.user or "", "run": record.run}
    Store(root).record_release(record.action, model, version.folder, **facts)
    root.store_records()


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()}"


@contextmanager
def _pointing_to_withdraw(loaded: LoadedConfig) -> Iterator[None]:
    """Whoever tries a rollback while a candidate is staged may want to be rid of that."""
    staging = Staging(_registry(loaded))
    try:
        yield
    except ConfigError as refusal:
        if not (staged := staging.current()):
            raise
        raise ConfigError(
            f"{refusal}\nThe candidate of the run {staged.terms.run} is staged for "
            f"{staged.terms.purpose}. To throw it away: {loaded.command('withdraw')}"
        ) from None


@contextmanager
def _explaining_refusals(loaded: LoadedConfig) -> Iterator[None]:
    try:
        yield
    except OnHoldError as hold:
        raise ConfigError(
            f"The {hold}. End that with: {loaded.command('rollback')} --lift"
        ) from None
    except LiveVersionChangedError as number:
        raise ConfigError(
            f"Version {number} has just gone live. Check `headrace versions`, and try again."
        ) from None
    except OvertakenError as error:
        raise ConfigError(
            f"Nothing was published: {error}. Check `headrace versions`, and try again."
        ) from None
