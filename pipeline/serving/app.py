"""The routes."""

import logging
import time
from typing import Any

import prometheus_client as prometheus
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from pipeline.serving.batcher import Batcher
from pipeline.serving.loaded_versions import LoadedVersions
from pipeline.serving.protocol import BadRequestError, parse_request, response_body
from pipeline.serving.servable import Servable


class Api:
    def __init__(
        self, name: str, versions: LoadedVersions, max_batch: int | None, max_body_bytes: int
    ) -> None:
        self._name, self._versions, self._max_body_bytes = name, versions, max_body_bytes
        self._metrics = prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "headrace", "registry": self._metrics}
        self._requests = prometheus.Counter("requests", "Predict requests.", ["status"], **own)
        self._seconds = prometheus.Histogram("request_seconds", "Time of a predict request.", **own)
        sizes = prometheus.Histogram(
            "batch_rows", "Rows in a model call.", buckets=[4**n for n in range(7)], **own
        )
        live = prometheus.Gauge("served_version", "The version that serves by default.", **own)
        live.set_function(lambda: versions.current.number if versions.current else 0)
        failed = prometheus.Gauge("failed_versions", "Versions that do not load.", **own)
        failed.set_function(lambda: len(versions.failures))
        self._batcher = Batcher(max_batch, sizes.observe)

    def app(self) -> Starlette:
        routes = []
        for base in ("/v1/models/{name}/versions/{version:int}", "/v1/models/{name}"):
            routes += [
                Route(f"{base}:predict", self._predict, methods=["POST"]),
                Route(f"{base}/metadata", self._metadata),
                Route(base, self._status),
            ]
        routes += [Route(path, self._health) for path in ("/health", "/healthz")]
        routes += [
            Route(path, self._prometheus) for path in ("/metrics", "/monitoring/prometheus/metrics")
        ]
        handlers = dict.fromkeys((BadRequestError, HTTPException), _error)
        return Starlette(routes=routes, exception_handlers=handlers)

    async def _predict(self, request: Request) -> Response:
        started = time.perf_counter()
        try:
            servable = await self._servable(request)
            given = parse_request(await self._body(request), servable.features)
            body = response_body(await self._batcher.predict(servable, given), given.is_columnar)
            response = Response(
                body, 200, {"x-model-version": str(servable.number)}, "application/json"
            )
        except Exception as error:
            response = await _error(request, error)
        self._requests.labels(response.status_code).inc()
        self._seconds.observe(time.perf_counter() - started)
        return response

    async def _status(self, request: Request) -> Response:
        pinned, failures = request.path_params.get("version"), self._versions.failures
        if pinned not in failures or request.path_params["name"] != self._name:
            await self._servable(request)
        states = dict.fromkeys(self._versions.loaded, ("AVAILABLE", "OK", ""))
        states |= {n: ("END", "UNKNOWN", cause) for n, cause in failures.items()}
        listed = [
            {
                "version": str(n),
                "state": state,
                "status": {"error_code": code, "error_message": text},
            }
            for n, (state, code, text) in sorted(states.items(), reverse=True)
            if pinned in (None, n)
        ]
        return JSONResponse({"model_version_status": listed})

    async def _metadata(self, request: Request) -> Response:
        servable = await self._servable(request)
        spec = {"name": self._name, "signature_name": "", "version": str(servable.number)}
        metadata = {"signature_def": {"signature_def": servable.signatures}}
        return JSONResponse({"model_spec": spec, "metadata": metadata})

    async def _health(self, _request: Request) -> Response:
        assert self._versions.current, (
            "The server starts with a model, and never lets go of its last."
        )
        return JSONResponse({"status": "ok", "version": self._versions.current.number})

    async def _prometheus(self, _request: Request) -> Response:
        return Response(
            prometheus.generate_latest(self._metrics), media_type=prometheus.CONTENT_TYPE_LATEST
        )

    async def _servable(self, request: Request) -> Servable:
        name, pinned = request.path_params["name"], request.path_params.get("version")
        found = self._versions.current if pinned is None else self._versions.loaded.get(pinned)
        if name == self._name and pinned is not None and not found:
            found = await run_in_threadpool(self._versions.pinned, pinned)
        if name != self._name or not found:
            wanted = f"Latest({name})" if pinned is None else f"Specific({name}, {pinned})"
            raise BadRequestError(f"Servable not found for request: {wanted}", 404)
        return found

    async def _body(self, request: Request) -> bytes:
        parts, size = [], 0
        async for part in request.stream():
            size += len(part)
            if size > self._max_body_bytes:
                raise BadRequestError(
                    f"The body is over the limit of {self._max_body_bytes:,} bytes.", 413
                )
            parts.append(part)
        return b"".join(parts)


async def _error(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    if isinstance(error, BadRequestError):
        return JSONResponse({"error": str(error).encode(errors="replace").decode()}, error.status)
    logging.error("A request failed", exc_info=error)
    return JSONResponse({"error": f"The server failed: {type(error).__name__}"}, 500)
