"""One process that serves: it loads the live version, follows it, and drains on a signal."""

import asyncio
import ctypes
import gc
import logging
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial

import uvicorn
import uvloop

from headrace_common.errors import ConfigError
from headrace_common.locations import url_of
from pipeline.registry.standalone import StandaloneVersion
from pipeline.registry.versions import Registry
from pipeline.serving.log_files import fields_to_log
from pipeline.serving.server.app import Api
from pipeline.serving.server.connections import Connections
from pipeline.serving.server.loaded_versions import LoadedVersions, OneVersion
from pipeline.serving.server.log import PredictionLog
from pipeline.serving.server.metrics import Metrics
from pipeline.serving.server.options import SILENT_SECONDS, ServerOptions
from pipeline.serving.server.rpc import start_grpc
from pipeline.serving.server.servable import Observers
from pipeline.serving.server.service import Service
from pipeline.serving.server.trials.following import Trials
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.root import Root

_POLL_SECONDS = 0.5
_REMOTE_POLL_SECONDS = 5
_SECONDS_BETWEEN_COLLECTIONS = 5


class Worker:
    """Loads the live version when it is created, and serves it in `run`."""

    def __init__(
        self,
        served: Config | StandaloneVersion,
        options: ServerOptions,
        announce: Callable[[str], None],
    ) -> None:
        self._name, self._options, self._metrics = served.name, options, Metrics()
        registry: Registry | OneVersion
        if isinstance(served, Config):
            registry, observers = Registry.of(served), _observers(served, self._metrics, announce)
        else:
            registry, observers = OneVersion(served), Observers(self._metrics, announce=announce)
        self._folder, self._log = registry.folder, observers.log
        gc.freeze()  # Collections then pass over the imported modules, and stay short.
        self._versions = LoadedVersions(registry, announce, observers, options.accept_data)
        self._versions.refresh()
        if self._versions.current is None:
            raise ConfigError(f"No version in {self._folder} loads.")
        self.version = self._versions.current.number
        self._trials = None
        if isinstance(served, Config):
            self._trials = Trials(served, self._versions, observers, options.accept_data)

    def run(self, listener: socket.socket, grpc_port: int | None) -> None:
        """Serves until a signal comes. It then drains, flushes the log and re-raises the signal."""
        threading.Thread(target=self._follow, args=(self._versions.refresh,), daemon=True).start()
        if self._trials:
            _look(self._trials.refresh)  # So that the very first request takes part.
            threading.Thread(target=self._follow, args=(self._trials.refresh,), daemon=True).start()
        threading.Thread(target=_give_memory_back, daemon=True).start()
        # The model's thread and the event loop hand the GIL over many times in each request.
        sys.setswitchinterval(0.001)
        uvloop.run(self._serve(listener, grpc_port))

    async def _serve(self, listener: socket.socket, grpc_port: int | None) -> None:
        options, connections = self._options, Connections()
        service = Service(self._name, self._versions, self._metrics, options, self._trials)
        rpc = await start_grpc(service, grpc_port) if grpc_port else None
        watchdog = asyncio.create_task(connections.close_silent_ones())

        async def finish() -> None:
            await service.drain()
            watchdog.cancel()
            if rpc:
                await rpc.stop(1)
            if self._trials:
                await asyncio.to_thread(self._trials.close)
            if self._log:
                await asyncio.to_thread(self._log.close)

        settings = uvicorn.Config(
            Api(service, connections),
            http=connections.protocol(),
            ws="none",
            interface="asgi3",
            access_log=False,
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=SILENT_SECONDS,
            timeout_graceful_shutdown=1,
            ssl_certfile=options.tls_cert,
            ssl_keyfile=options.tls_key,
        )
        await _Draining(settings, finish).serve([listener])

    def _follow(self, refresh: Callable[[], None]) -> None:
        while True:
            time.sleep(_REMOTE_POLL_SECONDS if url_of(self._folder) else _POLL_SECONDS)
            _look(refresh)


def _look(refresh: Callable[[], None]) -> None:
    try:
        refresh()
    except Exception:
        logging.exception("Cannot look for a new version or candidate")


def _observers(config: Config, metrics: Metrics, announce: Callable[[str], None]) -> Observers:
    monitor, log = config.monitor, None
    if monitor:
        log = PredictionLog(Root.of(config).predictions, monitor.exclude, metrics.unlogged.inc)
    return Observers(
        metrics,
        log,
        (monitor and monitor.id) or (),
        partial(fields_to_log, config),
        float(monitor.keep_images) if monitor else 0,
        announce,
    )


def _give_memory_back() -> None:
    """Returns unused memory to the system every few seconds.

    Replaced models and failed requests sit in reference cycles, and malloc keeps what is freed.
    """
    malloc_trim = ctypes.CDLL(None).malloc_trim
    while True:
        time.sleep(_SECONDS_BETWEEN_COLLECTIONS)
        gc.collect()
        malloc_trim(0)


class _Draining(uvicorn.Server):
    """A uvicorn server that finishes its requests before it stops listening.

    The stock one stops listening first, and leaves probes and late callers without an answer.
    """

    def __init__(self, settings: uvicorn.Config, finish: Callable[[], Awaitable[None]]) -> None:
        super().__init__(settings)
        self._finish = finish

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._finish()
        await super().shutdown(sockets)
