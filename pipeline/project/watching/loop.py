"""The loop of `headrace watch`. It imports no TensorFlow, and outlives any failure of a step."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import filelock

from headrace_common.errors import HeadraceError
from pipeline.components.runners.results import RunResult
from pipeline.project.api.calls import stream
from pipeline.project.display import Display
from pipeline.project.notifications.failures import Failure
from pipeline.project.notifications.notifier import Notifier, load_announcing
from pipeline.project.watching import steps
from pipeline.project.watching.changes import Attempt
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.records.monitoring import Monitoring
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.access import make_private

LOCK_FILE = "watch.lock"
_LONGEST_PAUSE_SECONDS = 86_400
_LOOK = "check"

Show = Callable[[LoadedConfig, Monitoring | RunResult], None]


class Retries:
    """Spaces out the tries of a run that keeps failing: after 1, 2, 4 rounds, and up to a day."""

    def __init__(self, every_seconds: float) -> None:
        self._longest = max(int(_LONGEST_PAUSE_SECONDS / every_seconds), 1)
        self._attempt: Attempt | None = None
        self._rounds = self._rounds_left = 0

    def failed(self, attempt: Attempt) -> None:
        self._rounds = min(2 * self._rounds, self._longest) if attempt == self._attempt else 1
        self._attempt, self._rounds_left = attempt, self._rounds

    def next_round(self) -> Attempt | None:
        """Returns the attempt that this round must not repeat, if any."""
        self._rounds_left -= 1
        return self._attempt if self._rounds_left > 0 else None


class Loop:
    """Monitors and runs one config. `show` prints each result."""

    def __init__(
        self,
        path: Path,
        overrides: Sequence[str],
        every_seconds: float,
        settle_seconds: float,
        display: Display,
        show: Show,
    ) -> None:
        self._path, self._overrides = path, overrides
        self._every, self._settle = every_seconds, settle_seconds
        self._display, self._show = display, show
        self._retries = Retries(every_seconds)
        self._loaded: LoadedConfig | None = None
        self._lock: filelock.BaseFileLock | None = None
        self._exit_code = 0

    def forever(self) -> None:
        while True:
            due = time.monotonic() + self._every
            self.round()
            time.sleep(max(due - time.monotonic(), 0))

    def round(self) -> int:
        """Monitors, and runs if that is due. Returns the exit code of the last failure, or 0."""
        self._exit_code, ends = 0, time.monotonic() + self._every
        try:
            self._say(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC  {self._path}")
            loaded = load_announcing(self._path, self._overrides, self._loaded)
            if loaded.problems:
                error = loaded.error(loaded.problems)
                Notifier(self._loaded or loaded).failed(_LOOK, Failure.of(error), "check").send()
                raise error
            self._loaded = loaded
            if self._has_turn(Root.of(loaded.config)):
                self._take_steps(loaded, ends)
            else:
                self._say("Another `headrace watch` has this root. This one takes over after it.")
        except Exception as error:
            self._report(error)
        return self._exit_code

    def _take_steps(self, loaded: LoadedConfig, ends: float) -> None:
        Notifier(loaded).begin()
        if loaded.config.monitor:
            self._take(loaded, "monitor", steps.monitor)
        postponed, pause = self._retries.next_round(), max(self._settle, 1)
        while not self._take(loaded, _LOOK, steps.run_if_due, self._settle, postponed):
            if time.monotonic() + pause > ends:
                return
            time.sleep(pause)
            pause *= 2

    def _take(
        self,
        loaded: LoadedConfig,
        name: str,
        step: Callable[..., Iterator[object]],
        *arguments: object,
    ) -> bool:
        """Takes a step in a new process, and tells its outcome. Returns False if it has to wait."""
        notifier, attempt, failure, is_taken = Notifier(loaded), None, None, True
        findings = stream(self._display, steps.take, step, self._path, self._overrides, *arguments)
        try:
            with closing(findings):
                for found in findings:
                    if isinstance(found, Attempt):
                        notifier.succeeded(name)
                        attempt, name = found, "run"
                    elif isinstance(found, Failure):
                        failure = found
                    elif isinstance(found, steps.Later):
                        self._say(f"Waiting: {found.reason}")
                        is_taken = False
                    elif isinstance(found, RunResult):
                        notifier.ran(found)
                        self._show(loaded, found)
                    elif isinstance(found, Monitoring):
                        notifier.monitored(found)
                        self._show(loaded, found)
            if is_taken:
                notifier.succeeded(name)
        except Exception as error:
            self._report(error)
            notifier.failed(name, failure or Failure.of(error), name)
            if attempt:
                self._retries.failed(attempt)
        finally:  # A signal must not lose the message for a verdict that will not be reached again.
            notifier.send()
        return is_taken

    def _has_turn(self, root: Root) -> bool:
        """Takes the root for as long as this process lives, unless another watcher has it."""
        path = root.monitoring / LOCK_FILE
        if self._lock and not (self._lock.lock_file == str(path) and path.exists()):
            self._lock.release(force=True)
            self._lock = None
        try:
            if not self._lock:
                make_private(root.monitoring)
                (lock := filelock.FileLock(path, blocking=False)).acquire()
                self._lock = lock
        except OSError as error:  # The steps say what is wrong with the root.
            return not isinstance(error, filelock.Timeout)
        return True

    def _report(self, error: Exception) -> None:
        is_expected = isinstance(error, HeadraceError)
        self._exit_code = getattr(error, "exit_code", 1)
        self._say(str(error) if is_expected else f"{type(error).__name__}: {error}")

    def _say(self, text: str) -> None:
        with suppress(OSError):  # The output may go to the disk that is full.
            self._display.told(text)
