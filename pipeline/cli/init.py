"""`headrace init`."""

import json
import shlex
from pathlib import Path

import click

from pipeline.cli.arguments import CheckedPath, PathOrQuery
from pipeline.cli.command import do_without_pandas, set_option, with_terminal
from pipeline.cli.terminal import Terminal
from pipeline.project import starter


@click.command()
@click.argument("data", type=PathOrQuery(), required=False)
@click.option("--database", metavar="URL", help="The database to query, if DATA is SQL.")
@click.option(
    "--label",
    "labels",
    metavar="COL",
    multiple=True,
    help="The column to predict. Repeat it for several labels.",
)
@click.option(
    "--ignore",
    metavar="COL",
    multiple=True,
    help="A column that the model must not see. May be repeated.",
)
@click.option(
    "--task",
    metavar="TYPE",
    help="What to learn, such as tabular or detection. The default follows from DATA.",
)
@click.option(
    "-o",
    "--output",
    type=CheckedPath(path_type=Path),
    help="The config file to write. By default it is named after DATA.",
)
@click.option(
    "--example",
    type=click.Choice(["taxi"]),
    help="Instead of reading DATA, write an example and its data into this folder.",
)
@click.option(
    "--from-tfx",
    metavar="FOLDER",
    type=CheckedPath(path_type=Path),
    help="Write the config of an existing TFX project, from its folder or its pipeline's file. "
    "The code is read, and not run.",
)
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
    from_tfx: Path | None,
    overrides: tuple[str, ...],
) -> None:
    """Look at your data, and write a config for it.

    DATA is a file, a folder, a glob, a SQL query or a .sql file. An existing config is never
    overwritten.

    Example: headrace init customers.csv --label churn
    """
    do_without_pandas()
    overrides += (f"data.database={json.dumps(database)}",) if database else ()
    written = starter.init(data, labels, ignore, task, output, example, overrides, from_tfx)
    terminal.result(f"Wrote {written}. Next: headrace run {shlex.quote(str(written))}")
