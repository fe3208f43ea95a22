"""Manages the process that runs a command: its log, its signals and its failure message."""

import atexit
import errno
import faulthandler
import gc
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from headrace_common.errors import DataError, HeadraceError, UserCodeError
from headrace_common.extras import left_out_of_small_install
from headrace_common.user_code import last_line, user_traceback

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_FOR_THE_MAIN_THREAD = 1


class Log:
    """Takes over the process's standard output and error.

    That catches what C++ libraries and child processes write too. If such a library crashes the
    process, the log ends with the stack of each thread.
    """

    def __init__(self) -> None:
        self.path: Path | None = None
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._redirect()
        faulthandler.enable(2)
        logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s: %(message)s")

    def move_to(self, path: Path) -> None:
        """Moves the log, with what it has so far, now that its place is known."""
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
        with self._file as early:
            self._file = file
            _flush()
            early.seek(0)
            shutil.copyfileobj(early, file)
        file.flush()
        self._redirect()
        self.path = path

    def write(self, text: str) -> None:
        with suppress(OSError):  # The log's disk may be full.
            print(text, file=sys.stderr)

    def _redirect(self) -> None:
        _flush()
        for descriptor in (1, 2):
            os.dup2(self._file.fileno(), descriptor)


def take_over(on_signal: Callable[[], None]) -> None:
    """Makes SIGINT and SIGTERM end the process at once.

    That is safe because every write is atomic, and training holds a signal back until it has saved.
    """

    stopping, owner = threading.RLock(), os.getpid()

    def stop(number: int, _frame: object = None) -> None:
        with stopping:
            try:
                on_signal()
                if os.getpid() == owner:  # A forked child must leave its parent's folders alone.
                    # This removes every `TemporaryDirectory`. Python has no public way to do so.
                    weakref.finalize._exitfunc()  # type: ignore[attr-defined]  # noqa: SLF001
            finally:
                os._exit(128 + number)

    def listen() -> None:
        """Stops from this thread, since a query may block the main one, and so the handler."""
        while number := os.read(wakeups, 1)[0]:
            if number in _SIGNALS and is_ours():
                # The main thread goes first, because it may hold a lock that `on_signal` needs.
                time.sleep(_SECONDS_FOR_THE_MAIN_THREAD)
                stop(number)

    def is_ours() -> bool:
        return all(signal.getsignal(own) is stop for own in _SIGNALS)

    for number in _SIGNALS:
        signal.signal(number, stop)
    wakeups, written = os.pipe()
    os.set_blocking(written, False)
    signal.set_wakeup_fd(written, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    threading.Thread(target=listen, daemon=True).start()
    # Importing and tracing make millions of objects, which Python would scan again and again.
    gc.set_threshold(200_000, 20, 100)


def leave(code: int) -> NoReturn:
    """Exits without unloading TensorFlow, which takes seconds and writes to the terminal."""
    # The user's code may leave a pool of idle workers, as `n_jobs` does. Exiting would wait for it.
    for child in multiprocessing.active_children():
        child.terminate()
    # Python has no public way to do just this. Libraries delete their temporary files in it.
    atexit._run_exitfuncs()  # noqa: SLF001
    _flush()
    os._exit(code)


def explained(error: BaseException, log: Log) -> HeadraceError:
    """Returns the error to show the user. The traceback of an unexpected one goes to the log."""
    if not isinstance(error, DataError) and (cause := _lack_of_room(error, log.path)):
        advice = "Free some disk space, and run the same command again."
        return HeadraceError(f"There is no room to write: {cause}. {advice}")
    if isinstance(error, HeadraceError) and not isinstance(error, UserCodeError):
        return error
    if lacking := left_out_of_small_install(error):
        return lacking
    if log.path is None:
        log.move_to(Path(tempfile.mkdtemp(prefix="headrace-"), "error.log"))
    log.write("".join(traceback.format_exception(error)))
    where = f"The whole traceback is in {log.path}."
    if isinstance(error, UserCodeError):
        return UserCodeError(f"{error}\n{where}")
    if frames := user_traceback(error):
        return UserCodeError(f"Your task raised an exception:\n{frames}{last_line(error)}\n{where}")
    return HeadraceError(f"Headrace failed: {last_line(error)}\n{where}")


def _lack_of_room(error: BaseException, log: Path | None) -> str | None:
    """Detects a full disk. SQLite and TensorFlow do not always report one, so it tries a write."""
    told = "".join(map(str, _chain(error)))
    try:
        if log:
            with tempfile.TemporaryFile(dir=log.parent, buffering=0) as trial:
                trial.write(bytes(2**16))
    except OSError as refusal:
        told += str(refusal)
    causes = map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
    is_full = "database or disk is full" in told
    return next(
        (cause for cause in causes if cause in told), "The disk is full" if is_full else None
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _flush() -> None:
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
