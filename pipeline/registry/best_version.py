"""Finds the best earlier version. The gate compares with it, so small losses cannot add up."""

from collections.abc import Sequence

from pipeline.registry import migrations
from pipeline.registry.versions import VERDICT_FILE, Version
from pipeline.workspace.records.verdict import Verdict


def best_before(versions: Sequence[Version]) -> Version | None:
    """Returns the earlier version that scored better than the last of `versions`, if any.

    Withdrawn models do not count. Nor does anything before a promotion, because whoever promotes a
    model has accepted its loss. A staged model has passed the gate, so its promotion accepts none.
    """
    live = versions[-1] if versions else None
    if not (live and live.record and (verdict := _verdict_of(live))):
        return None
    standing: list[Version] = []
    for version in versions:
        if version.record and version.record.action == "promoted" and not version.record.staging:
            standing = []
        if version.record and version.fingerprint not in live.record.withdrawn:
            standing.append(version)
    best = migrations.best_model(verdict, live, standing)
    return next((version for version in reversed(standing) if version.fingerprint == best), None)


def _verdict_of(version: Version) -> Verdict | None:
    try:
        return Verdict.read(version.folder / VERDICT_FILE)
    except (OSError, ValueError):
        return None
