"""Keeps the frameworks' noise off the terminal, and shows a line for each stage instead."""

import logging
import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self, TextIO

from trainer_module.locations import with_urls
from trainer_module.progress import Watcher

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_PLAIN_LINES = 30


class Terminal(Watcher):
    """While it is entered, the process's own standard output and error go to the log.

    That catches what C++ libraries and child processes write too.
    """

    def __init__(self) -> None:
        self.log_path: Path | None = None
        self._stage = ""
        self._notes: list[str] = []
        self._bar: Progress | None = None
        self._last_plain_line = time.monotonic()

    def __enter__(self) -> Self:
        self._flush()
        self.out, self.err = (_duplicate(descriptor) for descriptor in (1, 2))
        self._log = tempfile.TemporaryFile()
        self._redirect(self._log.fileno(), self._log.fileno())
        logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s: %(message)s")
        return self

    def __exit__(self, *_exception: object) -> None:
        self.clear()
        self._redirect(self.out.fileno(), self.err.fileno())
        for stream in (self.out, self.err, self._log):
            stream.close()

    def log_to(self, path: Path) -> None:
        """Moves the log, with what it has so far, now that its place is known."""
        path.parent.mkdir(parents=True, exist_ok=True)
        log = path.open("a+b")
        with self._log as early:
            self._log = log
            self._flush()
            early.seek(0)
            shutil.copyfileobj(early, self._log)
        self._log.flush()
        self._redirect(self._log.fileno(), self._log.fileno())
        self.log_path = path

    def say(self, text: str) -> None:
        text = with_urls(text)
        with suppress(OSError):  # The log's disk may be full.
            print(text, file=sys.stderr)
        if self._bar:
            self._bar.console.print(
                text, markup=False, highlight=False, emoji=False, soft_wrap=True
            )
        else:
            print(text, file=self.err)

    def announce(self, text: str) -> None:
        self.clear()
        self.say(text)

    def result(self, text: str) -> None:
        self.clear()
        print(with_urls(text), file=self.out)

    def stage_started(self, name: str) -> None:
        self.clear()
        self._stage, self._last_plain_line = name, time.monotonic()
        if self.err.isatty():
            self._bar = _progress_bar(self.err)
            self._bar.add_task(name, total=None, detail="")
            self._bar.start()

    def advanced(self, done: int, total: int | None, detail: str) -> None:
        # Training has begun, so what was noted about its start should not wait for its end.
        self._say_notes()
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done, total=total, detail=detail)
        elif time.monotonic() - self._last_plain_line > _SECONDS_BETWEEN_PLAIN_LINES:
            self._last_plain_line = time.monotonic()
            self.say(f"  {self._stage:<16}{f'{done / total:.0%}' if total else '…':>8}   {detail}")

    def noted(self, text: str) -> None:
        self._notes.append(text)

    def stage_ended(self, name: str, status: str, seconds: float, summary: str) -> None:
        self._stop_bar()
        self.say(f"  {name:<16}{f'{seconds:.1f} s' if status == 'ran' else status:>8}   {summary}")
        self._say_notes()

    def clear(self) -> None:
        self._stop_bar()
        self._say_notes()

    def _stop_bar(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _say_notes(self) -> None:
        while self._notes:
            self.say(f"    {self._notes.pop(0)}")

    def _redirect(self, out: int, err: int) -> None:
        self._flush()
        os.dup2(out, 1)
        os.dup2(err, 2)

    @staticmethod
    def _flush() -> None:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()


def _duplicate(descriptor: int) -> TextIO:
    return os.fdopen(os.dup(descriptor), "w", buffering=1, encoding="utf-8", errors="replace")


def _progress_bar(stream: TextIO) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("  {task.description:<16}", markup=False),
        TimeElapsedColumn(),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[detail]}", markup=False),
        console=Console(file=stream),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
