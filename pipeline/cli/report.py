"""`headrace report`."""

import click

from pipeline.cli.arguments import CheckedPath
from pipeline.cli.command import with_config
from pipeline.cli.terminal import Terminal
from pipeline.project import reporting
from pipeline.workspace.config.loader import LoadedConfig


@click.command()
@click.option(
    "--run", "run_id", metavar="ID", help="The run to report on. The default is the latest."
)
@click.option("--version", metavar="N", help="Report on the run that made this version.")
@click.option("--rebuild", is_flag=True, help="Write the report again even if it exists.")
@click.option(
    "-o",
    "--output",
    "destination",
    type=CheckedPath(),
    help="Copy the report to this file or folder.",
)
@with_config
def report(
    terminal: Terminal,
    loaded: LoadedConfig,
    run_id: str | None,
    version: str | None,
    rebuild: bool,
    destination: str | None,
) -> None:
    """Print the path of a run's HTML report.

    The report is written first if it is missing.
    """
    terminal.result(str(reporting.report(loaded, run_id, version, rebuild, destination)))
