"""`headrace predict`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from pipeline.cli.command import quoted, with_config
from pipeline.cli.terminal import Terminal
from trainer_module.errors import ConfigError, counted

if TYPE_CHECKING:
    from pipeline.config.loader import Loaded


@click.command()
@with_config
@click.argument("source", metavar="INPUT")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="A .csv, .tsv, .jsonl or .parquet file. See the manual for boxes, masks and frames.",
)
def predict(terminal: Terminal, loaded: "Loaded", source: str, output: Path) -> None:
    """Write the live model's predictions for INPUT."""
    from pipeline.prediction.batch import predict_files
    from pipeline.registry.versions import Registry

    config = loaded.require_valid()
    live = Registry(config.serving_folder).live()
    if live is None:
        raise ConfigError(
            f"There is no model in {config.serving_folder} yet. Run: headrace run {quoted(loaded)}"
        )
    terminal.stage_started("Predicting")
    rows = predict_files(live, source, output, config.data.read_options)
    terminal.result(f"Wrote {counted(rows, 'prediction')} of version {live.number} to {output}.")
