"""The files of the prediction log: Parquet under `<root>/predictions/<version>/`.

A server writes a small segment, `<name>-<number>.parquet`, at each flush. It later merges its
segments into `<name>.parquet` and removes them. Once the merged file exists, it alone counts.
"""

import re
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace_common.calendar_time import seconds_ago
from pipeline.workspace.storage import mirror
from trainer_module.data.dataset import as_batch

TIME, VERSION, ID = "predicted_at", "model_version", "prediction_id"
INPUT = "input."
"""The prefix of each logged input's name, which keeps it from clashing with an output's."""
LABEL, DATA_TIME = "__label__", "__time__"
"""The columns that the monitor adds to the rows that it has read. It orders them by the second."""
FILE_SECONDS = 600
"""How long a server writes segments under one name before it merges them."""

_STAMP = "%Y%m%dT%H%M%S"
_FILE = re.compile(r"(?P<name>\d{8}T\d{6}-[0-9a-f]{12})(-\d{6})?\.parquet")
_ROWS_A_READ = 1024
_BATCH_ROWS, _BATCH_BYTES, _BATCH_PARTS = 50_000, 2**25, 500


class Logged(NamedTuple):
    inputs: Mapping[str, pa.Array]
    ids: pa.Array | None
    outputs: Mapping[str, np.ndarray]

    def table(self, version: int, seconds: np.ndarray, exclude: Collection[str]) -> pa.Table:
        """Returns the rows as the log stores them. `seconds` is the Unix time of each row."""
        count = len(seconds)
        return pa.table(
            {
                TIME: pa.array((1000 * seconds).astype(np.int64), pa.timestamp("ms", "UTC")),
                VERSION: np.full(count, version),
                ID: pa.nulls(count, pa.string()) if self.ids is None else self.ids,
                **{INPUT + n: values for n, values in self.inputs.items() if n not in exclude},
                **{name: _as_column(values) for name, values in self.outputs.items()},
            }
        )


def new_file(folder: Path, version: int) -> Path:
    """Returns the path for a new log file. The names sort by time."""
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    name = f"{datetime.fromtimestamp(seconds, UTC):{_STAMP}}-{nanoseconds:08x}"
    return folder / str(version) / f"{name}{secrets.token_hex(2)}.parquet"


def segment_of(merged: Path, number: int) -> Path:
    return merged.with_stem(f"{merged.stem}-{number:06}")


def log_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(path, schema, write_page_checksum=True)


def logged_files(folder: Path) -> dict[int, list[Path]]:
    """Returns each version's log files, oldest first. Files with other names are ignored."""
    _fetch(folder)
    found = defaultdict(list)
    for path in sorted(folder.glob("[0-9]*/*.parquet")):
        if path.parent.name.isdigit() and _FILE.fullmatch(path.name):
            found[int(path.parent.name)].append(path)
    return dict(sorted(found.items()))


def _fetch(folder: Path) -> None:
    """Downloads the log, and starts again if a server merges segments meanwhile."""
    while True:
        listed = mirror.remote_files(folder).keys()
        try:
            if listed <= {*mirror.fetch(folder, only=listed.__contains__)}:
                return
        except mirror.StorageError:
            if listed <= mirror.remote_files(folder).keys():
                raise


OnDamage = Callable[[Path, str], object]
"""A callback for a damaged file that is skipped. It takes the file and the cause."""


def logged_rows(files: list[Path], on_damage: OnDamage) -> Iterator[pa.RecordBatch]:
    """Yields the logged rows in batches of bounded size, and joins those of small files."""
    waiting: list[pa.Table] = []
    count = size = 0
    for rows in _each_row_once(files, on_damage):
        waiting.append(pa.table(rows))
        count, size = count + len(rows), size + rows.nbytes
        if count > _BATCH_ROWS or size > _BATCH_BYTES or len(waiting) > _BATCH_PARTS:
            yield as_batch(pa.concat_tables(waiting, promote_options="permissive"))
            waiting, count, size = [], 0, 0
    if waiting:
        yield as_batch(pa.concat_tables(waiting, promote_options="permissive"))


def _each_row_once(files: list[Path], on_damage: OnDamage) -> Iterator[pa.RecordBatch]:
    by_merged = defaultdict(list)
    for path in files:
        match = _FILE.fullmatch(path.name)
        assert match
        by_merged[path.with_stem(match["name"])].append(path)
    for merged, segments in by_merged.items():
        # Segments are small. They are read first, because a server may merge them meanwhile.
        unmerged = [] if merged.exists() else [r for s in segments for r in _read(s, on_damage)]
        yield from _read(merged, on_damage) if merged.exists() else unmerged


def _read(path: Path, on_damage: OnDamage) -> Iterator[pa.RecordBatch]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            if _is_a_log(file.schema_arrow):
                yield from file.iter_batches(_ROWS_A_READ)
            else:
                on_damage(path, "it has other columns than a log")
    except FileNotFoundError:
        pass  # It has just been merged, or has expired.
    except MemoryError:
        raise
    except (OSError, UnicodeError, pa.ArrowException) as error:
        on_damage(path, str(error).partition("\n")[0].rstrip(". "))


def inputs_in(rows: pa.RecordBatch) -> dict[str, pa.Array]:
    return {n.removeprefix(INPUT): rows[n] for n in rows.schema.names if n.startswith(INPUT)}


def outputs_in(rows: pa.RecordBatch) -> dict[str, np.ndarray]:
    names = [
        n
        for n in rows.schema.names
        if n not in (TIME, VERSION, ID, LABEL, DATA_TIME) and not n.startswith(INPUT)
    ]
    return {
        name: rows[name].flatten().to_numpy(False).reshape(len(rows), -1)
        if pa.types.is_fixed_size_list(rows[name].type)
        else rows[name].to_numpy(False)
        for name in names
    }


def expired_files(folder: Path, keep_days: float | str) -> list[Path]:
    oldest = max(seconds_ago(keep_days) - FILE_SECONDS, 0)
    limit = f"{datetime.fromtimestamp(oldest, UTC):{_STAMP}}"
    old = (path for files in logged_files(folder).values() for path in files if path.name < limit)
    return [path for path in old if _reads_as_a_log(path)]


def _reads_as_a_log(path: Path) -> bool:
    try:
        return _is_a_log(pq.read_schema(path))
    except (OSError, UnicodeError, pa.ArrowException):
        return False


def _is_a_log(schema: pa.Schema) -> bool:
    return bool(schema.names[:3] == [TIME, VERSION, ID])


def _as_column(values: np.ndarray) -> pa.Array:
    flat = pa.array(values.ravel())
    flat = flat.cast(pa.string()) if values.dtype == object else flat
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values[0].size)
