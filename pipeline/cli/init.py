"""`headrace init`."""

import json
import shlex
from pathlib import Path

import click

from headrace_common.errors import ConfigError
from pipeline.cli.arguments import CheckedPath, PathOrQuery
from pipeline.cli.command import do_without_pandas, set_option, with_terminal
from pipeline.cli.terminal import Terminal
from pipeline.project import starter


@click.command()
@click.argument("data", type=PathOrQuery(), required=False)
@click.option("--database", metavar="URL", help="Where DATA runs, if it is a query.")
@click.option("--label", "labels", metavar="COL", multiple=True, help="The column to predict.")
@click.option(
    "--ignore", metavar="COL", multiple=True, help="A column that the model must not see."
)
@click.option("--task", metavar="TYPE", help="A built-in task. The default follows from DATA.")
@click.option("-o", "--output", type=CheckedPath(path_type=Path), help="The config to write.")
@click.option("--example", type=click.Choice(["taxi"]), help="Write an example and its data here.")
@set_option
@with_terminal
def init(
    terminal: Terminal,
    data: str | None,
    database: str | None,
    labels: tuple[str, ...],
    ignore: tuple[str, ...],
    task: str | None,
    output: Path | None,
    example: str | None,
    overrides: tuple[str, ...],
) -> None:
    """Look at DATA, which is files or a query, and write a short, commented config."""
    do_without_pandas()
    if len(set(labels)) > 1:
        raise ConfigError("--label: a model has one label. Name the others with --ignore.")
    label = labels[0] if labels else None
    overrides += (f"data.database={json.dumps(database)}",) if database else ()
    written = starter.init(data, label, ignore, task, output, example, overrides)
    terminal.result(f"Wrote {written}. Next: headrace run {shlex.quote(str(written))}")
