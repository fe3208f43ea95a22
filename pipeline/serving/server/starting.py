"""Starts the server: its sockets, and its one worker or several."""

import ipaddress
import multiprocessing
import os
import signal
import socket
import ssl
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from headrace_common.errors import ConfigError, HeadraceError
from headrace_common.progress import watcher
from pipeline.registry.standalone import StandaloneVersion
from pipeline.serving.server.options import TOKEN_VARIABLE, ServerOptions
from pipeline.workspace.config.config import Config


@dataclass(frozen=True)
class Sockets:
    """The server's sockets. They are bound first, so that a taken port is reported at once."""

    rest: socket.socket
    grpc: socket.socket | None
    """Reserves the gRPC port, on which each worker then listens with its own socket."""

    @classmethod
    def bound(cls, options: ServerOptions) -> "Sockets":
        _require_usable_tls(options)
        rest = _bound(options.host, options.port, "--port")
        is_guarded = options.open or os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (is_guarded or ipaddress.ip_address(rest.getsockname()[0]).is_loopback):
            rest.close()  # It is not listening yet.
            raise ConfigError(
                f"On {options.host}, anyone who reaches the port could call the model. "
                f"Set ${TOKEN_VARIABLE}, or give --open if that is meant."
            )
        if options.grpc_port is None:
            return cls(rest, None)
        grpc = _bound(options.host, options.grpc_port, "--grpc-port")
        grpc.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        return cls(rest, grpc)

    @property
    def grpc_port(self) -> int | None:
        return self.grpc.getsockname()[1] if self.grpc else None


def run_server(
    served: Config | StandaloneVersion, options: ServerOptions, sockets: Sockets
) -> Iterator[str]:
    """Serves until a signal stops it. Yields the model's URL once, when the model is loaded."""
    if options.workers > 1:
        yield from _supervise(served, options, sockets)
        return
    from pipeline.serving.server.worker import Worker

    worker = Worker(served, options, watcher().told)
    yield _announce(served.name, worker.version, options, sockets)
    worker.run(sockets.rest, sockets.grpc_port)


def _announce(name: str, version: int, options: ServerOptions, sockets: Sockets) -> str:
    sockets.rest.listen(2048)
    host, port = sockets.rest.getsockname()[:2]
    address = f"[{host}]" if ":" in host else host
    url = f"{'https' if options.tls_cert else 'http'}://{address}:{port}/v1/models/{name}"
    rpc = f" and by gRPC at {address}:{sockets.grpc_port}" if sockets.grpc else ""
    watcher().told(f"Serving version {version} at {url}:predict{rpc}")
    return url


def _supervise(
    served: Config | StandaloneVersion, options: ServerOptions, sockets: Sockets
) -> Iterator[str]:
    """Runs several workers, and replaces one that dies. The others take its connections."""
    # uvicorn's supervisor always runs the stock `uvicorn.Server`, which cannot drain before it
    # stops listening. It also cannot pass a worker's error or news to the parent, and leaves its
    # workers running if the parent is killed. Adding those takes more code than this.
    stops: list[int] = []
    workers: dict[Connection, BaseProcess] = {}

    def start() -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        sent = served.to_json() if isinstance(served, Config) else served
        arguments = (sent, options, sockets.rest, sockets.grpc_port, theirs)
        workers[ours] = context.Process(target=_work, args=arguments)
        workers[ours].start()
        theirs.close()

    with tempfile.TemporaryDirectory(prefix="headrace-") as shared:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared
        from prometheus_client.multiprocess import mark_process_dead

        earlier = {
            n: signal.signal(n, lambda n, _: stops.append(n))
            for n in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            for _ in range(options.workers):
                start()
            yield _announce(served.name, min(map(_loaded_version, workers)), options, sockets)
            said = ""
            while not stops:
                for pipe in workers.keys() & wait(list(workers), 0.2):
                    try:
                        if isinstance(news := pipe.recv(), str) and news != said:
                            watcher().told(said := news)
                    except EOFError:
                        mark_process_dead(workers.pop(pipe).pid)
                        time.sleep(1)
                        if not stops:
                            watcher().told("A worker has died, and another is starting.")
                            start()
        finally:
            for worker in workers.values():
                worker.terminate()
            for worker in workers.values():
                worker.join()
    signal.signal(stops[0], earlier[signal.Signals(stops[0])])
    signal.raise_signal(stops[0])


def _loaded_version(pipe: Connection) -> int:
    with suppress(EOFError):
        while isinstance(news := pipe.recv(), str):
            watcher().told(news)
        if isinstance(news, HeadraceError):
            raise news
        return news
    raise HeadraceError("A worker of the server died while it was starting. See the log.")


def _work(
    sent: str | StandaloneVersion,
    options: ServerOptions,
    listener: socket.socket,
    grpc_port: int | None,
    parent: Connection,
) -> None:
    from pipeline.serving.server.worker import Worker

    def stop_with_parent() -> None:
        with suppress(EOFError, OSError):
            parent.recv()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        served = Config.from_json(sent) if isinstance(sent, str) else sent
        worker = Worker(served, options, parent.send)
    except HeadraceError as error:
        parent.send(error)
        return
    parent.send(worker.version)
    worker.run(listener, grpc_port)


def _bound(host: str, port: int, option: str) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Try {option}."
        ) from None
    return listener


def _require_usable_tls(options: ServerOptions) -> None:
    if bool(options.tls_cert) != bool(options.tls_key):
        raise ConfigError("Give both --tls-cert and --tls-key.")
    try:
        if options.tls_cert:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(options.tls_cert, options.tls_key, password="")
    except OSError as error:
        raise ConfigError(
            f"--tls-cert and --tls-key must be a matching pair of PEM files: {error}"
        ) from None
