"""`announcing`, with which a command tells the webhook how it has ended."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Self

from headrace_common.errors import ConfigError, HeadraceError, counted
from headrace_common.progress import watcher
from pipeline.components.runners.results import RunResult
from pipeline.project.notifications import messages, webhook
from pipeline.project.notifications.failures import Failure
from pipeline.project.notifications.messages import Message
from pipeline.project.notifications.outbox import Outbox, OutboxFile
from pipeline.workspace.config.loader import LoadedConfig, load
from pipeline.workspace.config.monitor import Monitor
from pipeline.workspace.config.notify import Notify
from pipeline.workspace.records.monitoring import Monitoring
from pipeline.workspace.records.root import Root, RootBusyError

UNATTENDED = ("run", "submit", "monitor")
"""The commands that a scheduler may start, so that nobody sees an error in their config."""
_CONFIG_CHECK = "check of the config"
_MOST_WAITING = 100
_BAD_MESSAGE = (400, 413, 422)
_is_silenced = ContextVar("is_silenced", default=False)


class Notifier:
    """Collects a command's messages, and sends those that are news. It does nothing without a URL.

    `loaded` is None if the config `file` cannot be read.
    """

    def __init__(self, loaded: LoadedConfig | None, file: Path | None = None) -> None:
        config = loaded.config if loaded else None
        settings = (config and config.monitor) or Monitor()
        url = settings.webhook or os.environ.get(settings.webhook_variable)
        self._url = None if _is_silenced.get() else url
        self._loaded, self._path = loaded, (loaded.file if loaded else file) or Path("CONFIG")
        self._name = config.name if config else self._path.stem
        self._events = (config.notify if config else Notify()).events
        self._messages: list[Message] = []
        self._ended: list[str] = []
        if loaded and all(problem.key != "root" for problem in loaded.problems):
            root = Root.of(loaded.config)
            self._file = OutboxFile(root.path, root.monitoring)
        else:
            self._file = OutboxFile(self._path, None)

    def begin(self) -> None:
        """Starts a new outbox before the work, so that the work's outcome is later than it."""
        if self._url:
            with self._never_failing(), self._file.opened() as outbox:
                self._file.save(outbox)

    def ran(self, result: RunResult | None) -> None:
        self.succeeded("run")
        if result and result.verdict == "rejected":
            self._messages.append(messages.of_rejection(result, self._command))

    def monitored(self, found: Monitoring) -> None:
        self.succeeded("monitor")
        self.succeeded("alert")
        self._messages += [messages.of_alerts(found, self._command)] if found.alerts else []
        self._messages += messages.of_decision(found, self._command)

    def failed(self, step: str, failure: Failure, command: str) -> Self:
        self._messages.append(messages.of_failure(failure, step, self._command(command)))
        return self

    def succeeded(self, step: str) -> None:
        """Ends the troubles of a step, apart from those just reported. They are news again."""
        self._ended.append(f"{step}/")

    def config_was_read(self) -> None:
        """Ends the troubles that were told without a config, and sends what waits from then."""
        if self._file.has_spare:
            self.succeeded(_CONFIG_CHECK)
            self.send()

    def send(self) -> None:
        """Sends what waits, what was reported, and what has changed in the serving folder."""
        reported, ended = self._messages, tuple(self._ended)
        self._messages, self._ended = [], []
        if not self._url:
            return
        with self._never_failing(), self._file.opened() as outbox:
            told = set(outbox.told)
            outbox.told = {cause for cause in told if not cause.startswith(ended)}
            for message in [*reported, *self._changes(outbox)]:
                if not told.issuperset(message.causes):
                    outbox.waiting.append(message)
                outbox.told.update(message.causes)
            outbox.waiting = [m for m in outbox.waiting if m.event in self._events][-_MOST_WAITING:]
            self._file.save(outbox)
            self._deliver(outbox, self._url)

    def _changes(self, outbox: Outbox) -> list[Message]:
        if self._loaded and not self._loaded.problems:
            with suppress(OSError, HeadraceError):  # A later command finds them.
                return messages.of_serving_folder(self._loaded.config, self._command, outbox.since)
        return []

    def _deliver(self, outbox: Outbox, url: str) -> None:
        problem = None
        for message in list(outbox.waiting):
            if refusal := webhook.post(url, message.body(self._name)):
                problem = refusal
                if refusal not in _BAD_MESSAGE:
                    break
            else:
                outbox.waiting.remove(message)
                self._file.save(outbox)
        if problem:
            waiting = counted(len(outbox.waiting), "message")
            watcher().told(f"The webhook failed ({problem}), so {waiting} will be sent later.")

    def _command(self, name: str) -> str:
        return f"headrace {name} {shlex.quote(str(self._path))}"

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            watcher().told(f"The webhook could not be told: {type(error).__name__}.")


@contextmanager
def announcing(loaded: LoadedConfig, command: str) -> Iterator[Notifier]:
    """Tells the outcome of the block, even if it raises. Commands inside it leave that to it."""
    notifier = Notifier(loaded)
    notifier.begin()
    step = {"submit": "run", "promote": "promotion", "withdraw": "withdrawal"}.get(command, command)
    try:
        with silenced():
            yield notifier
    except Exception as error:
        is_slip = isinstance(error, RootBusyError if command in UNATTENDED else ConfigError)
        if not is_slip:
            then = "runs" if command == "submit" else command
            notifier.failed(step, Failure.of(error), then).send()
        raise
    if command not in UNATTENDED:
        notifier.succeeded(step)
    notifier.send()


@contextmanager
def silenced() -> Iterator[None]:
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def load_announcing(
    path: Path, overrides: Sequence[str], earlier: LoadedConfig | None = None
) -> LoadedConfig:
    """Loads a config, and tells the webhook if it cannot. An `earlier` one may name the webhook."""
    notifier = Notifier(earlier, path)
    try:
        loaded = load(path, overrides)
    except ConfigError as error:
        notifier.failed(_CONFIG_CHECK, Failure.of(error), "check").send()
        raise
    Notifier(None, path).config_was_read()
    notifier.succeeded(_CONFIG_CHECK)
    if earlier:
        notifier.send()
    return loaded
