"""`headrace predict`."""

from typing import Any

import click

from pipeline.cli.arguments import CheckedPath
from pipeline.cli.command import with_config
from pipeline.cli.terminal import Terminal
from pipeline.config.loader import LoadedConfig
from pipeline.project import predicting
from trainer_module.errors import counted


@click.command()
@with_config
@click.argument("source", type=CheckedPath(), metavar="INPUT")
@click.option(
    "-o",
    "--output",
    required=True,
    type=CheckedPath(),
    metavar="OUTPUT",
    help="A .csv, .tsv, .jsonl or .parquet file. See the manual for boxes, masks and frames.",
)
@click.option("--version", metavar="N", help="The default is the live one.")
@click.option("--run", metavar="ID", help="Use this run's candidate, even if it was rejected.")
@click.option("--strict", is_flag=True, help="Refuse input that is unlike the training data.")
@click.option("--with-version", is_flag=True, help="Add model_version to every prediction.")
def predict(terminal: Terminal, loaded: LoadedConfig, **options: Any) -> None:
    """Write the live model's predictions for INPUT."""
    made = predicting.predict(loaded, **options)
    terminal.result(f"Wrote {counted(made.rows, 'prediction')} of {made.model} to {made.output}.")
