"""The registry: the versions in a serving folder, which of them is live, and how one is added."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path

import filelock

from headrace_common import atomic
from headrace_common.base_models import Record
from headrace_common.errors import ConfigError, HeadraceError, SettingError, listing, suggestion
from headrace_common.locations import url_of
from pipeline.registry import migrations, receipts, uploads
from pipeline.registry.receipts import Receipt
from pipeline.registry.version_folder import (
    INPUTS_FILE,
    REFIT_KEYS_FILE,
    SCHEMA_FILE,
    STAGES_ON_RECORD,
    STATISTICS_FILE,
    TRAIN_KEYS_FILE,
    VERDICT_FILE,
    VERSION_FILE,
    Version,
    record_number,
)
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage import mirror

__all__ = [
    "INPUTS_FILE",
    "REFIT_KEYS_FILE",
    "SCHEMA_FILE",
    "STAGES_ON_RECORD",
    "STATISTICS_FILE",
    "TRAIN_KEYS_FILE",
    "VERDICT_FILE",
    "VERSION_FILE",
    "BrokenVersionError",
    "Hold",
    "LiveVersionChangedError",
    "OnHoldError",
    "Registry",
    "Version",
]

HOLD_FILE = "hold.json"
_UPLOAD = ".upload"


class LiveVersionChangedError(HeadraceError):
    """The version that a decision was made against is no longer the live one."""


class BrokenVersionError(ConfigError):
    """A version is lost or damaged."""


class Hold(Record):
    """A stop on all pushes, which `rollback --hold` sets and `rollback --lift` ends."""

    since: datetime
    reason: str

    def __str__(self) -> str:
        return f"pushes are on hold since {self.since:%Y-%m-%d %H:%M} UTC ({self.reason})"


class OnHoldError(HeadraceError):
    """A push was refused because of a hold. The error's argument is the `Hold`."""


