"""`headrace serve`."""

from typing import Any

import click

from pipeline.cli.arguments import CheckedPath, FiniteRange
from pipeline.cli.command import with_config
from pipeline.cli.terminal import Terminal
from pipeline.project import serving
from pipeline.serving.server.options import ServerOptions
from pipeline.workspace.config.loader import LoadedConfig


@click.command()
@click.option("--port", type=click.IntRange(0, 65_535), default=8501, show_default=True)
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any other needs a token, or --open."
)
@click.option(
    "--max-batch",
    type=click.IntRange(1),
    help="The most rows in one model call. 1 turns batching off.",
)
@click.option(
    "--max-body-mb", type=FiniteRange(0, 2**20, min_open=True), default=32, show_default=True
)
@click.option(
    "--memory-mb",
    type=click.IntRange(16),
    default=1024,
    show_default=True,
    help="For requests in progress, in each worker.",
)
@click.option(
    "--grpc-port", type=click.IntRange(0, 65_535), help="Also serve gRPC, usually on 8500."
)
@click.option("--tls-cert", type=CheckedPath(exists=True, dir_okay=False), help="A PEM chain.")
@click.option("--tls-key", type=CheckedPath(exists=True, dir_okay=False), help="Its PEM key.")
@click.option("--workers", type=click.IntRange(1, 256), default=1, show_default=True)
@click.option("--open", is_flag=True, help="Serve beyond loopback without $HEADRACE_TOKEN.")
@click.option("--accept-data", is_flag=True, help="Answer even requests that look broken.")
@with_config
def serve(terminal: Terminal, loaded: LoadedConfig, **options: Any) -> None:
    """Serve the live model as TF Serving does, and follow pushes and rollbacks."""
    for _url in serving.serve(loaded, ServerOptions(**options)):
        terminal.clear()
