"""Starts the server, and keeps it on the live version."""

import logging
import socket
import threading
import time
from collections.abc import Iterator

import uvicorn

from pipeline.registry.versions import Registry
from trainer_module.errors import ConfigError
from trainer_module.locations import url_of
from trainer_module.progress import watcher

_POLL_SECONDS = 0.5
_REMOTE_POLL_SECONDS = 5


def listen(host: str, port: int) -> socket.socket:
    """Binds at once, so that a taken port is told before TensorFlow has loaded."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Try --port."
        ) from None
    return listener


def run_server(
    name: str,
    registry: Registry,
    listener: socket.socket,
    max_batch: int | None,
    max_body_bytes: int,
) -> Iterator[str]:
    """Yields the model's URL just before it starts to answer."""
    from pipeline.serving.app import Api
    from pipeline.serving.loaded_versions import LoadedVersions

    versions = LoadedVersions(registry, watcher().told)
    versions.refresh()
    if versions.current is None:
        raise ConfigError(f"No version in {registry.folder} loads.")

    def follow() -> None:
        while True:
            time.sleep(_REMOTE_POLL_SECONDS if url_of(registry.folder) else _POLL_SECONDS)
            try:
                versions.refresh()
            except Exception:
                logging.exception("Cannot look for a new version")

    threading.Thread(target=follow, daemon=True).start()
    app = Api(name, versions, max_batch, max_body_bytes).app()
    listener.listen(2048)
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1/models/{name}"
    watcher().told(f"Serving version {versions.current.number} at {url}:predict")
    yield url
    settings = uvicorn.Config(app, access_log=False, lifespan="off", timeout_graceful_shutdown=10)
    uvicorn.Server(settings).run([listener])
