"""The folders under `parts/`, which cache the work on one piece of the data for later runs."""

import re
from pathlib import Path

from headrace_common import damage
from headrace_common.base_models import Record
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.digests import DigestMemo, folder_digests

PART_FILE = "part.json"
REFUSAL_FILE = "refusal.txt"

# What the stages write into a part, for one whose record is torn or was never written.
_KNOWN_FILES = re.compile(
    r"part\.json|refusal\.txt|bad_rows\.jsonl|(sections|spans|trial)\.json"
    r"|(origins/)?(train|eval|test|gap|query|__unsplit__)\.parquet"
    r"|statistics\.pickle|MANIFEST|METADATA[-\w]*|\d+-\d{5}-of-\d{5}\.gz|beam-temp-.+"
)


class Sealed(Record):
    digests: dict[str, str] = {}


def seal(folder: Path) -> None:
    """Marks a part as complete by recording its files' digests, and uploads it."""
    Sealed(digests=folder_digests(folder)).write(folder / PART_FILE)
    mirror.store(folder, last=PART_FILE)


def is_whole(folder: Path, memo: DigestMemo) -> bool:
    mirror.fetch(folder)
    record = damage.read_record(Sealed, folder / PART_FILE)
    return record is not None and memo.is_intact(folder, record.digests)


def discard(folder: Path) -> None:
    """Removes a damaged or unfinished part, here and in the store, so it can be written again."""
    record = damage.read_record(Sealed, folder / PART_FILE) or Sealed()

    def is_own(name: str) -> bool:
        return name in record.digests or bool(_KNOWN_FILES.fullmatch(name))

    mirror.remove(folder, first=PART_FILE, is_own=is_own)
    damage.clear_away(folder, is_own)
