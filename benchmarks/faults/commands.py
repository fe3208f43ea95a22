"""Runs `headrace` in a real process, and lets something happen at a chosen file operation.

Processes are forked from one that has done the imports, which would else take most of the time.
"""

import ctypes
import multiprocessing
import os
import re
import resource
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Action = Literal["count", "kill", "kill the parent", "pause", "fill the disk"]

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["benchmarks.faults.preloaded"])
_OPERATIONS = ("open", "os.rename", "os.mkdir", "os.remove", "os.link")


@dataclass(frozen=True)
class Trigger:
    action: Action
    paths: str = ""
    """A regular expression for the paths whose operations count."""
    at: int = 0


class Command:
    def __init__(self, folder: Path, words: list[str], trigger: Trigger | None = None) -> None:
        self._output, writing = _PROCESSES.Pipe(duplex=False)
        self._process = _PROCESSES.Process(target=_child, args=(folder, words, trigger, writing))
        self._process.start()
        writing.close()
        self._stream = open(self._output.fileno(), closefd=False)  # noqa: SIM115
        self.printed = ""

    def wait_for_pause(self) -> None:
        while (line := self._stream.readline()) not in ("", "paused\n"):
            self.printed += line

    def go_on(self) -> None:
        if self._process.pid and self._process.is_alive():
            os.kill(self._process.pid, signal.SIGUSR1)

    def wait(self) -> int | None:
        self.printed += self._stream.read()
        self._process.join()
        return self._process.exitcode


def _child(folder: Path, words: list[str], trigger: Trigger | None, output: Any) -> None:
    from pipeline.cli.main import main
    from pipeline.project.api import calls

    calls.start_worker = ForkedWorker  # type: ignore[assignment]
    os.chdir(folder)
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
    _obey_permissions()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    if trigger:
        sys.addaudithook(_Tripwire(trigger, output.fileno()))
    main(words)


class ForkedWorker:
    """Starts a step of `watch` by a fork, so that it has the imports and the tripwire."""

    def __init__(self, connection: Any) -> None:
        from pipeline.project.api import worker
        from pipeline.project.watching.loop import LOCK_FILE

        self.pid, self._code = os.fork(), None
        if self.pid:
            return
        os.setsid()
        # A new interpreter would have neither the watcher's end of the pipe nor its lock.
        nothing = os.open(os.devnull, os.O_RDONLY)
        for link in list(Path("/proc/self/fd").iterdir()):
            with suppress(FileNotFoundError):
                target, descriptor = os.readlink(link), int(link.name)
                is_watchers = target.startswith("socket:") or target.endswith(LOCK_FILE)
                if is_watchers and descriptor != connection.fileno():
                    os.dup2(nothing, descriptor)
        worker.main(connection)

    def wait(self) -> int | None:
        if self._code is None:
            self._code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])  # type: ignore[assignment]
        return self._code


class _Tripwire:
    def __init__(self, trigger: Trigger, output: int) -> None:
        self._trigger, self._output, self._seen = trigger, output, 0
        self._paths, self._command = re.compile(trigger.paths), os.getpid()

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _OPERATIONS or not self._paths.search(path := str(arguments[0])):
            return
        action, self._seen = self._trigger.action, self._seen + 1
        if action == "count":
            os.write(self._output, f"operation {path}\n".encode())
        elif self._seen == self._trigger.at and action == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self._seen == self._trigger.at and action == "kill the parent":
            os.kill(self._command, signal.SIGKILL)
        elif self._seen == self._trigger.at and action == "pause":
            os.write(self._output, b"paused\n")
            signal.sigwait([signal.SIGUSR1])
        elif self._seen == self._trigger.at:
            # The kernel then fails every write, SQLite's and TensorFlow's too. No mount is needed.
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def _obey_permissions() -> None:
    """Gives up CAP_DAC_OVERRIDE, with which root would write to a read-only folder."""
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    libc = ctypes.CDLL(None)
    if not libc.capget(header, sets):
        sets[0] &= ~0b10
        libc.capset(header, sets)
