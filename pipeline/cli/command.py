"""What every command shares: its terminal, its config and how it ends."""

import contextlib
import functools
import gc
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pipeline.cli import failures
from pipeline.cli.arguments import CheckedPath
from pipeline.cli.terminal import Terminal
from trainer_module.errors import Interrupted, SettingError, SettingErrors
from trainer_module.progress import watched_by

if TYPE_CHECKING:
    from pipeline.config.loader import Loaded

REJECTED = 4

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY.PATH=VALUE", help="Override a setting."
)


def with_terminal(command: Callable[..., int | None]) -> Callable[..., None]:
    """Passes a `Terminal` first, and makes the exit code of what the command returns or raises."""

    @functools.wraps(command)
    def wrapped(**arguments: Any) -> None:
        # Importing and tracing make millions of objects, which Python would scan again and again.
        gc.set_threshold(200_000, 20, 100)
        with Terminal() as terminal, watched_by(terminal):
            failures.exit_on_signals(terminal)
            try:
                code = command(terminal, **arguments) or 0
            except BrokenPipeError:  # The reader, such as `head`, has seen enough.
                os._exit(0)
            except (Exception, Interrupted) as error:
                code = failures.report(error, terminal)
            terminal.clear()
            # Unloading TensorFlow takes seconds, and writes to the terminal.
            os._exit(code)

    return wrapped


def with_config(command: Callable[..., int | None]) -> Callable[..., None]:
    """Adds CONFIG and --set, and passes the `Terminal` and the `Loaded` config first."""

    @click.argument("config", type=CheckedPath(path_type=Path))
    @set_option
    @with_terminal
    @functools.wraps(command)
    def wrapped(
        terminal: Terminal, config: Path, overrides: Sequence[str], **rest: Any
    ) -> int | None:
        from pipeline.config.loader import load

        loaded = load(config, overrides)
        with _locating_problems(loaded):
            return command(terminal, loaded, **rest)

    return wrapped


class _NoPandas:
    def find_spec(self, name: str, *_arguments: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def do_without_pandas() -> None:
    """pyarrow imports pandas if it can, which would slow a quick command by half a second."""
    sys.meta_path.insert(0, _NoPandas())


def quoted(loaded: "Loaded") -> str:
    """The config's path, for a command that the user may copy."""
    return shlex.quote(loaded.document.name)


def safe_output(loaded: "Loaded", output: Path, is_folder: bool = False) -> Path:
    """Returns the output, if writing it harms nothing that the config reads or keeps."""
    from pipeline.outputs import require_safe

    require_safe(output, loaded.config, Path(loaded.document.name), is_folder)
    return output


@contextlib.contextmanager
def _locating_problems(loaded: "Loaded") -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise loaded.error([error]) from None
    except SettingErrors as error:
        raise loaded.error(error.problems) from None
