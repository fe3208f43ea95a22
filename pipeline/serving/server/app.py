"""The REST routes. `:predict` bypasses Starlette's routing, which costs more than one row does."""

import asyncio
import re
import time
from collections.abc import Iterable
from functools import partial
from urllib.parse import parse_qsl

import prometheus_client as prometheus
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from pipeline.serving.server.connections import Connections, Peer
from pipeline.serving.server.openapi import openapi
from pipeline.serving.server.options import SMALL_BYTES, TRANSFER_SECONDS
from pipeline.serving.server.protocol import parse_request
from pipeline.serving.server.requests import BadRequestError
from pipeline.serving.server.service import CLIENT_LEFT, Call, Service
from pipeline.serving.server.uploads import is_upload, parse_upload

_PREDICT = re.compile(r"/v1/models/([^/]+)(?:/versions/([0-9]{1,18}))?:predict")
_IMPOSSIBLE_VERSION = re.compile(r"/v1/models/[^/]+/versions/[0-9]{19}")
_LIVENESS, _READINESS = ("/health", "/healthz", "/live", "/livez"), ("/ready", "/readyz")
_MEMORY_PER_JSON_BYTE = 12  # Roughly, once it is parsed.
_SENT_AT_ONCE = 2**18
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}


class Api:
    """The ASGI application."""

    def __init__(self, service: Service, connections: Connections) -> None:
        self._service, self._connections, self._parsing = service, connections, asyncio.Lock()
        routes = [Route("/openapi.json", self._openapi)]
        for base in ("/v1/models/{name}/versions/{version:int}", "/v1/models/{name}"):
            routes += [
                Route(f"{base}:predict", _wants_post),
                Route(f"{base}/metadata", self._metadata),
                Route(base, self._status),
            ]
        routes += [Route(path, self._health) for path in (*_LIVENESS, *_READINESS)]
        routes += [
            Route(p, self._prometheus) for p in ("/metrics", "/monitoring/prometheus/metrics")
        ]
        handlers = dict.fromkeys((BadRequestError, HTTPException), _error)
        self._routed = Starlette(routes=routes, exception_handlers=handlers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        peer, headers = tuple(scope["client"] or ("", 0)), dict(scope["headers"])
        try:
            if scope["method"] == "POST" and (path := _PREDICT.fullmatch(scope["path"])):
                with Call(self._service) as call:
                    await self._predict(call, path, headers, peer, scope, receive, send)
                return
            self._connections.works_for(peer, lambda: None)
            if scope["path"] not in (*_LIVENESS, *_READINESS):
                self._service.authorise(headers.get(b"authorization", b""))
            if _IMPOSSIBLE_VERSION.match(scope["path"]):
                raise BadRequestError("Servable not found: no version has such a number.", 404)
            await self._routed(scope, receive, send)
        except BadRequestError as error:
            await (await _error(None, error))(scope, receive, send)
        finally:
            self._connections.waits_for(peer)

    async def _predict(
        self,
        call: Call,
        path: re.Match[str],
        headers: dict[bytes, bytes],
        peer: Peer,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        try:
            self._service.authorise(headers.get(b"authorization", b""))
            call.admit()
            body = await self._body(call, int(headers.get(b"content-length", 0)), peer, receive)
            self._connections.works_for(peer, lambda: call.fail(BadRequestError("", CLIENT_LEFT)))
            servable = await self._service.servable(path[1], int(path[2]) if path[2] else None)
            query = (
                dict(parse_qsl(scope["query_string"].decode("latin-1")))
                if scope["query_string"]
                else {}
            )
            parse = partial(
                parse_request,
                route=servable.route,
                classes=servable.classes,
                has_tags=servable.label.has_tags,
            )
            if is_upload(body, kind := headers.get(b"content-type", b"").decode("latin-1")):
                parse = partial(parse_upload, content_type=kind, servable=servable)
            if len(body) <= SMALL_BYTES:
                request, answer = parse(body, query)
            else:
                # Parsing blocks the event loop, so the next large body waits as long again.
                await self._parsing.acquire()
                started = time.monotonic()
                try:
                    request, answer = parse(body, query)
                finally:
                    asyncio.get_running_loop().call_later(
                        time.monotonic() - started, self._parsing.release
                    )
            del body
            pieces = await call.predict(
                servable, request, answer.encoded, bool(path[2]), answer.with_version
            )
        except Exception as error:
            if (refusal := call.refusal(error)).status != CLIENT_LEFT:
                await (await _error(None, refusal))(scope, receive, send)
            return
        about = [("x-model-version", str(servable.number)), *call.headers]
        await self._send(list(answer.body(pieces)), about, peer, send)

    async def _body(self, call: Call, announced: int, peer: Peer, receive: Receive) -> bytes:
        parts, size, most = [], 0, self._service.options.max_body_bytes
        deadline = time.monotonic() + TRANSFER_SECONDS
        while True:
            message = await receive()
            if message["type"] == "http.disconnect" or time.monotonic() > deadline:
                self._connections.abort(peer)
                raise BadRequestError("", CLIENT_LEFT)
            self._connections.waits_for(peer)
            parts.append(message["body"])
            if max(size := size + len(parts[-1]), announced) > most:
                raise BadRequestError(f"The body is over the limit of {most:,} bytes.", 413)
            call.hold(_MEMORY_PER_JSON_BYTE * len(parts[-1]))
            if not message["more_body"]:
                return b"".join(parts)

    async def _send(
        self, texts: list[str], about: list[tuple[str, str]], peer: Peer, send: Send
    ) -> None:
        size = sum(map(len, texts))  # JSON is written in ASCII.
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % size)]
        headers += [(name.encode(), value.encode()) for name, value in about]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        many: Iterable[str] = texts[:-1] if size > _SENT_AT_ONCE else ()
        for text in many:
            self._connections.waits_for(peer)  # A client that stops reading is dropped too.
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
            await asyncio.sleep(0)
        await send(
            {"type": "http.response.body", "body": (texts[-1] if many else "".join(texts)).encode()}
        )

    async def _status(self, request: Request) -> Response:
        states = await self._service.states(
            request.path_params["name"], request.path_params.get("version")
        )
        return JSONResponse({"model_version_status": states})

    async def _metadata(self, request: Request) -> Response:
        servable = await self._service.servable(
            request.path_params["name"], request.path_params.get("version")
        )
        spec = {"name": self._service.name, "signature_name": "", "version": str(servable.number)}
        signatures = {
            name: MessageToDict(signature, True, preserving_proto_field_name=True)
            for name, signature in servable.signatures.items()
        }
        metadata = {"signature_def": {"signature_def": signatures}, "classes": servable.classes}
        return JSONResponse({"model_spec": spec, "metadata": metadata})

    async def _openapi(self, _request: Request) -> Response:
        service = self._service
        return JSONResponse(
            openapi(service.name, await service.servable(service.name, None), bool(service.token))
        )

    async def _health(self, request: Request) -> Response:
        if request.url.path in _READINESS and not self._service.is_ready:
            raise BadRequestError("The server is stopping.", 503)
        live = await self._service.servable(self._service.name, None)
        return JSONResponse({"status": "ok", "version": live.number})

    async def _prometheus(self, _request: Request) -> Response:
        return Response(self._service.metrics.text(), media_type=prometheus.CONTENT_TYPE_LATEST)


async def _wants_post(_request: Request) -> Response:
    raise BadRequestError("The page was not found. :predict takes a POST.", 404)


async def _error(_request: Request | None, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    assert isinstance(error, BadRequestError)
    return JSONResponse({"error": str(error)}, error.status, _HEADERS.get(error.status))
