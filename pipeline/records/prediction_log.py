"""What was served, as Parquet under `<root>/predictions/<version>/`."""

import logging
import re
import secrets
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.storage import mirror
from pipeline.storage.access import make_private
from trainer_module import atomic
from trainer_module.dataset import as_batch

TIME, VERSION, ID = "predicted_at", "model_version", "prediction_id"
INPUT = "input."
"""Starts the name of each logged input, so that no name can clash with an output's."""

_FLUSH_SECONDS = 2
_FILE_ROWS, _FILE_SECONDS = 10_000, 600
_MOST_WAITING_ROWS = 500_000
_STAMP = "%Y%m%dT%H%M%S"
_FILE = re.compile(r"(\d{8}T\d{6})-[0-9a-f]{12}\.parquet")


class Logged(NamedTuple):
    inputs: Mapping[str, pa.Array]
    ids: pa.Array | None
    outputs: Mapping[str, np.ndarray]


Convert = Callable[[list[Any]], Logged]
"""Takes all calls of a model since the last flush, because one at a time would cost far more."""


class PredictionLog:
    """No failure of the log reaches its caller. Rows that cannot be written are counted."""

    def __init__(
        self, folder: Path, exclude: Collection[str], on_loss: Callable[[int], None]
    ) -> None:
        self._folder, self._exclude, self._on_loss = folder, exclude, on_loss
        self._waiting: deque[tuple[int, Convert, float, int, Any]] = deque()
        self._added = self._taken = 0
        self._open: dict[int, tuple[Path, float, pa.Table]] = {}
        self._has_ended, self._flushing = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def add(self, version: int, rows: int, convert: Convert, call: Any) -> None:
        if self._added - self._taken > _MOST_WAITING_ROWS:
            self._on_loss(rows)
        else:
            self._added += rows
            self._waiting.append((version, convert, time.time(), rows, call))

    def close(self) -> None:
        self._has_ended.set()
        self._thread.join()

    def flush(self) -> None:
        with self._flushing:
            self._flush()

    def _flush(self) -> None:
        alike = defaultdict(list)
        for entry in [self._waiting.popleft() for _ in range(len(self._waiting))]:
            alike[entry[:2]].append(entry[2:])
        for (version, convert), entries in alike.items():
            moments, counts, calls = zip(*entries, strict=True)
            try:
                self._write(
                    version, self._table(version, np.repeat(moments, counts), convert(list(calls)))
                )
            except Exception:
                logging.exception("Predictions could not be logged")
                self._on_loss(sum(counts))
            self._taken += sum(counts)

    def _work(self) -> None:
        while not self._has_ended.wait(_FLUSH_SECONDS):
            self.flush()
        self.flush()

    def _table(self, version: int, moments: np.ndarray, logged: Logged) -> pa.Table:
        inputs, ids, outputs = logged
        count = len(outputs["prediction"])
        return pa.table(
            {
                TIME: pa.array((1000 * moments).astype(np.int64), pa.timestamp("ms", "UTC")),
                VERSION: np.full(count, version),
                ID: pa.nulls(count, pa.string()) if ids is None else ids,
                **{INPUT + n: values for n, values in inputs.items() if n not in self._exclude},
                **{name: _as_column(values) for name, values in outputs.items()},
            }
        )

    def _write(self, version: int, rows: pa.Table) -> None:
        """A small file is written again with the new rows, so that few files hold many flushes."""
        path, started, earlier = self._open.get(version, (None, 0.0, None))
        if path is None or time.time() - started > _FILE_SECONDS:
            name = (
                f"{datetime.now(UTC):{_STAMP}}-{time.time_ns() % 10**9:08x}{secrets.token_hex(2)}"
            )
            path, started, earlier = (
                self._folder / str(version) / f"{name}.parquet",
                time.time(),
                None,
            )
        parts = [rows] if earlier is None else [earlier, rows]
        whole = pa.concat_tables(parts, promote_options="permissive").combine_chunks()
        make_private(self._folder)
        with atomic.writing_file(path) as draft:
            pq.write_table(whole, draft, row_group_size=65_536)
        self._open.pop(version, None)
        if len(whole) < _FILE_ROWS:
            self._open[version] = (path, started, whole)
        mirror.store(path, patience=5)


def logged_files(folder: Path) -> dict[int, list[Path]]:
    """By version, the oldest first. Only files that have a log's name and place count."""
    mirror.fetch(folder)
    found = defaultdict(list)
    for path in sorted(folder.glob("[0-9]*/*.parquet")):
        if path.parent.name.isdigit() and _FILE.fullmatch(path.name):
            found[int(path.parent.name)].append(path)
    return dict(sorted(found.items()))


def logged_rows(files: list[Path]) -> Iterator[pa.RecordBatch]:
    """In batches of a useful size, however small the files are."""
    waiting: list[pa.Table] = []
    for path in files:
        with pq.ParquetFile(path) as file:
            for rows in file.iter_batches():
                waiting.append(pa.table(rows))
                if sum(map(len, waiting)) > 50_000 or len(waiting) > 500:
                    yield as_batch(pa.concat_tables(waiting, promote_options="permissive"))
                    waiting = []
    if waiting:
        yield as_batch(pa.concat_tables(waiting, promote_options="permissive"))


def outputs_in(rows: pa.RecordBatch) -> dict[str, np.ndarray]:
    names = [
        n for n in rows.schema.names if n not in (TIME, VERSION, ID) and not n.startswith(INPUT)
    ]
    return {
        name: rows[name].flatten().to_numpy(False).reshape(len(rows), -1)
        if pa.types.is_fixed_size_list(rows[name].type)
        else rows[name].to_numpy(False)
        for name in names
    }


def expired_files(folder: Path, keep_days: float) -> list[Path]:
    limit = f"{datetime.now(UTC) - timedelta(keep_days, _FILE_SECONDS):{_STAMP}}"
    old = (path for files in logged_files(folder).values() for path in files if path.name < limit)
    return [path for path in old if _is_a_log(path)]


def _is_a_log(path: Path) -> bool:
    try:
        return pq.read_schema(path).names[:3] == [TIME, VERSION, ID]
    except (OSError, pa.ArrowException):
        return False


def _as_column(values: np.ndarray) -> pa.Array:
    flat = pa.array(values.ravel())
    flat = flat.cast(pa.string()) if values.dtype == object else flat
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values[0].size)
