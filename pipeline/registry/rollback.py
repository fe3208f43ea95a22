"""Makes an earlier model live again, as a new version, or gives up a broken live version."""

from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path

from headrace_common.errors import ConfigError
from pipeline.registry.receipts import Receipt
from pipeline.registry.versions import VERSION_FILE, Registry, Version
from pipeline.registry.withdrawals import provenances_of
from pipeline.workspace.storage.digests import folder_digests


def rollback_target(versions: list[Version]) -> Version | None:
    """Returns the latest version with another model, which was not itself rolled back."""
    live = versions[-1].record if versions else None
    return _latest_of(versions[:-1], [live.model_fingerprint, *live.withdrawn] if live else [])


def choose_target(registry: Registry, name: str | None) -> Version:
    """Returns the named version, or else the default. The live one may be lost or damaged."""
    if name:
        return registry.named(name, "--to")
    number, latest = registry.highest_number(), registry.latest() or Receipt(number=0)
    live_model = [latest.fingerprint] if latest.number == number else []
    earlier = [version for version in registry.versions() if version.number < number]
    if target := _latest_of(earlier, [*live_model, *latest.withdrawn]):
        return target
    problem = f"{registry.folder} has no earlier model to roll back to."
    raise ConfigError(f"{problem}\n{registry.fault() or ''}".strip())


def roll_back(registry: Registry, target: Version, reason: str, user: str) -> Version:
    """Publishes a copy of `target` as a new version, and withdraws the models after it."""
    number, latest, record = registry.highest_number(), registry.latest(), target.record
    if record is None or latest is None:
        raise ConfigError(f"{target.folder} was not written by Headrace, or is damaged.")
    live = None if registry.fault() else registry.live()
    if live and live.fingerprint == target.fingerprint:
        raise ConfigError(f"The model of version {target.number} is live already.")
    later = {v.fingerprint for v in registry.versions() if v.number > target.number}
    withdrawn = {*latest.withdrawn, latest.fingerprint, *later} - {target.fingerprint, ""}

    def complete(draft: Path) -> None:
        if not record.digests.items() <= folder_digests(draft).items():
            raise ConfigError(f"Version {target.number} is damaged. Choose another with --to.")
        changes = {"action": "rollback", "copy_of": target.number, "withdrawn": sorted(withdrawn)}
        changes["recipes"] = provenances_of({*withdrawn, target.fingerprint}, registry)
        given = {"created": datetime.now(UTC), "reason": reason, "user": user}
        record.model_copy(update=changes | given).write(draft / VERSION_FILE)

    return registry.publish(target.whole().folder, complete, number, despite_hold=True)


def abandon_live(registry: Registry, reason: str, user: str) -> int:
    """Gives up a broken live version, so that runs can go on. Returns its number."""
    number, latest = registry.highest_number(), registry.latest() or Receipt(number=0)
    if not registry.fault():
        raise ConfigError(
            "--abandon is for a live version that is lost or damaged, and this pipeline has none."
        )
    whole = [v.number for v in registry.versions() if v.number < number and v.is_intact]
    if whole:
        raise ConfigError(
            f"There is no need to abandon the live version, because version {whole[-1]} is whole. "
            f"Go back to it with --to {whole[-1]}."
        )
    note = f"{user} abandoned version {number} on {datetime.now(UTC):%Y-%m-%d}: {reason}"
    with registry.locked():
        registry.store_receipt(latest.model_copy(update={"number": number, "abandoned": note}))
    return number


def _latest_of(versions: list[Version], passed_over: Collection[str]) -> Version | None:
    ours = (version for version in reversed(versions) if version.record)
    return next((version for version in ours if version.fingerprint not in passed_over), None)
