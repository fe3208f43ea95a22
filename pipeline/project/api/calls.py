"""Runs each command of the Python API in a process of its own.

That way a command sees the user's files as they are now, TensorFlow
starts anew for each device setting, and its memory is free again afterwards.
"""

import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, ParamSpec, TypeVar

from headrace_common.errors import HeadraceError
from headrace_common.progress import watched_by
from pipeline.project.display import Display

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")


def call(
    display: Display,
    command: Callable[_Arguments, _Value],
    *arguments: _Arguments.args,
    **options: _Arguments.kwargs,
) -> _Value:
    (result,) = _values(display, (command, arguments, options))
    return result


def stream(
    display: Display,
    command: Callable[_Arguments, Iterator[_Value]],
    *arguments: _Arguments.args,
    **options: _Arguments.kwargs,
) -> Generator[_Value, None, None]:
    """Yields what the command yields. Closing the generator stops the command."""
    return _values(display, (command, arguments, options))


@contextmanager
def in_this_process(display: Display) -> Iterator[None]:
    """Undoes what importing TensorFlow, TFX or a user's file does to the whole process."""
    root = logging.getLogger()
    handlers, level, skips_bytecode = root.handlers[:], root.level, sys.dont_write_bytecode
    hook = sys.excepthook
    try:
        with warnings.catch_warnings(), watched_by(display):
            yield
    finally:
        display.clear()
        root.handlers[:], sys.dont_write_bytecode, sys.excepthook = handlers, skips_bytecode, hook
        root.setLevel(level)


def start_worker(connection: Connection) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "pipeline.project.api.worker", str(connection.fileno())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        pass_fds=[connection.fileno()],
        start_new_session=True,  # Only we signal it, so that one Ctrl-C arrives once.
    )


def _values(display: Display, request: object) -> Generator[Any, None, None]:
    ours, theirs = multiprocessing.Pipe()
    with ours:
        with theirs:
            worker = start_worker(theirs)
        try:
            ours.send(request)
            while (message := ours.recv())[0] != "end":
                kind, content = message
                if kind == "error":
                    raise content[0]
                if kind == "value":
                    display.clear()
                    yield content[0]
                else:
                    getattr(display, kind)(*content)
        except (EOFError, ConnectionError):
            raise HeadraceError(_unexpected_end(worker.wait())) from None
        finally:
            display.clear()
            ours.close()  # A worker that is still busy now saves its training, and ends.
            try:
                worker.wait()
            except KeyboardInterrupt:
                with suppress(ProcessLookupError):
                    os.killpg(worker.pid, signal.SIGKILL)
                worker.wait()
                raise


def _unexpected_end(code: int) -> str:
    cause = " It may have run out of memory." if code == -signal.SIGKILL else ""
    how = f"by {signal.Signals(-code).name}" if code < 0 else f"with the exit code {code}"
    return f"The process that did the work ended {how}.{cause} The same call resumes."
