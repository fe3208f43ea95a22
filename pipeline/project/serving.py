"""`serve`: the live model behind TF Serving's REST API."""

from collections.abc import Iterator
from contextlib import suppress

from pipeline.config.loader import LoadedConfig
from pipeline.project.predicting import require_live
from pipeline.records.root import Root, new_run_id
from pipeline.registry.versions import Registry
from pipeline.serving.server import listen, run_server
from trainer_module.progress import watcher


def serve(
    loaded: LoadedConfig, host: str, port: int, max_batch: int | None, max_body_mb: float
) -> Iterator[str]:
    """Yields the model's URL once it can be called, and then serves until a signal comes."""
    config = loaded.require_valid()
    require_live(loaded)
    listener = listen(host, port)
    with suppress(OSError):  # A server may be given the root to read only.
        watcher().log_to(Root.of(config).logs / "serving" / f"{new_run_id()}.log")
    watcher().stage_started("Loading")
    max_body_bytes = round(max_body_mb * 2**20)
    yield from run_server(config.name, Registry.of(config), listener, max_batch, max_body_bytes)
