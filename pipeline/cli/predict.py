"""`headrace predict` and `headrace serve`."""

from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import click

from pipeline.cli.arguments import CheckedPath, FiniteRange
from pipeline.cli.command import quoted, safe_output, with_config
from pipeline.cli.terminal import Terminal
from trainer_module.errors import ConfigError, counted
from trainer_module.locations import resolved

if TYPE_CHECKING:
    from pipeline.config.loader import Loaded
    from pipeline.registry.candidates import Candidate
    from pipeline.registry.versions import Version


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
def predict(
    terminal: Terminal,
    loaded: "Loaded",
    source: str,
    output: str,
    version: str | None,
    run: str | None,
    **options: bool,
) -> None:
    """Write the live model's predictions for INPUT."""
    from pipeline.leases import in_use
    from pipeline.prediction.batch import predict_files
    from pipeline.prediction.model import Model
    from pipeline.storage.mirror import store

    config = loaded.require_valid()
    chosen = _chosen(loaded, version, run)
    model = Model.of(chosen)
    path = safe_output(loaded, resolved(output), model.writes_a_folder)
    terminal.stage_started("Predicting")
    with ExitStack() as leases:
        for folder in model.sources:
            leases.enter_context(in_use(folder))
        rows = predict_files(chosen, source, path, config.data.read_options, **options)
    store(path)
    terminal.result(f"Wrote {counted(rows, 'prediction')} of {model} to {output}.")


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
    "--max-body-mb", type=FiniteRange(0, 2**20, min_open=True), default=32, show_default=True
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


def _chosen(loaded: "Loaded", version: str | None, run: str | None) -> "Version | Candidate":
    """Only the one that is asked for is looked up: the live version may be lost or damaged."""
    from pipeline.digests import DigestMemo
    from pipeline.lineage.runs import all_runs, run_named
    from pipeline.registry.candidates import candidate_of
    from pipeline.registry.versions import Registry
    from pipeline.root import Root

    if run is None:
        return Registry.of(loaded.config).named(version) if version else require_live(loaded)
    if version:
        raise ConfigError("Give only one of --version and --run.")
    root = Root.of(loaded.config)
    return candidate_of(run_named(all_runs(root), run), DigestMemo(root.digest_memo))


def require_live(loaded: "Loaded") -> "Version":
    from pipeline.registry.versions import Registry

    registry = Registry.of(loaded.config)
    if live := registry.live():
        return live
    raise ConfigError(
        f"There is no model in {registry.folder} yet. Run: headrace run {quoted(loaded)}"
    )
