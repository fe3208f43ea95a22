"""Batches the requests that arrive while the model is busy, and calls it from one thread.

A lone request is served at once.
A large request is served in pieces, each of which takes its turn after the small requests.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pipeline.serving.server.requests import SIGNATURES, Request
from pipeline.serving.server.servable import Piece, Servable
from trainer_module.metrics.base import Outputs

_SMALL_ROWS = 256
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


class Batcher:
    def __init__(self, max_rows: int | None) -> None:
        self._max_rows, self._loop = max_rows, asyncio.get_running_loop()
        self._small: deque[Job] = deque()
        self._large: deque[Job] = deque()
        self._has_work = threading.Event()
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, job: Job) -> None:
        is_small = job.request.count <= _SMALL_ROWS and self._stop_of(job) == job.request.count
        (self._small if is_small else self._large).append(job)
        self._has_work.set()

    def _work(self) -> None:
        while self._has_work.wait():
            self._has_work.clear()
            while self._small or self._large:
                self._serve(self._next_batch())
                # The oldest goes first, so that its memory is soon free again.
                if self._large and (self._large[0].answer.done() or self._serve([self._large[0]])):
                    self._large.popleft()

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

    def _serve(self, jobs: list[Job]) -> bool:
        """Serves the next piece of each job. Returns whether all have ended."""
        pieces = [Piece(job.request, job.done_rows, self._stop_of(job)) for job in jobs]
        ended: list[tuple[Job, Exception | None]] = []
        try:
            answers = jobs[0].servable.answer(pieces) if jobs else []
            for job, piece, answer in zip(jobs, pieces, answers, strict=True):
                job.done_rows = piece.stop
                if not isinstance(answer, Exception):
                    job.encoded.append(job.encode(answer))
                if isinstance(answer, Exception) or piece.stop == job.request.count:
                    ended.append((job, answer if isinstance(answer, Exception) else None))
        except Exception as error:
            ended = [(job, error) for job in jobs]
        if ended:
            self._loop.call_soon_threadsafe(_deliver, ended)
        return len(ended) == len(jobs)


def _deliver(ended: list[tuple[Job, Exception | None]]) -> None:
    for job, error in ended:
        if error and not job.answer.done():
            job.answer.set_exception(error)
        elif not job.answer.done():
            job.answer.set_result(job.encoded)
