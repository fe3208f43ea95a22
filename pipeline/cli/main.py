"""The entry point of the `headrace` command."""

import importlib

import click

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
    "runs": "history:runs",
    "versions": "history:versions",
    "lineage": "history:lineage",
    "report": "report:report",
    "promote": "releases:promote",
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
        return getattr(importlib.import_module(f"pipeline.cli.{module}"), function)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="headrace")
def main() -> None:
    """Train, judge and serve a model from one YAML file, on TFX.

    Start with `headrace init DATA --label COLUMN`, which writes that file. The other commands take
    it as CONFIG. `headrace COMMAND --help` explains each one.
    """


if __name__ == "__main__":
    main()
