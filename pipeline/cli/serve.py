"""`headrace serve`."""

from typing import Any

import click

from pipeline.cli.arguments import CheckedPath, FiniteRange
from pipeline.cli.command import with_config_or_version
from pipeline.cli.terminal import Terminal
from pipeline.project import serving
from pipeline.registry.standalone import StandaloneVersion
from pipeline.serving.server.options import ServerOptions
from pipeline.workspace.config.loader import LoadedConfig


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=8501,
    show_default=True,
    help="The port of the REST API.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Beyond loopback, set $HEADRACE_TOKEN or give --open.",
)
@click.option(
    "--max-batch",
    type=click.IntRange(1),
    help="The most rows in one model call. 1 turns batching off.",
)
@click.option(
    "--max-body-mb",
    type=FiniteRange(0, 2**20, min_open=True),
    default=32,
    show_default=True,
    help="The size of the largest request that is accepted.",
)
@click.option(
    "--memory-mb",
    type=click.IntRange(16),
    default=1024,
    show_default=True,
    help="The memory that requests in progress may take in each worker.",
)
@click.option(
    "--grpc-port",
    type=click.IntRange(0, 65_535),
    help="Also serve gRPC on this port, usually 8500.",
)
@click.option(
    "--tls-cert",
    type=CheckedPath(exists=True, dir_okay=False),
    help="Serve over TLS with this PEM certificate chain.",
)
@click.option(
    "--tls-key",
    type=CheckedPath(exists=True, dir_okay=False),
    help="The PEM private key of --tls-cert.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    help="The number of server processes.",
)
@click.option("--open", is_flag=True, help="Serve beyond loopback without $HEADRACE_TOKEN.")
@click.option("--accept-data", is_flag=True, help="Answer even requests that look broken.")
@with_config_or_version
def serve(terminal: Terminal, loaded: LoadedConfig | StandaloneVersion, **options: Any) -> None:
    """Serve the live model over TF Serving's REST and gRPC APIs.

    The server runs until it is stopped, and switches to each new version by itself. If
    $HEADRACE_TOKEN is set, callers must send it as a bearer token.

    CONFIG may also be the folder of a version, which is then served without a config or root.
    """
    for _url in serving.serve(loaded, ServerOptions(**options)):
        terminal.clear()
        if isinstance(loaded, StandaloneVersion):  # It has no root to keep a log in.
            terminal.show_log()
