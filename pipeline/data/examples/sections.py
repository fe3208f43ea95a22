"""Caches where a large file was divided into sections, which takes a full pass to find out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from headrace_common import atomic
from headrace_common.base_models import Record
from pipeline.data.files import InputFile, Section
from pipeline.workspace.records.part_folders import discard, is_whole, seal
from pipeline.workspace.storage.digests import DigestMemo

_SECTIONS_FILE = "sections.json"


class _Division(Record):
    sections: list[Section]


def divided_as_before(file: InputFile, folder: Path, memo: DigestMemo) -> list[InputFile]:
    """Returns one copy of the file for each cached section, or the whole file if none is cached."""
    # Most files were never divided, and `is_whole` would ask an object store about each.
    if not (folder.exists() and is_whole(folder, memo)):
        return [file]
    return [replace(file, section=own) for own in _Division.read(folder / _SECTIONS_FILE).sections]


def keep_sections(sections: Sequence[Section], folder: Path, memo: DigestMemo) -> None:
    if not is_whole(folder, memo):
        discard(folder)
        with atomic.writing_folder(folder) as draft:
            _Division(sections=list(sections)).write(draft / _SECTIONS_FILE)
        seal(folder)
