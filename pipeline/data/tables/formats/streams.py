"""Reads a file in blocks, decompressing it and converting its text to UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from headrace_common.errors import DataError
from pipeline.data.files import Section
from pipeline.data.tables.formats import limits
from pipeline.workspace.storage.encoding import encoding_of, likelier_code_page

FIRST_BLOCK_BYTES = 2**20
"""Small, because `check` and `init` read no further."""
BLOCK_BYTES = 8 * 2**20
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")

_LARGE_BYTES = 8 * 2**20
_WINDOWS = 48
_WINDOW_BYTES = 2**16


def blocks(path: Path, section: Section | None = None) -> Iterator[bytes]:
    unpacked, size = 0, section.end - section.start if section else sys.maxsize
    try:
        with _opened(path) as stream:
            if section:
                stream.seek(section.start)
            while block := stream.read(
                min(BLOCK_BYTES if unpacked else FIRST_BLOCK_BYTES, size - unpacked)
            ):
                unpacked += len(block)
                require_sane_expansion(path, unpacked)
                yield block
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', '') or error}.") from None


def text_blocks(
    path: Path, encoding: str | None, assumptions: dict[str, str], section: Section | None = None
) -> Iterator[bytes]:
    """Yields blocks of UTF-8 with no byte order mark. A block may end in the middle of a line."""
    decoder, lines = None, section.first_place - 1 if section else 0
    for block in blocks(path, section):
        # ASCII is the same in every candidate, and the first other character may come late.
        if decoder is None and (encoding or not block.isascii() or b"\0" in block[:4096]):
            is_stated, encoding = bool(encoding), encoding or encoding_of(block)
            encoding = "utf-8" if block.startswith(codecs.BOM_UTF8) and not is_stated else encoding
            if encoding == "cp1252" and not is_stated and not block.isascii():
                assumptions["encoding"] = _assumed_western(path, block)
            decoder = codecs.getincrementaldecoder(encoding)()
        if decoder:
            try:
                block = decoder.decode(block).encode()
            except UnicodeError as error:
                lines += block[: getattr(error, "start", 0)].count(b"\n")
                raise _not_text(path, lines + 1, encoding) from None
        if b"\0" in block:
            line = lines + block[: block.index(0)].count(b"\n") + 1
            raise DataError(f"{path}, line {line:,}: has NUL bytes, so it is damaged or not text.")
        yield block if lines else block.removeprefix(codecs.BOM_UTF8)
        lines += block.count(b"\n")
    if decoder and decoder.getstate()[0]:
        raise _not_text(path, lines + 1, encoding)


def windows(path: Path, encoding: str | None) -> list[bytes]:
    """Returns runs of whole UTF-8 lines from all over a large file, to sample from.

    The list is empty if the file is small or compressed, or has very long lines.
    """
    size = path.stat().st_size
    if size <= _LARGE_BYTES or not is_plain(path):
        return []
    with path.open("rb") as file:
        found = []
        for index in range(_WINDOWS):
            file.seek((size - _WINDOW_BYTES) * index // (_WINDOWS - 1))
            lines = file.read(_WINDOW_BYTES).partition(b"\n")[2]
            lines = lines[: lines.rfind(b"\n") + 1]
            if lines.count(b"\n") < 20:
                return []
            found.append(lines)
    if all(map(bytes.isascii, found)):
        return found
    encoding = encoding or encoding_of(b"".join(found))
    return [lines.decode(encoding, "replace").encode() for lines in found]


def is_plain(path: Path) -> bool:
    """Returns whether the file can be read from the middle: it is not compressed or UTF-16."""
    with _opened(path) as file:
        return isinstance(file, io.BufferedReader) and b"\0" not in file.read(4096)


def require_sane_expansion(path: Path, unpacked_bytes: int) -> None:
    if limits.is_over_expanded(unpacked_bytes, path.stat().st_size):
        raise DataError(
            f"{path} unpacks to over {limits.MAX_EXPANSION} times its size. "
            "If that is right, unpack it first."
        )


def require_sane_row(path: Path, line: int, size_bytes: int) -> None:
    if size_bytes > limits.MAX_ROW_BYTES:
        limit = limits.MAX_ROW_BYTES // 2**20
        raise DataError(f"{path}, line {line:,}: the row is over the limit of {limit} MB.")


def _assumed_western(path: Path, block: bytes) -> str:
    """Returns a note that the file is read as Windows-1252, or raises if that looks wrong."""
    if other := likelier_code_page(block):
        raise DataError(
            f"{path} is not UTF-8, does not look like Western text, and does not tell its code "
            f"page. Save it as UTF-8, or name that in data.encoding. It may be {other}."
        )
    found = re.search(rb"[\x80-\xff][\w\x80-\xff]{0,20}", block)
    assert found
    before = re.split(rb"\W", block[max(found.start() - 20, 0) : found.start()])[-1]
    word = (before + found[0]).decode("cp1252", "replace")
    return (
        f'{path.name} is not UTF-8, and is read as Windows-1252, which gives "{word}". '
        "If that is wrong, set data.encoding, such as cp1250 or cp1251."
    )


def _not_text(path: Path, line: int, encoding: str | None) -> DataError:
    advice = "Repair the file, or set data.encoding."
    return DataError(f"{path}, line {line:,}: this is not valid {encoding} text. {advice}")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        magic = file.read(10)
        file.seek(0)
        if magic.startswith(b"\x1f\x8b\x08"):
            yield gzip.open(file)  # noqa: SIM115
        elif magic.startswith(b"BZh") and magic[4:] == b"1AY&SY":
            yield bz2.open(file)  # noqa: SIM115
        elif magic.startswith(b"\xfd7zXZ"):
            yield lzma.open(file)  # noqa: SIM115
        elif magic.startswith(b"\x28\xb5\x2f\xfd"):
            yield pa.input_stream(str(path), compression="zstd")
        elif magic.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(file)
            names = [n for n in archive.namelist() if n[-1] != "/" and "__MACOSX" not in n]
            if len(names) != 1:
                raise DataError(f"{path} holds {len(names)} files, not one. Unpack it first.")
            yield archive.open(names[0])
        else:
            yield file
