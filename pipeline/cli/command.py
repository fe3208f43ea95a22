"""What every command shares: its terminal, its config and how it ends."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from headrace_common.errors import Interrupted
from headrace_common.progress import watched_by
from pipeline.cli.arguments import CheckedPath
from pipeline.cli.terminal import Terminal
from pipeline.project import process
from pipeline.workspace.config.document import Document
from pipeline.workspace.config.loader import load

REJECTED = 4
_RESUMABLE_COMMANDS = ("run", "train")
_UNATTENDED_COMMANDS = ("run", "submit", "monitor")

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY.PATH=VALUE",
    help="Override a setting of the config, as in --set train.seed=2. May be repeated.",
)


def with_terminal(command: Callable[..., int | None]) -> Callable[..., None]:
    """Passes the command a `Terminal`, and turns its result or error into the exit code."""

    @functools.wraps(command)
    def wrapped(**arguments: Any) -> None:
        terminal = Terminal()
        resumes = click.get_current_context().info_name in _RESUMABLE_COMMANDS
        last_words = "Interrupted. The same command resumes." if resumes else "Stopped."
        process.take_over(on_signal=lambda: terminal.told(last_words))
        try:
            with watched_by(terminal):
                code = command(terminal, **arguments) or 0
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            process.leave(0)
        except Interrupted as interruption:
            terminal.told(last_words)
            code = interruption.exit_code
        except (Exception, SystemExit) as error:  # A user's task may call `sys.exit`.
            failure = process.explained(error, terminal.log)
            terminal.told(str(failure))
            code = failure.exit_code
        terminal.clear()
        process.leave(code)

    return wrapped


def with_config(
    command: Callable[..., int | None], takes_folder: bool = False
) -> Callable[..., None]:
    """Adds CONFIG and --set, and passes the `Terminal` and the `LoadedConfig` first."""

    @click.argument("config", type=CheckedPath(path_type=Path))
    @set_option
    @with_terminal
    @functools.wraps(command)
    def wrapped(
        terminal: Terminal, config: Path, overrides: Sequence[str], **rest: Any
    ) -> int | None:
        if takes_folder and os.path.isdir(config):
            from pipeline.project.standalone import open_version

            (given := Document("")).override(overrides)
            return command(terminal, open_version(config, given), **rest)
        if click.get_current_context().info_name in _UNATTENDED_COMMANDS:
            from pipeline.project.notifications.notifier import load_announcing

            loaded = load_announcing(config, overrides)
        else:
            loaded = load(config, overrides)
        with loaded.locating_problems():
            return command(terminal, loaded, **rest)

    return wrapped


def with_config_or_version(command: Callable[..., int | None]) -> Callable[..., None]:
    """Does what `with_config` does, but passes a `StandaloneVersion` if CONFIG is a folder."""
    return with_config(command, takes_folder=True)


class _NoPandas:
    def find_spec(self, name: str, *_arguments: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def do_without_pandas() -> None:
    """Stops pyarrow from importing pandas, which would slow a quick command by half a second."""
    sys.meta_path.insert(0, _NoPandas())
