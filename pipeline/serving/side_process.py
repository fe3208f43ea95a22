"""A process that holds the candidate of a trial, so that it cannot harm the live model.

A thread would not do. It cannot be stopped when it hangs, it takes the process with it when it
crashes, and it shares the GIL and TensorFlow's thread pools with the live model.
"""

import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

LOADING_SECONDS = 120
_NICENESS = 10
_STOPS = (signal.SIGINT, signal.SIGTERM)


class CallError(Exception):
    """The function raised an exception. The process can take further calls."""


class ProcessLostError(Exception):
    """The process died, or was killed because it took too long."""


class SideProcess:
    """Calls `load(*arguments)` in a new process, and then the function that this returns.

    The process ends when its parent does. Each of its `channels` takes one call at a time.
    """

    def __init__(
        self, load: Callable[..., Callable[[Any], Any]], *arguments: Any, channels: int = 1
    ) -> None:
        self._sockets, theirs = zip(*(socket.socketpair() for _ in range(channels)), strict=True)
        self._readers = [own.makefile("rb") for own in self._sockets]
        self._locks = [threading.Lock() for _ in range(channels)]
        descriptors = [own.fileno() for own in theirs]
        environment = {**os.environ, "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        environment.pop("PROMETHEUS_MULTIPROC_DIR", None)  # Its calls are not the server's.
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=descriptors,
            env=environment,
            process_group=0,
        )
        for own in theirs:
            own.close()
        self._sockets[0].sendall(pickle.dumps((load, arguments)))
        self._is_loaded = False

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    @property
    def was_told_to_stop(self) -> bool:
        """Whether a signal that was meant for its parent ended it, as it was starting."""
        return -(self._process.poll() or 0) in _STOPS

    def wait_until_loaded(self) -> None:
        """Raises what `call` does. After a failure, the process has ended."""
        with self._locks[0]:
            if not self._is_loaded:
                try:
                    self._exchange(b"", LOADING_SECONDS, 0)
                except CallError:
                    self.kill()
                    raise
                self._is_loaded = True

    def call(self, argument: Any, seconds: float, channel: int = 0) -> Any:
        """Returns the function's result, or raises `CallError` or `ProcessLostError`."""
        with self._locks[channel]:
            return self._exchange(pickle.dumps(argument), seconds, channel)

    def lower_priority(self) -> None:
        with suppress(OSError):  # On Linux, each thread has a priority of its own.
            for thread in os.listdir(f"/proc/{self._process.pid}/task"):
                os.setpriority(os.PRIO_PROCESS, int(thread), _NICENESS)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        for own in self._sockets:
            with suppress(OSError):  # This wakes a call, even if a grandchild has the other end.
                own.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.kill()
        for lock, reader, own in zip(self._locks, self._readers, self._sockets, strict=True):
            with lock:
                reader.close()
                own.close()
        assert self._process.stdin
        self._process.stdin.close()

    def _exchange(self, message: bytes, seconds: float, channel: int) -> Any:
        try:
            self._sockets[channel].settimeout(max(seconds, 0.001))
            if message:
                self._sockets[channel].sendall(message)
            result, failure = pickle.load(self._readers[channel])
        except BaseException as error:  # A late answer would be taken for that of the next call.
            self.kill()
            if isinstance(error, TimeoutError):
                raise ProcessLostError(f"it gave no answer within {seconds:.0f} s") from None
            if isinstance(error, Exception):
                code = self._process.returncode
                raise ProcessLostError(f"its process ended with the code {code}") from None
            raise
        if failure:
            raise CallError(failure)
        return result


def cause_of(error: BaseException) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0].rstrip(".")


def _answer(channel: socket.socket, function: Callable[[Any], Any]) -> None:
    with channel.makefile("rb") as calls:
        while calls.peek(1):
            try:
                answer = pickle.dumps((function(pickle.load(calls)), ""))
            except BaseException as error:
                answer = pickle.dumps((None, cause_of(error)))
            channel.sendall(answer)


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _main() -> None:
    for number in _STOPS:  # systemd signals all processes, and the parent still has rows to score.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.set_threshold(200_000, 20, 100)  # Importing makes millions of objects.
    if (checkout := str(Path(__file__).parents[2])) not in sys.path:  # It may not be installed.
        sys.path.insert(0, checkout)
    first, *others = (socket.socket(fileno=int(own)) for own in sys.argv[1:])
    try:
        with first.makefile("rb") as start:
            load, arguments = pickle.load(start)
        function = load(*arguments)
    except BaseException as error:
        first.sendall(pickle.dumps((None, cause_of(error))))
        return
    gc.freeze()
    for channel in others:
        threading.Thread(target=_answer, args=(channel, function), daemon=True).start()
    first.sendall(pickle.dumps((None, "")))
    _answer(first, function)


if __name__ == "__main__":
    _main()
    os._exit(0)  # Unloading TensorFlow takes seconds.
