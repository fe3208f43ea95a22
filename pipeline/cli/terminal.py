"""Keeps the frameworks' noise off the terminal, and shows a line for each stage instead."""

import os
from pathlib import Path
from typing import TextIO

from headrace_common.locations import with_urls
from pipeline.project.display import Display
from pipeline.project.process import Log


class Terminal(Display):
    """The user's terminal. Once it exists, all else that the process prints goes to the log."""

    def __init__(self) -> None:
        self._out = _duplicate(1)
        super().__init__(_duplicate(2))
        self.log, self._shows_log = Log(), False

    def log_to(self, path: Path) -> None:
        self.log.move_to(path)

    def show_log(self) -> None:
        """Sends what is logged from now on to standard error, where a supervisor collects it."""
        self._shows_log = True
        for descriptor in (1, 2):
            os.dup2(self._stream.fileno(), descriptor)

    def say(self, text: str) -> None:
        if not self._shows_log:
            self.log.write(with_urls(text))
        super().say(text)

    def result(self, text: str) -> None:
        self.clear()
        print(with_urls(text), file=self._out)


def _duplicate(descriptor: int) -> TextIO:
    return os.fdopen(os.dup(descriptor), "w", buffering=1, encoding="utf-8", errors="replace")
