"""Converts and saves tables in memory: pandas and Polars DataFrames, and Arrow tables."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from headrace_common import atomic
from headrace_common.errors import ConfigError, DataError
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.access import make_private
from pipeline.workspace.storage.digests import file_digest

Frame = Any
"""A pandas or Polars DataFrame, or an Arrow table."""


def is_frame(value: object) -> bool:
    return isinstance(value, pd.DataFrame | pa.Table | pa.RecordBatch) or _is_polars(value)


def as_arrow(frame: Frame) -> pa.Table:
    """Converts the frame. The levels of a pandas index become columns only if they have names."""
    if not isinstance(frame, pd.DataFrame):
        return frame.to_arrow() if _is_polars(frame) else pa.table(frame)
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    try:
        table = pa.Table.from_pandas(frame.reset_index(named), preserve_index=False)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        cause = "; ".join(map(str, reversed(error.args)))
        raise DataError(f"The DataFrame cannot be read: {cause}.") from None
    return table.replace_schema_metadata()


def with_columns(frame: Frame, added: pa.Table) -> Frame:
    """Returns a copy with more columns. A column whose name is taken gets the suffix `_input`."""
    names = frame.columns if isinstance(frame, pd.DataFrame) else as_arrow(frame).column_names
    renamed = {name: f"{name}_input" for name in added.column_names if name in names}
    if isinstance(frame, pd.DataFrame):
        columns = {name: column.to_numpy() for name, column in added.to_pandas().items()}
        return frame.rename(columns=renamed).assign(**columns)
    if _is_polars(frame):
        return frame.rename(renamed).with_columns(sys.modules["polars"].from_arrow(added))
    table = pa.table(frame).rename_columns(renamed)
    for name in added.column_names:
        table = table.append_column(name, added[name])
    return table


def keep(frame: Frame, folder: Path) -> Path:
    """Writes the frame as a Parquet file that is named by its content, for lineage to point at."""
    table = as_arrow(frame).combine_chunks()
    try:
        make_private(folder)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
            write(table, draft := Path(scratch, "frame.parquet"))
            path = folder / f"{file_digest(draft)[:24]}.parquet"
            if not path.exists():
                with atomic.writing_file(path) as whole:
                    draft.replace(whole)
    except OSError as error:
        raise ConfigError(f"Cannot keep the table in {folder}: {error.strerror}.") from None
    mirror.store(path)
    return path


def write(table: pa.Table, path: Path) -> None:
    try:
        pq.write_table(table, path)
    except pa.ArrowNotImplementedError as error:
        raise DataError(f"The table has a type that Parquet cannot hold: {error}") from None


def _is_polars(value: object) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(value, polars.DataFrame)
