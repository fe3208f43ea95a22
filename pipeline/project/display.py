"""Shows the progress of a command: a line for each stage, and a bar while one runs."""

import re
import time
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from headrace_common.locations import with_urls
from headrace_common.progress import Watcher

_SECONDS_BETWEEN_PLAIN_LINES = 30
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""A terminal would hide these characters in a user's value, or obey them."""


class Display(Watcher):
    """Prints progress. It draws a bar on a terminal, and elsewhere an occasional line."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._stage = ""
        self._notes: list[str] = []
        self._bar: Progress | None = None
        self._last_plain_line = time.monotonic()

    def say(self, text: str) -> None:
        text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], with_urls(text))
        if self._bar:
            self._bar.console.print(
                text, markup=False, highlight=False, emoji=False, soft_wrap=True
            )
        else:
            print(text, file=self._stream, flush=True)

    def told(self, text: str) -> None:
        self.clear()
        self.say(text)

    def stage_started(self, name: str) -> None:
        self.clear()
        self._stage, self._last_plain_line = name, time.monotonic()
        if self._stream.isatty():
            self._bar = _progress_bar(self._stream)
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
        if summary or status != "skipped":
            how = f"{seconds:.1f} s" if status == "ran" else status
            self.say(f"  {name:<16}{how:>8}   {summary}")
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


def _progress_bar(stream: TextIO) -> Progress:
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
