"""What REST and gRPC share: the token, the limits, the budget of memory, and the batcher."""

import asyncio
import hmac
import logging
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pipeline.serving.server.batcher import Batcher, Job
from pipeline.serving.server.loaded_versions import LoadedVersions
from pipeline.serving.server.metrics import Metrics
from pipeline.serving.server.options import (
    DRAIN_SECONDS,
    MOST_OUTPUT_VALUES,
    MOST_PIXELS,
    MOST_ROWS,
    SMALL_BYTES,
    TOKEN_VARIABLE,
    ServerOptions,
)
from pipeline.serving.server.requests import BadRequestError, Request
from pipeline.serving.server.servable import Servable
from pipeline.serving.server.trials.following import Trials
from pipeline.workspace.records.prediction_log import VERSION
from trainer_module.metrics.base import Outputs, count_rows

CLIENT_LEFT = 499
_MOST_REQUESTS = 4096
_BYTES_AN_OUTPUT = 30
_SMALL_SHARE = 0.25
_SMALL_CLAIM = 20 * SMALL_BYTES


class Service:
    """The state of one worker that both protocols use."""

    def __init__(
        self,
        name: str,
        versions: LoadedVersions,
        metrics: Metrics,
        options: ServerOptions,
        trials: Trials | None,
    ) -> None:
        self.trials = trials
        self.name, self.versions, self.metrics, self.options = name, versions, metrics, options
        self.token = os.environ.get(TOKEN_VARIABLE, "").strip()
        self.is_ready = True
        self.calls: set[Call] = set()
        self.held = {False: 0, True: 0}
        """The bytes of memory that requests hold, keyed by whether they are large."""
        self.batcher = Batcher(options.max_batch)

    def authorise(self, header: bytes) -> None:
        scheme, _, given = header.partition(b" ")
        if self.token and not (
            scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self.token.encode())
        ):
            raise BadRequestError(
                "This server needs the header Authorization: Bearer <token>.", 401
            )

    async def servable(self, name: str, pinned: int | None) -> Servable:
        found = self.versions.current if pinned is None else self.versions.loaded.get(pinned)
        if name == self.name and pinned is not None and not found:
            found = await asyncio.to_thread(self.versions.pinned, pinned)
        if name != self.name or not found:
            wanted = f"Latest({name})" if pinned is None else f"Specific({name}, {pinned})"
            raise BadRequestError(f"Servable not found for request: {wanted}", 404)
        return found

    async def states(self, name: str, pinned: int | None) -> list[dict[str, Any]]:
        if pinned not in self.versions.failures or name != self.name:
            await self.servable(name, pinned)
        states = dict.fromkeys(self.versions.loaded, ("AVAILABLE", "OK", ""))
        states |= {n: ("END", "UNKNOWN", cause) for n, cause in self.versions.failures.items()}
        return [
            {
                "version": str(n),
                "state": state,
                "status": {"error_code": code, "error_message": text},
            }
            for n, (state, code, text) in sorted(states.items(), reverse=True)
            if pinned in (None, n)
        ]

    async def drain(self) -> None:
        """Turns unready and finishes the open calls. It waits a second at least, for probes."""
        self.is_ready, deadline = False, time.monotonic() + DRAIN_SECONDS
        await asyncio.sleep(1)
        while self.calls and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        for call in list(self.calls):
            call.fail(BadRequestError("The server is stopping.", 503))
        await asyncio.sleep(0.1)


