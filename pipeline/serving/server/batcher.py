"""Batches the requests that arrive while the model is busy, and makes one call at a time.

A lone row is served at once, and by the event loop itself if the model is quick: waking another
thread and being woken by it would take a quarter as long again.
A large request is served in pieces, each of which takes its turn after the small requests.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pipeline.serving.server.requests import SIGNATURES, Request
from pipeline.serving.server.servable import Piece, Servable
from trainer_module.metrics.base import Outputs

_SMALL_ROWS = 256
_QUICK_SECONDS = 0.005
_PIXELS_A_PIECE = 16_000_000


@dataclass(slots=True)
class Job:
    """One request, and how far it has been served."""

    servable: Servable
    request: Request
    encode: Callable[[Outputs], Any]
    answer: asyncio.Future[list[Any]]
    """Receives the encoded outputs of all pieces. It is cancelled if the client leaves."""
    pixels: list[int]
    """The number of pixels in each row, if the model takes images."""
    done_rows: int = 0
    encoded: list[Any] = field(default_factory=list)


Ended = list[tuple[Job, Exception | None]]
"""Jobs that need no more work, each with its error if it failed."""


class Batcher:
    def __init__(self, max_rows: int | None) -> None:
        self._max_rows, self._loop = max_rows, asyncio.get_running_loop()
        self._small: deque[Job] = deque()
        self._large: deque[Job] = deque()
        self._has_work, self._turn = threading.Event(), threading.Lock()
        self._quick: object = None
        """The identity of the version that was last called, if that call was quick."""
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, job: Job) -> None:
        is_small = job.request.count <= _SMALL_ROWS and self._stop_of(job) == job.request.count
        (self._small if is_small else self._large).append(job)
        # Requests that have arrived together are all submitted before this is called.
        self._loop.call_soon(self._start, job)

    def _start(self, job: Job) -> None:
        is_quick = job.request.count == 1 and job.servable.identity == self._quick
        if is_quick and not job.pixels and self._turn.acquire(blocking=False):
            try:
                if len(self._small) == 1 and self._small[0] is job:
                    _deliver(self._serve(self._next_batch()))
            finally:
                self._turn.release()
        if self._small or self._large:
            self._has_work.set()

    def _work(self) -> None:
        while self._has_work.wait():
            self._has_work.clear()
            with self._turn:
                while self._small or self._large:
                    self._hand_over(self._serve(self._next_batch()))
                    # The oldest goes first, so that its memory is soon free again.
                    if self._large and (self._large[0].answer.done() or self._serve_oldest()):
                        self._large.popleft()

    def _serve_oldest(self) -> bool:
        """Serves a piece of the oldest large request. Returns whether it has ended."""
        self._hand_over(ended := self._serve([self._large[0]]))
        return bool(ended)

    def _hand_over(self, ended: Ended) -> None:
        if ended:
            self._loop.call_soon_threadsafe(_deliver, ended)

    def _next_batch(self) -> list[Job]:
        batch: list[Job] = []
        rows = pixels = 0
        while self._small:
            job, first = self._small[0], (batch or self._small)[0]
            rows, pixels = rows + job.request.count, pixels + sum(job.pixels)
            is_full = (
                rows > (self._max_rows or first.servable.piece_rows) or pixels > _PIXELS_A_PIECE
            )
            # The records or tensors of two requests could be padded to each other's size.
            are_plain = job.request.signature == first.request.signature == SIGNATURES[0]
            is_apart = job.servable is not first.servable or not are_plain
            if batch and (is_full or is_apart):
                break
            if not self._small.popleft().answer.done():
                batch.append(job)
        return batch

    def _stop_of(self, job: Job) -> int:
        start = job.done_rows
        stop = min(start + job.servable.piece_rows, job.request.count)
        while stop > start + 1 and sum(job.pixels[start:stop]) > _PIXELS_A_PIECE:
            stop -= 1
        return stop

    def _serve(self, jobs: list[Job]) -> Ended:
        """Serves the next piece of each job, and returns those that have ended."""
        if not jobs:
            return []
        pieces = [Piece(job.request, job.done_rows, self._stop_of(job)) for job in jobs]
        ended, started = Ended(), time.perf_counter()
        try:
            answers = jobs[0].servable.answer(pieces)
            for job, piece, answer in zip(jobs, pieces, answers, strict=True):
                job.done_rows = piece.stop
                if not isinstance(answer, Exception):
                    job.encoded.append(job.encode(answer))
                if isinstance(answer, Exception) or piece.stop == job.request.count:
                    ended.append((job, answer if isinstance(answer, Exception) else None))
        except Exception as error:
            ended = [(job, error) for job in jobs]
        is_quick = time.perf_counter() - started < _QUICK_SECONDS
        self._quick = jobs[0].servable.identity if is_quick else None
        return ended


def _deliver(ended: Ended) -> None:
    for job, error in ended:
        if error and not job.answer.done():
            job.answer.set_exception(error)
        elif not job.answer.done():
            job.answer.set_result(job.encoded)
