"""The entry point of the `headrace` command."""

import importlib
import sys

import click

from headrace_common.errors import HeadraceError
from headrace_common.extras import left_out_of_small_install

_COMMANDS = {
    "init": "init:init",
    "inspect": "inspect:inspect",
    "schema": "run:schema",
    "check": "check:check",
    "run": "run:run",
    "train": "run:train",
    "submit": "run:submit",
    "evaluate": "evaluate:evaluate",
    "predict": "predict:predict",
    "neighbours": "predict:neighbours",
    "errors": "predict:errors",
    "explain": "predict:explain",
    "backtest": "monitor:backtest",
    "serve": "serve:serve",
    "export": "export:export",
    "monitor": "monitor:monitor",
    "watch": "watch:watch",
    "runs": "history:runs",
    "versions": "history:versions",
    "lineage": "history:lineage",
    "report": "report:report",
    "promote": "releases:promote",
    "withdraw": "releases:withdraw",
    "rollback": "releases:rollback",
    "gc": "releases:gc",
    "compile": "deploy:compile_config",
    "stage": "deploy:stage",
}


class _Commands(click.Group):
    """Imports only the command that is asked for, so that a quick one starts quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        module, _, function = _COMMANDS[name].partition(":")
        try:
            return getattr(importlib.import_module(f"pipeline.cli.{module}"), function)
        except ModuleNotFoundError as error:
            if lacking := left_out_of_small_install(error):
                return _unavailable(name, lacking)
            raise


def _unavailable(name: str, error: HeadraceError) -> click.Command:
    """Returns a command that takes any arguments, and fails with the error."""

    def fail() -> None:
        click.echo(error, err=True)
        sys.exit(error.exit_code)

    takes_anything = {"ignore_unknown_options": True, "allow_extra_args": True}
    summary = "Needs the full install."
    return click.Command(name, takes_anything, fail, help=summary, add_help_option=False)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="headrace")
def main() -> None:
    """Train, judge and serve a model from one YAML file, on TFX.

    Start with `headrace init DATA --label COLUMN`, which writes that file. The other commands take
    it as CONFIG. `headrace COMMAND --help` explains each one.
    """


if __name__ == "__main__":
    main()
