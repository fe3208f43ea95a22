"""`headrace predict`, `neighbours`, `errors` and `explain`."""

from typing import Any

import click

from headrace_common.errors import counted
from pipeline.cli.arguments import CheckedPath, FiniteRange, PathOrQuery
from pipeline.cli.command import json_option, with_config, with_config_or_version
from pipeline.cli.tables import as_table
from pipeline.cli.terminal import Terminal
from pipeline.project import mistakes, predicting, searching
from pipeline.project.results import Predictions
from pipeline.registry.standalone import StandaloneVersion
from pipeline.workspace.config.loader import LoadedConfig


@click.command()
@with_config_or_version
@click.argument("source", type=PathOrQuery(), metavar="INPUT")
@click.option(
    "-o",
    "--output",
    required=True,
    type=CheckedPath(),
    metavar="OUTPUT",
    help="A .csv, .tsv, .jsonl or .parquet file. See the manual for boxes, masks and frames.",
)
@click.option("--version", metavar="N", help="Use this version instead of the live one.")
@click.option("--run", metavar="ID", help="Use this run's model, even if it was rejected.")
@click.option("--strict", is_flag=True, help="Refuse input that is unlike the training data.")
@click.option("--accept-data", is_flag=True, help="Predict even for input that looks broken.")
@click.option("--with-version", is_flag=True, help="Add the column model_version.")
@click.option(
    "--explain", is_flag=True, help="Add each row's main reasons, or an image's heat map."
)
@click.option(
    "--draw",
    type=CheckedPath(),
    metavar="FOLDER",
    help="Draw the boxes, masks or heat maps on copies of the images, in this new folder.",
)
@click.option(
    "--min-score",
    type=FiniteRange(0, 1),
    help="The least score of a box. The default is the detector's threshold, and 0 keeps all.",
)
def predict(terminal: Terminal, loaded: LoadedConfig | StandaloneVersion, **options: Any) -> None:
    """Write the live model's predictions for new data.

    INPUT is a file, a folder, a glob, a SQL query or a .sql file. For a table, OUTPUT gets the
    input's columns and the predictions. The exit code is 3 if the input looks broken.

    CONFIG may also be the folder of a version, which then needs no config or root.
    """
    terminal.result(as_text(predicting.predict(loaded, **options)))


def as_text(made: Predictions) -> str:
    wrote = f"Wrote {counted(made.rows, 'prediction')}"
    if not made.canary:
        return f"{wrote} of {made.model} to {made.output}."
    return (
        f"{wrote} to {made.output}. The candidate of the run {made.canary} answered "
        f"{counted(made.canary_rows, 'row')}, and {made.model} answered the others."
    )


@click.command()
@with_config
@click.argument("source", type=CheckedPath(), metavar="INPUT")
@click.option(
    "-o",
    "--output",
    required=True,
    type=CheckedPath(),
    help="A .csv, .tsv, .jsonl or .parquet file.",
)
@click.option(
    "--among",
    type=CheckedPath(),
    metavar="FOLDER",
    help="The images to search. The default is the model's training images.",
)
@click.option(
    "-k",
    "--count",
    type=click.IntRange(1, searching.MOST_NEIGHBOURS),
    default=5,
    show_default=True,
    help="How many neighbours each image gets.",
)
@click.option("--version", metavar="N", help="Use this version instead of the live one.")
@click.option("--run", metavar="ID", help="Use this run's model, even if it was rejected.")
def neighbours(terminal: Terminal, loaded: LoadedConfig, **options: Any) -> None:
    """Find the most similar images, with an embedding model.

    INPUT is an image, a folder or a glob. The output has a row for each image and each of its
    neighbours, with their similarity.
    """
    made = searching.neighbours(loaded, **options)
    terminal.result(f"Wrote {counted(made.rows, 'neighbour')} by {made.model} to {made.output}.")


@click.command()
@with_config
@click.option(
    "-o",
    "--output",
    required=True,
    type=CheckedPath(),
    help="A .csv, .tsv, .jsonl or .parquet file.",
)
@click.option(
    "--run",
    metavar="ID",
    help="The run whose model is scored. The default is the latest that the gate judged.",
)
@click.option(
    "--split", "splits", multiple=True, help="A split to write. The default is eval and test."
)
def errors(terminal: Terminal, loaded: LoadedConfig, **options: Any) -> None:
    """Write the held-out rows that the model got most wrong.

    All rows of the chosen splits are written with their label, prediction and loss, highest loss
    first.
    """
    made = mistakes.errors(loaded, **options)
    terminal.result(f"Wrote {counted(made.rows, 'row')}, worst first, to {made.output}.")


@click.command()
@json_option
@click.option("--version", metavar="N", help="Explain this version instead of the live one.")
@with_config
def explain(terminal: Terminal, loaded: LoadedConfig, as_json: bool, version: str | None) -> None:
    """Rank the columns by how much the model depends on them."""
    from pipeline.project import explaining  # It needs TFX, which `predict` does without.

    found = explaining.explain(loaded, version)
    heading = f"What version {found.version} loses in {found.metric}, on {found.rows:,} test rows:"
    lines = as_table(["", own.column, f"{own.importance:.4f}"] for own in found.columns)
    terminal.result(found.model_dump_json() if as_json else f"{heading}\n{lines}")
