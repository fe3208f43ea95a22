"""The rows of the input to `predict`: restored where they have one reading, or refused."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError
from pipeline.data import bad_rows
from pipeline.data.source import Chunk
from pipeline.data.tables.formats.raw import TableFile
from pipeline.data.tables.reader import are_empty, read
from pipeline.data.validation.broken_input import BrokenInput, misspellings
from pipeline.registry.known_categories import KnownCategories
from pipeline.workspace.records.category_spelling import comparable
from pipeline.workspace.records.layout import Layout

_ADVICE = "Nothing was written. If the input is right, use --accept-data."


@dataclass(frozen=True)
class SoundRows:
    layout: Layout
    known: KnownCategories
    broken: BrokenInput | None
    """None if the user vouches for the input."""

    def of(self, file: TableFile) -> Iterator[Chunk]:
        is_cleared = False
        for chunk in self._read(file):
            if self.broken:
                matrix = self.broken.matrix(chunk.rows)
                self._require_filled(file, chunk, matrix)
                self._require_right_names(file, chunk)
                # A sorted file may have a stretch that looks broken, so the whole file decides.
                if not is_cleared and any(self.broken.faults(self.broken.counts(matrix))):
                    self._require_sound_columns(file, self.broken)
                    is_cleared = True
            yield self._restored(chunk)

    def _read(self, file: TableFile) -> Iterator[Chunk]:
        for chunk in read(file, self.layout, for_prediction=True):
            if chunk.bad_rows:
                raise DataError(bad_rows.describe(chunk.bad_rows, len(chunk.bad_rows)))
            yield chunk

    def _restored(self, chunk: Chunk) -> Chunk:
        rows = self.known.respelled(chunk.rows)
        for name in self.known.values:
            given, now = chunk.rows[name], rows[name]
            if now.equals(given):
                continue
            index = pc.index(pc.not_equal(comparable(given), comparable(now)), True).as_py()
            if index >= 0:
                chunk.remarks.assumptions[f"restored {name}"] = (
                    f'The column "{name}" has lost its zeros or its case, which were restored: '
                    f'"{given[index].as_py()[:40]}" is read as "{now[index].as_py()[:40]}".'
                )
        return dataclasses.replace(chunk, rows=rows)

    def _require_filled(self, file: TableFile, chunk: Chunk, matrix: np.ndarray) -> None:
        empty = np.flatnonzero(np.isnan(matrix).all(axis=1))
        if len(empty) and self.broken and not self.broken.allows_empty_rows:
            raise _refusal(file, chunk, empty[0], "the row has no value that the model takes")

    def _require_right_names(self, file: TableFile, chunk: Chunk) -> None:
        """In JSON, some rows may have a field under another name than the rest."""
        unknown = set(chunk.raw.schema.names) - set(self.layout.by_name)
        for wrong, name in misspellings(unknown, chunk.rows.schema.names).items():
            is_given = ~are_empty(chunk.raw.select([wrong]))
            if (
                is_given.any()
                and not chunk.rows[name].filter(pa.array(is_given)).is_valid().true_count
            ):
                problem = f'the row has "{wrong}", which looks like a misspelling of "{name}"'
                raise _refusal(file, chunk, is_given.argmax(), problem)

    def _require_sound_columns(self, file: TableFile, broken: BrokenInput) -> None:
        counts = [broken.counts(broken.matrix(chunk.rows)) for chunk in self._read(file)]
        if faults := list(broken.faults(np.sum(counts, axis=0))):
            raise DataError(
                "\n".join([f"{file.path} does not fit the model.", *faults[:20], _ADVICE])
            )


def _refusal(file: TableFile, chunk: Chunk, index: np.integer, problem: str) -> DataError:
    assert chunk.places
    return DataError(f"{file.bad_row(int(chunk.places()[int(index)]), problem, '')}\n{_ADVICE}")
