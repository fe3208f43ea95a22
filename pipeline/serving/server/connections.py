"""Closes the connections that stay silent, before they use up the file descriptors."""

import asyncio
import resource
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pipeline.serving.server.headers import LimitedHeaders
from pipeline.serving.server.options import SILENT_SECONDS

_SPARE_DESCRIPTORS = 200
_MOST_CONNECTIONS = 20_000

Peer = tuple[Any, ...]
"""A client's host and port."""


class Connections:
    """Tracks for each connection whether the server or the client is to act next."""

    def __init__(self) -> None:
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = min(max(allowed - _SPARE_DESCRIPTORS, allowed // 2), _MOST_CONNECTIONS)
        self._transports: dict[Peer, asyncio.Transport] = {}
        self._waiting_since: dict[Peer, float] = {}
        """The clients that the server is waiting for, the longest wait first."""
        self._on_loss: dict[Peer, Callable[[], None]] = {}

    def protocol(self) -> type[asyncio.Protocol]:
        """Returns an HTTP protocol that reports its connections here.

        uvicorn's own timeout starts only after it has answered on a connection.
        """
        connections = self

        class Watched(LimitedHeaders):
            def connection_made(self, transport: Any) -> None:
                super().connection_made(transport)
                self.peer = (transport.get_extra_info("peername") or ("", id(self)))[:2]
                connections.opened(self.peer, transport)

            def connection_lost(self, error: Exception | None) -> None:
                connections.closed(self.peer)
                super().connection_lost(error)

        return Watched

    def opened(self, peer: Peer, transport: asyncio.Transport) -> None:
        self._transports[peer] = transport
        self.waits_for(peer)
        if len(self._transports) > self._most:
            self.abort(next(iter(self._waiting_since)))

    def closed(self, peer: Peer) -> None:
        self._transports.pop(peer, None)
        self._waiting_since.pop(peer, None)
        if on_loss := self._on_loss.pop(peer, None):
            on_loss()

    def waits_for(self, peer: Peer) -> None:
        """Starts the client's timeout, or restarts it after a sign of life."""
        self._waiting_since.pop(peer, None)
        self._on_loss.pop(peer, None)
        if peer in self._transports:
            self._waiting_since[peer] = time.monotonic()

    def works_for(self, peer: Peer, on_loss: Callable[[], None]) -> None:
        """Suspends the client's timeout. `on_loss` is called if the client disconnects."""
        self._waiting_since.pop(peer, None)
        if peer in self._transports:
            self._on_loss[peer] = on_loss
        else:
            on_loss()

    def abort(self, peer: Peer) -> None:
        if transport := self._transports.get(peer):
            transport.abort()
        self.closed(peer)

    async def close_silent_ones(self) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(1)
            # If the server itself was held up, what the clients have sent is not yet read.
            limit = before - SILENT_SECONDS if time.monotonic() - before < 2 else 0
            for peer in [peer for peer, since in self._waiting_since.items() if since < limit]:
                self.abort(peer)