class Registry:
    """The versions in one serving folder. The highest number is live."""

    def __init__(self, folder: Path, root: Root | None = None, name: str = "") -> None:
        self.folder, self.root, self._name = folder, root, name
        self._receipt_files = [receipts.in_serving_folder(folder)]
        self._receipt_files += [receipts.in_root(root, folder)] if root else []

    @classmethod
    def of(cls, config: Config) -> "Registry":
        return cls(config.serving_folder, Root.of(config), config.name)

    def versions(self) -> list[Version]:
        """Returns all versions, oldest first and damaged or not. Only records are fetched."""
        found: Iterable[Path] = filter(Path.is_dir, self.folder.glob("[0-9]*"))
        if url_of(self.folder):
            stored = mirror.fetch(self.folder, only=lambda file: file.suffix in (".json", ".jsonl"))
            found = {
                file.parent
                for file in stored
                if file.name in uploads.LAST_FILES and file.parents[1] == self.folder
            }
        return sorted(
            (Version(path) for path in found if path.name.isdigit()), key=lambda v: v.number
        )

    def live(self) -> Version | None:
        """Returns the live version, or None before the first push.

        Raises `BrokenVersionError` if it is lost or damaged, unless it has been abandoned.
        """
        latest, versions = self._look()
        number = _highest_number(latest, versions)
        live = next((version for version in versions if version.number == number), None)
        fault = self._fault(number, live, latest) if number else ""
        if not fault:
            return live
        if latest and latest.number == number and latest.abandoned:
            return None
        raise BrokenVersionError(f"The live version {fault}\n{_remedies(number, latest, versions)}")

    def named(self, name: str, key: str = "--version") -> Version:
        """Returns the version with this number, or the live one for the name `live`.

        Raises `SettingError` for `key` if there is none, and `BrokenVersionError` if it is broken.
        """
        latest, versions = self._look()
        is_live = name in ("live", str(_highest_number(latest, versions)))
        if is_live and (live := self.live()):
            return live
        known = {str(version.number): version for version in versions}
        if name not in known:
            problem = f"there is no version {name}. {suggestion('', known)}"
            is_empty = name == "live" or not known
            raise SettingError(
                key, f"there is no model in {self.folder} yet." if is_empty else problem
            )
        if fault := self._fault(int(name), known[name], latest):
            raise BrokenVersionError(
                f"Version {fault} Put a copy of the folder back, or choose another with {key}."
            )
        return known[name]

    def fault(self) -> BrokenVersionError | None:
        """Returns the error that `live` would raise, if any."""
        try:
            self.live()
        except BrokenVersionError as error:
            return error
        return None

    def latest(self) -> Receipt | None:
        """Returns the receipt of the last version that Headrace published, even if it is lost."""
        return self._look()[0]

    def highest_number(self) -> int:
        """Returns the live version's number, even if it is lost, or 0 before the first push."""
        return _highest_number(*self._look())

    def remember(self, version: Version) -> None:
        """Stores a version's receipt in this root, which lacks it if it did not push it."""
        latest, receipt = self.latest(), version.receipt
        if receipt and latest and latest.abandoned:  # Its folder has been put back after all.
            self.store_receipt(receipt)
        elif receipt and self.root:
            receipt.store(receipts.in_root(self.root, self.folder))

    def store_receipt(self, receipt: Receipt) -> None:
        for file in self._receipt_files:
            receipt.store(file)

    @property
    def hold(self) -> Hold | None:
        mirror.fetch(self.folder / HOLD_FILE, prune=True)
        try:
            return Hold.read(self.folder / HOLD_FILE)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError:
            since = datetime.fromtimestamp((self.folder / HOLD_FILE).stat().st_mtime, UTC)
            return Hold(since=since, reason=f"{HOLD_FILE} is damaged")

    def set_hold(self, hold: Hold | None) -> None:
        with self.locked():
            if hold:
                hold.write(self.folder / HOLD_FILE)
                mirror.store(self.folder / HOLD_FILE)
            else:
                mirror.remove(self.folder / HOLD_FILE)
                (self.folder / HOLD_FILE).unlink(missing_ok=True)

    def locked(self) -> AbstractContextManager[object]:
        """Locks the serving folder, which several roots may share. The lock is reentrant."""
        return self._lock

    def publish(
        self,
        model: Path,
        complete: Callable[[Path], None],
        replaces: int,
        despite_hold: bool = False,
    ) -> Version:
        """Copies the model in as the next version. `complete` adds the records to the draft.

        `replaces` is the number of the version that the caller takes for live, or 0. Raises
        `LiveVersionChangedError` if another is live by now, and `OnHoldError` during a hold.
        """
        require_as_known = partial(self.require_as_known, replaces, despite_hold)
        with self.locked():
            require_as_known()
            number = self.highest_number() + 1
            # On an object store, the number is only known once it has been claimed.
            folder = self.folder / (_UPLOAD if url_of(self.folder) else str(number))
            atomic.remove_drafts(self.folder)
            atomic.remove_folder(self.folder / _UPLOAD)
            with atomic.writing_folder(folder) as draft:
                shutil.copytree(model, draft, dirs_exist_ok=True)
                uploads.add_last_file(draft)
                complete(draft)
                record_number(draft, number)
                require_as_known()  # No lock reaches other machines.
            if url_of(self.folder):
                folder = uploads.upload(folder, number, require_as_known)
            version = Version(folder)
            self.announce(version)
        return version

    def announce(self, version: Version) -> None:
        """Writes the files that name the live version, which is the last step of publishing."""
        self.store_receipt(version.receipt or Receipt(number=version.number))
        if url_of(self.folder) and self._name:
            uploads.announce(version.folder, self._name)

    def require_as_known(self, live: int, despite_hold: bool = False) -> None:
        """Raises the errors that `publish` describes."""
        if not despite_hold and (hold := self.hold):
            raise OnHoldError(hold)
        latest, versions = self._look()
        found = _highest_number(latest, versions)
        is_abandoned = latest and latest.number == found and latest.abandoned
        if found != live and not (is_abandoned and live == 0):
            raise LiveVersionChangedError(found)

    def _look(self) -> tuple[Receipt | None, list[Version]]:
        # A push writes its receipt last. Read first, it cannot be ahead of the list of versions.
        stored = list(filter(None, map(Receipt.at, self._receipt_files)))
        recalled = None if stored else self._migrated_receipt
        versions = self.versions()
        present = next((version.receipt for version in reversed(versions) if version.record), None)
        known = filter(None, [*stored, present, recalled])
        return max(known, key=lambda r: (r.number, bool(r.abandoned)), default=None), versions

    def _fault(self, number: int, version: Version | None, latest: Receipt | None) -> str:
        if version is None:
            return f"{number} is lost: there is no model in {self.folder / str(number)}."
        checksum = latest.checksum if latest and latest.number == number else ""
        is_on_record = latest and latest.number == number and latest.run
        damaged = version.damaged_files(checksum)
        if not damaged or (version.is_foreign and not is_on_record):
            return ""
        return f"{number} is damaged. Missing or changed in {version.folder}: {listing(damaged)}."

    @cached_property
    def _migrated_receipt(self) -> Receipt | None:
        return migrations.receipt_from_metadata(self.root, self.folder) if self.root else None

    @cached_property
    def _lock(self) -> AbstractContextManager[object]:
        return filelock.FileLock(self.folder / ".lock")  # TF Serving ignores all but numbers.


def _highest_number(latest: Receipt | None, versions: list[Version]) -> int:
    return max(latest.number if latest else 0, versions[-1].number if versions else 0)


def _remedies(number: int, latest: Receipt | None, versions: list[Version]) -> str:
    """Lists the commands that recover from a lost or damaged live version."""
    receipt = latest if latest and latest.number == number else Receipt(number=number)
    earlier = (v for v in reversed(versions) if v.number < number and v.record and v.is_intact)
    # Another copy of the same model comes first, and a model that was rolled back comes last.
    target = min(
        earlier,
        key=lambda v: (v.fingerprint != receipt.fingerprint, v.fingerprint in receipt.withdrawn),
        default=None,
    )
    ways = {}
    if target and target.fingerprint == receipt.fingerprint:
        ways["restore it from its copy"] = f"rollback CONFIG --to {target.number}"
    else:
        if receipt.run:
            ways["restore it from its run"] = f"promote CONFIG --run {receipt.run} --reason restore"
        if target:
            ways["go back to an earlier model"] = f"rollback CONFIG --to {target.number}"
        else:
            ways["go on with no live model"] = "rollback CONFIG --abandon --reason TEXT"
    lines = (f"  {way}: headrace {command}" for way, command in ways.items())
    return "\n".join(["Put a copy of the folder back, or:", *lines])
