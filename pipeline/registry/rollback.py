"""Makes an earlier model live again, as a new version."""

from datetime import UTC, datetime
from pathlib import Path

from pipeline.digests import folder_digests
from pipeline.registry.versions import VERSION_FILE, Registry, Version
from trainer_module.errors import ConfigError


def rollback_target(versions: list[Version]) -> Version | None:
    """The latest other model that was not itself rolled back."""
    live = versions[-1].record if versions else None
    passed_over = [live.model_fingerprint, *live.withdrawn] if live else []
    earlier = (version for version in reversed(versions[:-1]) if version.record)
    return next((v for v in earlier if v.fingerprint not in passed_over), None)


def roll_back(registry: Registry, target: Version, reason: str, user: str) -> Version:
    versions, record = registry.versions(), target.record
    live = versions[-1]
    if record is None:
        raise ConfigError(f"{target.folder} was not written by Headrace, or is damaged.")
    if live.fingerprint == target.fingerprint and live.is_intact:
        raise ConfigError(f"The model of version {target.number} is live already.")
    later = {version.fingerprint for version in versions if version.number > target.number}
    withdrawn = {*(live.record.withdrawn if live.record else ()), *later} - {target.fingerprint, ""}

    def complete(draft: Path) -> None:
        if not record.digests.items() <= folder_digests(draft).items():
            raise ConfigError(f"Version {target.number} is damaged. Choose another with --to.")
        changes = {"action": "rollback", "copy_of": target.number, "withdrawn": sorted(withdrawn)}
        given = {"created": datetime.now(UTC), "reason": reason, "user": user}
        record.model_copy(update=changes | given).write(draft / VERSION_FILE)

    return registry.publish(target.whole().folder, complete, live.number, despite_hold=True)
