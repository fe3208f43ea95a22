"""Makes a staged candidate live. That copies its folder, and so needs neither its run nor TFX."""

from datetime import UTC, datetime
from pathlib import Path

from headrace_common.errors import ConfigError
from pipeline.registry.staging import Staged, Staging
from pipeline.registry.version_folder import TimeStaged
from pipeline.registry.versions import VERSION_FILE, Version
from pipeline.workspace.storage.digests import folder_digests


def publish_staged(staging: Staging, staged: Staged, reason: str, user: str) -> Version:
    """Publishes the candidate as the next version, or finds the version that it has become.

    The caller holds the registry's lock, and writes the ending afterwards.
    """
    registry, terms = staging.registry, staged.terms
    if version := staging.resume_promotion(terms.run):
        return version
    _require_open(staging, staged)
    damaged = ConfigError(
        f"The staged model in {staged.model.folder} is damaged. Run again to stage it anew."
    )
    if not (record := Version(staged.model.whole().folder).record):
        raise damaged

    def complete(draft: Path) -> None:
        if not record.digests.items() <= folder_digests(draft).items():
            raise damaged
        _require_open(staging, staged)  # A server on another machine may have withdrawn it.
        latest = registry.latest()
        changes = {
            "action": "promoted",
            "created": datetime.now(UTC),
            "reason": "; ".join(filter(None, [reason, latest.abandoned if latest else ""])),
            "user": user,
            "staging": TimeStaged(candidate=terms.run, since=terms.staged, trial=terms.trial),
        }
        record.model_copy(update=changes).write(draft / VERSION_FILE)

    return registry.publish(staged.model.folder, complete, terms.against)


def cut_off_promotion(staging: Staging) -> Staged | None:
    """Returns the candidate that is live although its promotion did not write the ending."""
    live = staging.registry.highest_number()
    for own in staging.as_recorded():
        version = None if own.ending else staging.version_of(own.terms.run)
        if version and version.number == live:
            return own
    return None


def _require_open(staging: Staging, staged: Staged) -> None:
    run = staged.terms.run
    for own in staging.as_recorded():
        if own.terms.run == run and own.ending:
            how = f"{own.ending.outcome}: {own.ending.reason}"
            raise ConfigError(f"The candidate of the run {run} is no longer staged. It was {how}.")
