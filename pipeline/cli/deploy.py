"""`headrace compile`, and the `stage` command that a compiled DAG calls."""

import click

from pipeline.cli.arguments import CheckedPath
from pipeline.cli.command import REJECTED, with_config, with_terminal
from pipeline.cli.terminal import Terminal
from pipeline.project import compiling
from pipeline.workspace.config.loader import LoadedConfig, load_json
from pipeline.workspace.config.monitor import MONITOR_TASK


@click.command("compile")
@click.option(
    "--to",
    "target",
    required=True,
    type=click.Choice(["airflow", "vertex"]),
    help="The orchestrator.",
)
@click.option(
    "-o", "--output", "destination", required=True, type=CheckedPath(), help="The file to write."
)
@with_config
def compile_config(terminal: Terminal, loaded: LoadedConfig, target: str, destination: str) -> None:
    """Write an Airflow DAG or a Vertex pipeline spec.

    This does not read the data. Use `headrace check` for that.
    """
    terminal.result(f"Wrote {compiling.compile_config(loaded, target, destination)}.")


@click.command(hidden=True)
@click.argument("name")
@click.option("--run", "given_id", required=True)
@click.option("--config-json", required=True)
@with_terminal
def stage(terminal: Terminal, name: str, given_id: str, config_json: str) -> int:
    """Run one stage of the pipeline. A compiled DAG calls this."""
    if name == MONITOR_TASK:
        from pipeline.cli.monitor import ALERTED, as_text
        from pipeline.project.monitoring import monitor_on_schedule

        found = monitor_on_schedule(load_json(config_json))
        terminal.result(as_text(found) if found else "There is no model to monitor yet.")
        return ALERTED if found and found.alerts else 0
    return REJECTED if compiling.run_stage(config_json, given_id, name) == "rejected" else 0
