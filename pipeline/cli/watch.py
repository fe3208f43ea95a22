"""`headrace watch`."""

import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from headrace_common.errors import Interrupted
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

    def show(loaded: LoadedConfig, found: Monitoring | RunResult) -> None:
        with suppress(OSError):
            if isinstance(found, Monitoring):
                terminal.result(as_text(found))
            else:
                announce(found, terminal, loaded, as_json=False)

    terminal.show_log()
    if settle is None:
        settle = max(min(every, _USUAL_SETTLING), _SHORTEST_SETTLING)
    loop = Loop(config, overrides, every, settle, terminal, show)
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
