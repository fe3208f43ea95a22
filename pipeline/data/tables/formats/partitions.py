"""Partitioned tables: folders such as `year=2025/`, which become columns, and Delta tables."""

import glob
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from headrace_common.errors import DataError
from headrace_common.locations import resolved
from pipeline.data.files import SPAN_MARK, InputFile, Section, files_at_argument
from pipeline.data.tables.formats.raw import RawBatch, TableFile
from pipeline.workspace.storage.staging import stage_in

_DELTA_LOG = "_delta_log"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_Values = dict[str, str | None]


class Partition(TableFile):
    """A file with its partition's values added as constant columns."""

    def __init__(self, file: TableFile, values: Mapping[str, str | None]) -> None:
        super().__init__(file.path, file.options)
        self._file, self.assumptions = file, file.assumptions
        self._values = {name: value for name, value in values.items() if name not in file.names}
        self.names = self.checked_names([*file.names, *self._values])
        self.unit, self.has_types, self.decimal_hint = file.unit, file.has_types, file.decimal_hint
        self.stores_numbers = file.stores_numbers
        self.may_group_with_points = file.may_group_with_points

    def batches(self) -> Iterator[RawBatch]:
        return map(self._extended, self._file.batches())

    def sections(self) -> list[Section]:
        return self._file.sections()

    def batches_in(self, section: Section) -> Iterator[RawBatch]:
        return map(self._extended, self._file.batches_in(section))

    def spread(self) -> tuple[Iterable[RawBatch], float]:
        batches, share = self._file.spread()
        return map(self._extended, batches), share

    def _extended(self, batch: RawBatch) -> RawBatch:
        added = (
            pa.repeat(pa.scalar(v, pa.string()), len(batch.rows)) for v in self._values.values()
        )
        rows = pa.RecordBatch.from_arrays([*batch.rows.columns, *added], self.names)
        return replace(batch, rows=rows)


def partitioned(paths: Sequence[Path], pattern: str) -> list[InputFile]:
    """Returns the files, each with its partition's values as `facts`.

    Only folders below the pattern's start count. Of a Delta table, only current files are returned.
    """
    start = plain_start(pattern)
    folders = {folder for path in paths for folder in path.parents}
    for folder in (start, start.parent):  # A pattern may leave the log out.
        stage_in(str(folder / _DELTA_LOG))
    tables = {folder: _delta_files(folder) for folder in folders if (folder / _DELTA_LOG).is_dir()}
    files = []
    for path in paths:
        current = next((tables[folder] for folder in path.parents if folder in tables), None)
        if current is None or path == start:
            below = path.relative_to(start) if path.is_relative_to(start) else Path(path.name)
            files.append(InputFile(path, facts=values_in(below) or None))
        elif path in current:
            files.append(InputFile(path, facts=current[path]))
    if start in tables and (lost := [path for path in tables[start] if not path.exists()]):
        raise DataError(f"The Delta table {start} lacks {lost[0].name}, which its log lists.")
    return files


def tables_at_argument(pattern: str) -> list[InputFile]:
    return partitioned(files_at_argument(pattern), str(resolved(pattern)))


def values_in(path: Path) -> _Values:
    """Returns the column values that a path's `name=value` folders state."""
    pairs = (folder.partition("=") for folder in path.parent.parts)
    return {
        unquote(name): None if value == _NO_VALUE else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


def plain_start(pattern: str) -> Path:
    """Returns the leading part of a pattern that has no wildcard or span mark."""
    paths = (Path(pattern), *Path(pattern).parents)
    return next(
        path
        for path in paths
        if path.exists() or not (glob.has_magic(str(path)) or SPAN_MARK.search(str(path)))
    )


def _delta_files(folder: Path) -> dict[Path, _Values]:
    """Returns a Delta table's current files, each with its partition values.

    All other columns map to None, which fills a column that was added after the file was written.
    """
    import deltalake

    try:
        table = deltalake.DeltaTable(str(folder.absolute()))
        renames = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        may_mark = "deletionVectors" in (table.protocol().reader_features or ())
        if renames or (may_mark and len(pa.table(table.deletion_vectors()))):
            feature = "column mapping" if renames else "deletion vectors"
            advice = "Headrace cannot read that. Rewrite the table without it, or as Parquet."
            raise DataError(f"The Delta table {folder} uses {feature}. {advice}")
        actions = pa.table(table.get_add_actions(flatten=True))
    except deltalake.exceptions.DeltaError as error:
        raise DataError(f"Cannot read the Delta table {folder}: {error}") from None
    absent: _Values = dict.fromkeys(field.name for field in table.schema().fields)
    texts: dict[str, list[str | None]] = {
        name: actions[f"partition.{name}"].cast(pa.string()).to_pylist() if len(actions) else []
        for name in table.metadata().partition_columns
    }
    return {
        folder / unquote(path): absent | {name: values[index] for name, values in texts.items()}
        for index, path in enumerate(actions["path"].to_pylist() if len(actions) else ())
    }
