"""The process in which the Python API runs a command. It is told what to do through a pipe."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from headrace_common import errors
from headrace_common.errors import Interrupted
from headrace_common.locations import with_urls
from headrace_common.progress import Watcher, watched_by
from pipeline.project import process
from pipeline.workspace.config.loader import LoadedConfig

_PUBLIC_ERRORS = (
    errors.ConfigError,
    errors.DataError,
    errors.DivergedError,
    errors.UserCodeError,
    errors.HeadraceError,
)


class _Relay(Watcher):
    """Sends what happens to the caller's own watcher."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock = connection, threading.Lock()
        self.log = process.Log()

    def send(self, kind: str, *content: Any) -> None:
        with self._lock, suppress(OSError):  # The caller may be gone.
            self._connection.send((kind, content))

    def log_to(self, path: Path) -> None:
        self.log.move_to(path)

    def stage_started(self, name: str) -> None:
        self.send("stage_started", name)

    def advanced(self, done: int, total: int | None, detail: str) -> None:
        self.send("advanced", done, total, detail)

    def noted(self, text: str) -> None:
        self.log.write(text)
        self.send("noted", text)

    def told(self, text: str) -> None:
        self.log.write(text)
        self.send("told", text)

    def stage_ended(self, name: str, status: str, seconds: float, summary: str) -> None:
        self.log.write(f"{name} {status} in {seconds:.1f} s: {summary}")
        self.send("stage_ended", name, status, seconds, summary)


def main(connection: Connection) -> None:
    relay = _Relay(connection)
    process.take_over(on_signal=lambda: None)
    try:
        command, arguments, options = connection.recv()
        threading.Thread(target=_stop_with_caller, args=[connection], daemon=True).start()
        loaded = next((given for given in arguments if isinstance(given, LoadedConfig)), None)
        with watched_by(relay), loaded.locating_problems() if loaded else nullcontext():
            result = command(*arguments, **options)
            for value in result if isinstance(result, Iterator) else [result]:
                relay.send("value", value)
        relay.send("end")
    except Interrupted as interruption:
        process.leave(interruption.exit_code)
    except (Exception, SystemExit) as error:
        failure = process.explained(error, relay.log)
        kind = next(kind for kind in _PUBLIC_ERRORS if isinstance(failure, kind))
        relay.send("error", kind(with_urls(str(failure))))
    process.leave(0)


def _stop_with_caller(connection: Connection) -> None:
    with suppress(EOFError, OSError):
        connection.recv()
    os.killpg(0, signal.SIGTERM)


if __name__ == "__main__":
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    main(Connection(descriptor))
