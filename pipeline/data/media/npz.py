"""Reads arrays from `.npz` files. Headers are checked first, and nothing is ever unpickled."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from pipeline.data.files import InputFile
from pipeline.data.media.importer import FaultyExampleError
from pipeline.data.media.place import Place
from trainer_module.data.dataset import DEFAULT_SOURCE

MAX_ARRAY_BYTES = 2**30


class Npz:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._archive() as archive:
            self.names = [name.removesuffix(".npy") for name in archive.namelist()]

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self.names), None)

    def shape(self, name: str) -> tuple[int, ...]:
        with self._member(name) as (_, shape, _, _):
            return shape

    def array(self, name: str) -> np.ndarray:
        with self._member(name) as (stream, shape, dtype, is_fortran):
            return _read(stream, name, shape, dtype, is_fortran)

    def rows(self, name: str) -> Iterator[np.ndarray]:
        """Yields the array's rows one at a time, so that it need not fit in memory."""
        with self._member(name) as (stream, shape, dtype, is_fortran):
            if is_fortran:
                yield from _read(stream, name, shape, dtype, True)
            else:
                yield from (_read(stream, name, shape[1:], dtype, False) for _ in range(shape[0]))

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise FaultyExampleError(f"it is not a whole .npz file: {error}") from None

    @contextmanager
    def _member(self, name: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], np.dtype, bool]]:
        if name not in self.names:
            raise FaultyExampleError(f'it has no array "{name}", only {", ".join(self.names)}')
        with self._archive() as archive, archive.open(f"{name}.npy") as stream:
            is_first = npy.read_magic(stream) == (1, 0)
            header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, is_fortran, dtype = header(stream)
            if dtype.kind not in "biuf":
                raise FaultyExampleError(f'"{name}" holds pickled objects or text, not numbers')
            yield stream, shape, dtype, is_fortran


def any_npz_has(place: Place, *names: str) -> bool:
    for path in place.ending(".npz")[:5]:
        with suppress(FaultyExampleError, OSError):
            if Npz(path).first_of(*names):
                return True
    return False


def npz_files(place: Place) -> list[InputFile]:
    """Lists the `.npz` files. Each subfolder is a data source, unless it is named for a split."""
    files = []
    for path in place.ending(".npz"):
        split, folders = place.folders_of(path)
        source = os.fsencode(folders[0]).decode(errors="replace") if folders else DEFAULT_SOURCE
        files.append(InputFile(path, source, split, facts={"file": place.name_of(path)}))
    return files


def require_shape(name: str, shape: tuple[int, ...], *expected: int | str) -> None:
    """Raises `FaultyExampleError` for another shape. A word stands for any length but zero."""
    fits = (
        size == e if isinstance(e, int) else size for size, e in zip(shape, expected, strict=False)
    )
    if len(shape) != len(expected) or not all(fits):
        raise FaultyExampleError(
            f'"{name}" has the shape {shape}, not ({", ".join(map(str, expected))})'
        )


def _read(
    stream: IO[bytes], name: str, shape: tuple[int, ...], dtype: np.dtype, is_fortran: bool
) -> np.ndarray:
    if (size := math.prod(shape) * dtype.itemsize) > MAX_ARRAY_BYTES:
        raise FaultyExampleError(f'"{name}" is over the limit of {MAX_ARRAY_BYTES // 2**20:,} MB')
    return np.frombuffer(stream.read(size), dtype).reshape(shape, order="F" if is_fortran else "C")
