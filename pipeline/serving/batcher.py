"""Gathers the requests that arrive while the model is busy. A lone request waits for nothing."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pipeline.serving.protocol import BadRequestError, Request
from pipeline.serving.servable import Servable
from trainer_module.metrics.base import Outputs

_MOST_WAITING = 4096


class _Waiting(NamedTuple):
    servable: Servable
    request: Request
    answer: asyncio.Future[Outputs]


class Batcher:
    def __init__(self, max_rows: int | None, on_call: Callable[[int], None]) -> None:
        self._max_rows, self._on_call = max_rows, on_call
        self._waiting: deque[_Waiting] = deque()
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._worker: asyncio.Task[None] | None = None

    async def predict(self, servable: Servable, request: Request) -> Outputs:
        if len(self._waiting) >= _MOST_WAITING:
            raise BadRequestError("The server is overloaded.", 503)
        answer: asyncio.Future[Outputs] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(servable, request, answer))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await answer

    async def _work(self) -> None:
        while self._waiting:
            batch = self._next_batch()
            requests = [entry.request for entry in batch]
            self._on_call(sum(len(request.rows) for request in requests))
            call = self._thread.submit(batch[0].servable.answer, requests)
            try:
                answers: list[Outputs | Exception] = [*await asyncio.wrap_future(call)]
            except Exception as error:
                answers = [error] * len(batch)
            for entry, answer in zip(batch, answers, strict=True):
                if entry.answer.done():  # Its client has left.
                    continue
                if isinstance(answer, Exception):
                    entry.answer.set_exception(answer)
                else:
                    entry.answer.set_result(answer)

    def _next_batch(self) -> list[_Waiting]:
        batch = [first := self._waiting.popleft()]
        room = (self._max_rows or first.servable.batch_size) - len(first.request.rows)
        while self._waiting and first.request.signature != "examples":  # Those may pad each other.
            following = self._waiting[0]
            room -= len(following.request.rows)
            if (
                room < 0
                or following.servable is not first.servable
                or following.request.signature == "examples"
            ):
                break
            batch.append(self._waiting.popleft())
        return batch
