"""Writes the server's predictions to the prediction log, from a background thread."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.serving.log_files import writing_log_file
from pipeline.workspace.records.prediction_log import (
    FILE_SECONDS,
    Logged,
    new_file,
    segment_of,
)
from pipeline.workspace.storage import mirror

_FLUSH_SECONDS = 2
_FILE_ROWS, _FILE_BYTES = 10_000, 2**23
_MOST_WAITING_BYTES = 2**27
_UPLOAD_SECONDS = 5

Convert = Callable[[list[Any]], Logged]
"""Turns many calls of a model into rows to log. One call at a time would cost far more."""


class _Entry(NamedTuple):
    seconds: float
    rows: int
    size: int
    call: Any


@dataclass
class _Unmerged:
    """The segments of one file, with their rows."""

    path: Path
    started: float = field(default_factory=time.monotonic)
    segments: dict[Path, pa.Table] = field(default_factory=dict)
    size: int = 0

    def has_room_for(self, rows: pa.Table) -> bool:
        count = len(rows) + sum(map(len, self.segments.values()))
        return bool(count < _FILE_ROWS and self.size + rows.nbytes < _FILE_BYTES)


class PredictionLog:
    """Queues predictions, writes them as small segment files, and later merges those.

    A row is written at most twice: in a segment, and in the merged file. No failure reaches the
    caller; `on_loss` gets the number of rows that could not be written.
    """

    def __init__(
        self, folder: Path, exclude: Collection[str], on_loss: Callable[[int], None]
    ) -> None:
        self._folder, self._exclude, self._on_loss = folder, exclude, on_loss
        self._waiting: deque[tuple[int, Convert, _Entry]] = deque()
        self._added_bytes = self._taken_bytes = 0
        self._adding = threading.Lock()
        self._unmerged: dict[int, _Unmerged] = {}
        self._has_ended, self._is_due, self._flushing = False, threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def add(self, version: int, rows: int, convert: Convert, call: Any, size: int = 0) -> None:
        """Queues one call of a model, which holds about `size` bytes. A full queue drops it."""
        if (waiting := self._added_bytes - self._taken_bytes) > _MOST_WAITING_BYTES:
            self._on_loss(rows)
            return
        with self._adding:
            self._added_bytes += size
        self._waiting.append((version, convert, _Entry(time.time(), rows, size, call)))
        if waiting + size > _FILE_BYTES:
            self._is_due.set()

    def close(self) -> None:
        self._has_ended = True
        self._is_due.set()
        self._thread.join()

    def flush(self, merge_after_seconds: float = FILE_SECONDS) -> None:
        with self._flushing:
            for (version, convert), entries in self._taken():
                for rows in self._tables(version, convert, entries):
                    self._write(version, rows)
                self._taken_bytes += sum(entry.size for entry in entries)
            for version, file in list(self._unmerged.items()):
                if time.monotonic() - file.started >= merge_after_seconds:
                    self._merge(version)

    def _work(self) -> None:
        while not self._has_ended:
            self._is_due.wait(_FLUSH_SECONDS)
            self._is_due.clear()
            self.flush()
        self.flush(merge_after_seconds=0)

    def _taken(self) -> Iterator[tuple[tuple[int, Convert], list[_Entry]]]:
        """Empties the queue, and yields its entries by model, about a file's worth at a time."""
        alike, size = defaultdict(list), 0
        for left in reversed(range(len(self._waiting))):
            version, convert, entry = self._waiting.popleft()
            alike[version, convert].append(entry)
            if (size := size + entry.size) > _FILE_BYTES or not left:
                yield from alike.items()
                alike, size = defaultdict(list), 0

    def _tables(self, version: int, convert: Convert, entries: Sequence[_Entry]) -> list[pa.Table]:
        """Converts the entries. On a failure it halves them, so that only the bad call is lost."""
        moments, counts, _, calls = zip(*entries, strict=True)
        try:
            return [convert(list(calls)).table(version, np.repeat(moments, counts), self._exclude)]
        except Exception:
            if len(entries) == 1:
                self._lose(counts[0])
                return []
        halves = entries[: len(entries) // 2], entries[len(entries) // 2 :]
        return [rows for half in halves for rows in self._tables(version, convert, half)]

    def _write(self, version: int, rows: pa.Table) -> None:
        if version in self._unmerged and not self._unmerged[version].has_room_for(rows):
            self._merge(version)
        file = self._unmerged.get(version) or _Unmerged(new_file(self._folder, version))
        path = segment_of(file.path, len(file.segments)) if file.has_room_for(rows) else file.path
        try:
            self._write_file(path, rows)
        except Exception:
            self._lose(len(rows))
            return
        if path != file.path:
            file.segments[path], self._unmerged[version] = rows, file
            file.size += rows.nbytes
        try:
            mirror.store(path, patience=_UPLOAD_SECONDS)
        except Exception:
            self._lose(len(rows))

    def _merge(self, version: int) -> None:
        file = self._unmerged.pop(version)
        try:
            rows = pa.concat_tables(file.segments.values(), promote_options="permissive")
            self._write_file(file.path, rows)
            mirror.store(file.path, patience=_UPLOAD_SECONDS)
            for segment in file.segments:
                mirror.remove(segment)
                segment.unlink(missing_ok=True)
        except Exception:
            logging.exception("Segments of the prediction log could not be merged, and stay")

    def _write_file(self, path: Path, rows: pa.Table) -> None:
        with writing_log_file(self._folder, path, rows.schema) as writer:
            writer.write_table(rows)

    def _lose(self, rows: int) -> None:
        logging.exception("Predictions could not be logged")
        self._on_loss(rows)
