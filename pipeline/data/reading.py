"""Reads input files of any format by a layout, and groups them into cached portions."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from pipeline.data.files import InputFile
from pipeline.data.layout import Layout
from pipeline.tables.formats import open_table
from pipeline.tables.reader import Chunk, read

Portion = tuple[InputFile, ...]
"""Files of one source, split and span."""

_FILES_A_PORTION = 512
_HEAVY_BYTES = 32 * 2**20


def read_files(files: Sequence[InputFile], layout: Layout) -> Iterator[Chunk]:
    if layout.format == "table":
        for file in files:
            yield from read(open_table(file.path, layout.options), layout)
    else:
        from pipeline.media.reader import read_media

        yield from read_media(files, layout)


def read_ahead(files: Sequence[InputFile], layout: Layout) -> Iterator[Chunk]:
    """The next chunk is read on another core while the caller works on this one."""
    chunks = read_files(files, layout)
    with ThreadPoolExecutor(max_workers=1) as pool:
        coming = pool.submit(next, chunks, None)
        while chunk := coming.result():
            coming = pool.submit(next, chunks, None)
            yield chunk


def portions(files: Sequence[InputFile], layout: Layout) -> list[Portion]:
    """Small files are grouped by a hash, which mixes classes, and a new one changes one group."""
    found: list[Portion] = []
    light = defaultdict(list)
    for file in files:
        is_heavy = file.path.exists() and file.path.stat().st_size > _HEAVY_BYTES
        if layout.format == "table" or is_heavy:
            found.append((file,))
        else:
            light[file.source, file.split, file.span].append(file)
    for alike in light.values():
        count = 2 ** ((len(alike) - 1) // _FILES_A_PORTION).bit_length()
        groups = defaultdict(list)
        for file in sorted(alike, key=_hash):
            groups[_hash(file) % count].append(file)
        found += [tuple(groups[number]) for number in sorted(groups)]
    return found


def _hash(file: InputFile) -> int:
    return zlib.crc32(os.fsencode("/".join(file.path.parts[-2:])))
