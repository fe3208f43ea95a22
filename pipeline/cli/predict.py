"""`headrace predict` and `headrace serve`."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from pipeline.cli.command import quoted, with_config
from pipeline.cli.terminal import Terminal
from trainer_module.errors import ConfigError, counted
from trainer_module.locations import resolved

if TYPE_CHECKING:
    from pipeline.config.loader import Loaded
    from pipeline.registry.versions import Version


@click.command()
@with_config
@click.argument("source", metavar="INPUT")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUTPUT",
    help="A .csv, .tsv, .jsonl or .parquet file. See the manual for boxes, masks and frames.",
)
@click.option("--version", metavar="N", help="The default is the live one.")
def predict(
    terminal: Terminal, loaded: "Loaded", source: str, output: str, version: str | None
) -> None:
    """Write the live model's predictions for INPUT."""
    from pipeline.leases import in_use
    from pipeline.prediction.batch import predict_files
    from pipeline.registry.versions import Registry
    from pipeline.storage.mirror import store

    config = loaded.require_valid()
    live = require_live(loaded)
    chosen = Registry.of(config).named(version) if version else live
    terminal.stage_started("Predicting")
    with in_use(chosen.folder):
        rows = predict_files(chosen, source, resolved(output), config.data.read_options)
    store(resolved(output))
    terminal.result(f"Wrote {counted(rows, 'prediction')} of version {chosen.number} to {output}.")


@click.command()
@click.option("--port", type=click.IntRange(0, 65_535), default=8501, show_default=True)
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="0.0.0.0 opens it to the network."
)
@click.option(
    "--max-batch",
    type=click.IntRange(1),
    help="The most rows in one model call. 1 turns batching off.",
)
@click.option(
    "--max-body-mb", type=click.FloatRange(0, min_open=True), default=32, show_default=True
)
@with_config
def serve(
    terminal: Terminal,
    loaded: "Loaded",
    port: int,
    host: str,
    max_batch: int | None,
    max_body_mb: float,
) -> None:
    """Serve the live model with TF Serving's REST API, and follow pushes and rollbacks."""
    from pipeline.registry.versions import Registry
    from pipeline.root import Root, new_run_id
    from pipeline.serving.server import listen, run_server

    config = loaded.require_valid()
    require_live(loaded)
    listener = listen(host, port)
    with suppress(OSError):  # A server may be given the root to read only.
        terminal.log_to(Root.of(config).logs / "serving" / f"{new_run_id()}.log")
    terminal.stage_started("Loading")
    run_server(
        config.name,
        Registry.of(config),
        listener,
        max_batch,
        round(max_body_mb * 2**20),
        terminal.announce,
    )


def require_live(loaded: "Loaded") -> "Version":
    from pipeline.registry.versions import Registry

    registry = Registry.of(loaded.config)
    if live := registry.live():
        return live
    raise ConfigError(
        f"There is no model in {registry.folder} yet. Run: headrace run {quoted(loaded)}"
    )