class Call:
    """One predict request, from its first byte to its last. It is counted however it ends."""

    def __init__(self, service: Service) -> None:
        self._service, self._started = service, time.perf_counter()
        self._bytes, self._is_large, self.status = 0, False, 200
        self.headers: list[tuple[str, str]] = []
        """What the response says about a candidate that has answered some of the rows."""
        self._answer: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()

    def __enter__(self) -> Self:
        self._service.calls.add(self)
        return self

    def __exit__(self, *_error: object) -> None:
        service = self._service
        service.calls.discard(self)
        service.held[self._is_large] -= self._bytes
        if self._answer.done() and not self._answer.cancelled():
            self._answer.exception()  # This marks it as seen, which keeps it out of the log.
        self._answer.cancel()
        service.metrics.requests.labels(self.status).inc()
        service.metrics.seconds.observe(time.perf_counter() - self._started)

    def admit(self) -> None:
        if not self._service.is_ready:
            raise BadRequestError("The server is stopping.", 503)
        if len(self._service.calls) > _MOST_REQUESTS:
            raise BadRequestError("The server is overloaded.", 503)

    def hold(self, more_bytes: int) -> None:
        """Reserves more memory for this request, or refuses it with 503.

        Small requests have a share of their own. A request that is alone is always admitted.
        """
        held = self._service.held
        held[self._is_large] -= self._bytes
        self._bytes += more_bytes
        self._is_large = self._bytes > _SMALL_CLAIM
        held[self._is_large] += self._bytes
        share = 1 - _SMALL_SHARE if self._is_large else _SMALL_SHARE
        if held[self._is_large] > max(share * self._service.options.memory_mb * 2**20, self._bytes):
            raise BadRequestError("The server has no memory to spare for this request now.", 503)

    def fail(self, error: BadRequestError) -> None:
        if not self._answer.done():
            self._answer.set_exception(error)

    def refusal(self, error: Exception) -> BadRequestError:
        if not isinstance(error, BadRequestError):
            logging.error("A request failed", exc_info=error)
            error = BadRequestError(f"The server failed: {type(error).__name__}", 500)
        self.status = error.status
        return error

    async def predict(
        self,
        servable: Servable,
        request: Request,
        encode: Callable[[Outputs], Any],
        is_pinned: bool,
        with_version: bool,
    ) -> list[Any]:
        """Checks the limits, queues the request, and returns the encoded outputs of its pieces.

        A request that pins a version takes no part in a trial. `with_version` adds an output that
        says which model answered each row.
        """
        values, pixels = request.count * servable.values_a_row, []
        _require_at_most(request.count, MOST_ROWS, "rows")
        # The outputs for arrays are as large as the inputs, which the body's limit bounds.
        # It does not bound the pixels of a compressed file.
        if any(column.type == "array" for column in servable.columns):
            values = request.mask_pixels * len(servable.sample)
        _require_at_most(values, MOST_OUTPUT_VALUES, "output values")
        self.hold(_BYTES_AN_OUTPUT * values)
        if servable.takes_images:
            pixels = await asyncio.to_thread(servable.pixels, request)
            _require_at_most(sum(pixels), MOST_PIXELS, "pixels")
        trials = None if is_pinned else self._service.trials
        trial = trials.call_for(servable, request) if trials else None

        def encoded(outputs: Outputs, by_candidate: np.ndarray | None = None) -> Any:
            if not with_version:
                return encode(outputs)
            versions = np.full(count_rows(outputs), b"%d" % servable.number, object)
            if trial and by_candidate is not None:
                versions[by_candidate] = trial.run.encode()
            return encode(outputs | {VERSION: versions})

        request = replace(request, on_scored=trial.add) if trial else request
        self._service.batcher.submit(Job(servable, request, encoded, self._answer, pixels))
        pieces = await self._answer
        if trial and (answers := await trial.answers()):
            for number, answer in answers.items():
                pieces[number] = encoded(*answer)
                await asyncio.sleep(0)  # Other requests take their turn between the pieces.
            rows = sum(int(answer.by_candidate.sum()) for answer in answers.values())
            self.headers = [("x-candidate-run", trial.run), ("x-candidate-rows", str(rows))]
        return pieces


def _require_at_most(count: int, most: int, what: str) -> None:
    if count > most:
        problem = f"The request has {count:,} {what}, and the limit is {most:,}."
        raise BadRequestError(f"{problem} Send it in parts.", 413)
