"""Reads the input to `predict`, restores its categories, and refuses it if it is broken."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError
from pipeline.data import bad_rows
from pipeline.data.source import Chunk
from pipeline.data.tables.formats.raw import TableFile
from pipeline.data.tables.reader import are_empty, read
from pipeline.data.validation.broken_input import misspellings
from pipeline.registry.known_categories import KnownCategories
from pipeline.serving.screen import EMPTY_ROW, Screen
from pipeline.workspace.records.category_spelling import comparable
from pipeline.workspace.records.layout import Layout

_ADVICE = "Nothing was written. If the input is right, use --accept-data."


@dataclass(frozen=True)
class ScreenedRows:
    layout: Layout
    known: KnownCategories
    screen: Screen | None
    """None with `--accept-data`, when nothing is refused."""
    other_fields: Collection[str] = ()
    """The columns of the other model in a trial, which are no misspellings."""

    def of(self, file: TableFile) -> Iterator[Chunk]:
        """Yields the file's chunks. Raises `DataError` at the first one that is broken."""
        screen, is_cleared = self.screen, False
        for chunk in self._read(file):
            if screen:
                matrix = screen.matrix(chunk.rows)
                if (empty := screen.first_empty_row(matrix)) is not None:
                    raise _refusal(file, chunk, empty, EMPTY_ROW)
                self._require_right_names(file, chunk)
                # A sorted file may have a stretch that looks broken, so the whole file decides.
                if not is_cleared and any(screen.column_faults([matrix])):
                    self._require_sound_columns(file, screen)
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

    def _require_right_names(self, file: TableFile, chunk: Chunk) -> None:
        """Refuses a misspelled field. In JSON, only some of the rows may have it."""
        unknown = set(chunk.raw.schema.names) - {*self.layout.by_name, *self.other_fields}
        for wrong, name in misspellings(unknown, chunk.rows.schema.names).items():
            is_given = ~are_empty(chunk.raw.select([wrong]))
            if (
                is_given.any()
                and not chunk.rows[name].filter(pa.array(is_given)).is_valid().true_count
            ):
                problem = f'the row has "{wrong}", which looks like a misspelling of "{name}"'
                raise _refusal(file, chunk, int(is_given.argmax()), problem)

    def _require_sound_columns(self, file: TableFile, screen: Screen) -> None:
        matrices = (screen.matrix(chunk.rows) for chunk in self._read(file))
        if faults := list(screen.column_faults(matrices)):
            raise DataError(
                "\n".join([f"{file.path} does not fit the model.", *faults[:20], _ADVICE])
            )


def _refusal(file: TableFile, chunk: Chunk, index: int, problem: str) -> DataError:
    assert chunk.places
    return DataError(f"{file.bad_row(int(chunk.places()[index]), problem, '')}\n{_ADVICE}")
