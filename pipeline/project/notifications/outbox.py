"""The record of what has been told, and of the messages that still wait for the webhook."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import filelock
from pydantic import ConfigDict

from headrace_common import damage
from headrace_common.base_models import Record
from headrace_common.errors import HeadraceError
from pipeline.project.notifications.messages import Message
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.access import make_private
from pipeline.workspace.storage.digests import value_digest

OUTBOX_FILE = "notifications.json"
_SECONDS_FOR_THE_LOCK = 15


class Outbox(Record):
    model_config = ConfigDict(frozen=False)

    since: datetime
    """When the webhook was first set. What happened before that is not told."""
    saved: datetime
    told: set[str] = set()
    """The causes of the messages that were sent, or that wait."""
    waiting: list[Message] = []


_unsaved: dict[Path, Outbox] = {}


class OutboxFile:
    """Keeps an outbox in `folder`, or else in the user's cache, or else in this process.

    A failure must be told only once even if it is the root that has failed. `subject` is what the
    outbox is for: a root, or a config that cannot be read.
    """

    def __init__(self, subject: Path, folder: Path | None) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        name = f"{value_digest(os.path.abspath(subject))}.json"
        self._spare = Path(os.environ.get("HEADRACE_CACHE") or cache, "headrace-outbox", name)
        self._paths = [folder / OUTBOX_FILE, self._spare] if folder else [self._spare]

    @property
    def has_spare(self) -> bool:
        return os.path.exists(self._spare) or self._spare in _unsaved

    @contextmanager
    def opened(self) -> Iterator[Outbox]:
        """Yields the newest copy of the outbox, and keeps other commands from it meanwhile."""
        with ExitStack() as stack:
            for path in self._paths:
                with suppress(OSError):
                    make_private(path.parent)
                    lock = filelock.FileLock(path.with_suffix(".lock"), _SECONDS_FOR_THE_LOCK)
                    stack.enter_context(lock)
                    break
            copies = filter(None, [*map(_read, self._paths), _unsaved.get(self._spare)])
            now = datetime.now(UTC)
            yield max(copies, key=lambda own: own.saved, default=Outbox(since=now, saved=now))

    def save(self, outbox: Outbox) -> None:
        outbox.saved = datetime.now(UTC)
        _unsaved[self._spare] = outbox
        for path in self._paths:
            with suppress(OSError, HeadraceError):
                make_private(path.parent)
                outbox.write(path)
                mirror.store(path, patience=0)
                del _unsaved[self._spare]
                if path != self._spare:
                    with suppress(OSError):
                        self._spare.unlink()
                return


def _read(path: Path) -> Outbox | None:
    with suppress(OSError, HeadraceError):  # The mirror's copy serves during an outage.
        mirror.fetch(path)
    with suppress(HeadraceError):
        return damage.read_record(Outbox, path)
    return None
