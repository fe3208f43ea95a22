"""`headrace compile`, and the `stage` command that a compiled DAG calls."""

import json
import re
from typing import TYPE_CHECKING

import click

from pipeline.cli.arguments import CheckedPath
from pipeline.cli.command import REJECTED, safe_output, with_config, with_terminal
from pipeline.cli.terminal import Terminal
from trainer_module import atomic
from trainer_module.errors import ConfigError
from trainer_module.locations import resolved

if TYPE_CHECKING:
    from pipeline.config.loader import Loaded


@click.command("compile")
@click.option("--to", "target", required=True, type=click.Choice(["airflow", "vertex"]))
@click.option("-o", "--output", "destination", required=True, type=CheckedPath())
@with_config
def compile_config(terminal: Terminal, loaded: "Loaded", target: str, destination: str) -> None:
    """Write an Airflow DAG or a Vertex pipeline spec. The data is not looked at."""
    from pipeline.config.placement import cluster_problems, vertex_problems
    from pipeline.storage.mirror import store

    config = loaded.require_valid()
    if problems := list(cluster_problems(config)):
        raise loaded.error(problems)
    output = safe_output(loaded, resolved(destination))
    terminal.stage_started("Compiling")
    if target == "airflow":
        from pipeline.runners.airflow import airflow_dag

        text = airflow_dag(config)
    else:
        from pipeline.vertex.spec import pipeline_job

        job = pipeline_job(config)
        text = json.dumps(
            job["pipelineSpec"] if output.suffix in (".yaml", ".yml") else job, indent=1
        )
        if problems := list(vertex_problems(config)):
            terminal.announce(f"It will not run on Vertex as it is:\n{loaded.error(problems)}")
    try:
        atomic.write_text(output, text)
    except OSError as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror}.") from None
    store(output)
    terminal.result(f"Wrote {output}.")


@click.command(hidden=True)
@click.argument("name")
@click.option("--run", "given_id", required=True)
@click.option("--config-json", required=True)
@with_terminal
def stage(terminal: Terminal, name: str, given_id: str, config_json: str) -> int:
    """Run one stage of a run."""
    from pipeline import checks
    from pipeline.config.loader import load_json
    from pipeline.root import Root
    from pipeline.runners.session import run_one_stage

    loaded = load_json(config_json)
    config = checks.check(loaded).config if name == "LiveModel" else loaded.require_valid()
    # Two DAGs on one schedule have the same run ids, and may share a database.
    root, run = Root.of(config), re.sub(r"[^\w.-]", "-", f"{config.name}-{given_id}")
    with root.locked(wait_seconds=3600):
        terminal.log_to(root.logs / f"{run}.log")
        return REJECTED if run_one_stage(config, run, name) == "rejected" else 0
