"""How running work reports to whoever watches it. With no watcher, reports go to the log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Watcher:
    """Receives reports of progress. This base class writes them to the log."""

    def stage_started(self, name: str) -> None:
        logging.info("%s started", name)

    def advanced(self, done: int, total: int | None, detail: str) -> None:
        logging.info("%s of %s: %s", done, total, detail)

    def noted(self, text: str) -> None:
        """Reports a note, which is shown with the line of the running stage."""
        logging.warning("%s", text)

    def told(self, text: str) -> None:
        """Reports something that is shown at once."""
        logging.info("%s", text)

    def log_to(self, path: Path) -> None:
        """Says where the log of the work belongs, for a watcher that keeps one."""

    def stage_ended(self, name: str, status: str, seconds: float, summary: str) -> None:
        logging.info("%s %s in %.1f s: %s", name, status, seconds, summary)


_watchers = [Watcher()]


def watcher() -> Watcher:
    return _watchers[-1]


@contextmanager
def watched_by(new_watcher: Watcher) -> Iterator[None]:
    _watchers.append(new_watcher)
    try:
        yield
    finally:
        _watchers.pop()
