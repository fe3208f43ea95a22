"""The best of the earlier versions, which the gate also holds a candidate against."""

from collections.abc import Sequence

from pipeline.registry import migrations
from pipeline.registry.versions import VERDICT_FILE, Version
from pipeline.workspace.records.verdict import Verdict


def best_before(versions: Sequence[Version]) -> Version | None:
    """The one that beat the last of `versions` at its own gate, unless it has been withdrawn.

    Whoever promotes a model has accepted its loss, so nothing before a promotion counts.
    """
    live = versions[-1] if versions else None
    if not (live and live.record and (verdict := _verdict_of(live))):
        return None
    standing: list[Version] = []
    for version in versions:
        if version.record and version.record.action == "promoted":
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
