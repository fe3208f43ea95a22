"""Shares out tables among parts: a large file is divided, and many small ones are joined."""

import os
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.data.files import InputFile, Section
from pipeline.data.source import FileGroup

MOST_FILES_ALONE = 64
"""A part is also what is validated by itself, so this many files of a kind stay apart."""

_SMALL_BYTES, _GROUP_BYTES = 2**20, 8 * 2**20
_FILES_A_GROUP = 512


def grouped(
    files: Sequence[InputFile],
    known: Collection[Path],
    sections_of: Callable[[InputFile], list[Section]],
) -> list[FileGroup]:
    """New files never join known ones, among which a corrupt one would not show."""
    sizes = {file.path: file.path.stat().st_size for file in files}

    def kind(file: InputFile) -> tuple[object, ...]:
        return file.source, file.split, file.span or file.path in known

    small = Counter(kind(file) for file in files if sizes[file.path] < _SMALL_BYTES)
    groups: list[list[InputFile]] = []
    filling: dict[object, tuple[list[InputFile], int]] = {}
    for file in files:
        if file.section:
            groups.append([file])
        elif sizes[file.path] >= _SMALL_BYTES:
            groups += [[replace(file, section=own)] for own in sections_of(file)] or [[file]]
        elif not file.span and small[kind(file)] <= MOST_FILES_ALONE:
            groups.append([file])
        else:
            group, size = filling.pop(kind(file), ([], 0))
            groups += [] if group else [group]
            group.append(file)
            size += sizes[file.path]
            # A hash of the name ends a group, so that one more file changes only one.
            if size < _GROUP_BYTES and zlib.crc32(os.fsencode(file.path.name)) % _FILES_A_GROUP:
                filling[kind(file)] = group, size
    return list(map(tuple, groups))
