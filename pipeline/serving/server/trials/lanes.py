"""A bounded queue of rows for the candidate, which a thread hands over in batches."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from pipeline.serving.server.trials.candidate import Reply
from trainer_module.metrics.base import Outputs

MOST_WAITING_BYTES = 2**26
_BATCH_BYTES = 2**22


class Task(NamedTuple):
    """A piece of a request, which the live model has scored."""

    request: bytes
    """The rows as they came, pickled."""
    rows: int
    size: int
    """The memory that the task holds while it waits."""
    live: Outputs
    live_seconds: float
    """The time of the live model's call, which other tasks may have shared."""
    on_done: Callable[[Reply | None], None]
    """Gets the candidate's reply, or None if there is no usable one."""


class Lane:
    """Calls `score` with the waiting tasks. The first waits `gather_seconds` for others."""

    def __init__(
        self, score: Callable[[list[Task]], None], batch_rows: int, gather_seconds: float
    ) -> None:
        self._score, self._batch_rows, self._gather_seconds = score, batch_rows, gather_seconds
        self._waiting: deque[Task] = deque()
        self._size, self._changing = 0, threading.Lock()
        self._has_work, self._has_ended = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def put(self, task: Task) -> bool:
        """Queues the task, unless the lane is full or has ended. Returns whether it did."""
        with self._changing:
            if self._size + task.size > MOST_WAITING_BYTES or self._has_ended.is_set():
                return False
            self._size += task.size
            self._waiting.append(task)
        self._has_work.set()
        return True

    def end(self, seconds: float) -> None:
        """Takes no more tasks, and waits up to `seconds` for those that are left."""
        with self._changing:
            self._has_ended.set()
        self._has_work.set()
        self._thread.join(seconds)

    def _work(self) -> None:
        while self._waiting or not self._has_ended.is_set():
            if not self._waiting:
                self._has_work.wait()
                self._has_work.clear()
            if self._waiting and self._size < _BATCH_BYTES:
                self._has_ended.wait(self._gather_seconds)
            left = len(self._waiting)
            while left:
                batch = self._next_batch(left)
                left -= len(batch)
                try:
                    self._score(batch)
                except Exception:
                    logging.exception("Rows could not be handed to the candidate")
                with self._changing:
                    self._size -= sum(task.size for task in batch)

    def _next_batch(self, most: int) -> list[Task]:
        batch = [self._waiting.popleft()]
        rows, size = batch[0].rows, batch[0].size
        while len(batch) < most:
            rows, size = rows + self._waiting[0].rows, size + self._waiting[0].size
            if rows > self._batch_rows or size > _BATCH_BYTES:
                break
            batch.append(self._waiting.popleft())
        return batch
