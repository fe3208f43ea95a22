"""The folders under `parts/`, which keep work on a piece of the data for later runs."""

from pathlib import Path

from pipeline.digests import DigestMemo, folder_digests
from pipeline.storage import mirror
from trainer_module.settings import Record

PART_FILE = "part.json"


class Sealed(Record):
    digests: dict[str, str] = {}


def seal(folder: Path) -> None:
    Sealed(digests=folder_digests(folder)).write(folder / PART_FILE)
    mirror.store(folder, last=PART_FILE)


def is_whole(folder: Path, memo: DigestMemo) -> bool:
    mirror.fetch(folder)
    try:
        return memo.is_intact(folder, Sealed.read(folder / PART_FILE).digests)
    except (OSError, ValueError):
        return False
