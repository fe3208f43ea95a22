"""`headrace watch`."""

import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from headrace_common.errors import Interrupted, counted
from pipeline.cli.arguments import CheckedPath, DurationInSeconds
from pipeline.cli.command import set_option, with_terminal
from pipeline.cli.monitor import as_text
from pipeline.cli.run import announce
from pipeline.cli.terminal import Terminal
from pipeline.components.runners.results import RunResult
from pipeline.project.watching.loop import Loop
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.records.monitoring import Monitoring

_SHORTEST_SETTLING, _USUAL_SETTLING = 2, 30


class Printer:
    """Prints each result, but the monitor's report only when it has changed."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal, self._findings = terminal, ""

    def show(self, loaded: LoadedConfig, found: Monitoring | RunResult) -> None:
        with suppress(OSError):
            if isinstance(found, RunResult):
                announce(found, self._terminal, loaded, as_json=False, is_watched=True)
                return
            # The count of late labels falls back to 0 in the next round, which is no news.
            labels = found.labels.model_copy(update={"late": 0})
            findings = as_text(found.model_copy(update={"labels": labels}))
            if findings == self._findings:
                alerts = counted(len(found.alerts), "alert") if found.alerts else "no alert"
                self._terminal.result(f"The monitor's findings are unchanged, with {alerts}.")
            else:
                self._terminal.result(as_text(found))
            self._findings = findings


@click.command()
@click.argument("config", type=CheckedPath(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--every",
    type=DurationInSeconds(),
    default="1h",
    show_default=True,
    help="The time from the start of one round to the next.",
)
@click.option(
    "--settle",
    type=DurationInSeconds(allows_zero=True),
    help="How long the data's files must have been unchanged before a run. The default is 30s, or "
    "less if --every is shorter.",
)
@click.option("--once", is_flag=True, help="End after one round, as a cron job would.")
@set_option
@with_terminal
def watch(
    terminal: Terminal,
    config: Path,
    every: float,
    settle: float | None,
    once: bool,
    overrides: Sequence[str],
) -> int:
    """Monitor and retrain, until stopped.

    Each round monitors the live model and ends a trial that is decided. It then runs the pipeline
    if the data, the config or the code has changed. No failure ends the loop.
    """
    terminal.show_log()
    if settle is None:
        settle = max(min(every, _USUAL_SETTLING), _SHORTEST_SETTLING)
    loop = Loop(config, overrides, every, settle, terminal, Printer(terminal).show)
    try:
        # The exception lets a step that is under way save its training before this process ends.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _interrupt)
        if once:
            return loop.round()
        loop.forever()
    except Interrupted:
        terminal.told("Stopped. The same command goes on.")
    return 0


def _interrupt(number: int, _frame: object) -> NoReturn:
    raise Interrupted(number)
