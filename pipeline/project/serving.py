"""`serve`: serves the live model through TF Serving's REST and gRPC APIs."""

from collections.abc import Iterator
from contextlib import suppress

from headrace_common.progress import watcher
from pipeline.project.predicting import require_live, require_settings_of
from pipeline.registry.standalone import StandaloneVersion
from pipeline.serving.server.options import ServerOptions
from pipeline.serving.server.starting import Sockets, run_server
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.records.root import Root, new_run_id


def serve(loaded: LoadedConfig | StandaloneVersion, options: ServerOptions) -> Iterator[str]:
    """Yields the model's URL once it can be called, and then serves until a signal comes."""
    served: Config | StandaloneVersion
    if isinstance(loaded, StandaloneVersion):
        served, sockets = loaded, Sockets.bound(options)
    else:
        served = loaded.require_valid()
        require_settings_of(require_live(loaded), loaded)
        sockets = Sockets.bound(options)
        with suppress(OSError):  # The root may be read-only for a server.
            watcher().log_to(Root.of(served).logs / "serving" / f"{new_run_id()}.log")
    watcher().stage_started("Loading")
    yield from run_server(served, options, sockets)
