"""Writes the pipeline as a DAG for Airflow 3. Airflow's environment does not need Headrace."""

import sys
from datetime import timedelta
from pathlib import Path
from pprint import pformat
from string import Template

from headrace_common.durations import is_duration, length_of, months_in
from pipeline.components.dag import build_pipeline
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.monitor import MONITOR_TASK
from pipeline.workspace.records.stages import RunOptions


def airflow_dag(config: Config) -> str:
    """Returns the DAG's Python source."""
    components = build_pipeline(config, RunOptions(orchestrator="airflow")).components
    settings = config.airflow
    upstream = {c.id: sorted(node.id for node in c.upstream_nodes) for c in components}
    values = {
        "name": config.name,
        # With -I, Python ignores Airflow's PYTHONPATH and the packages on it.
        "command": list(settings.command or (sys.executable, "-I", "-m", "pipeline.cli.main")),
        "config": config.to_json(),
        "schedule": _schedule(settings.schedule),
        "retries": settings.retries,
        "retry_seconds": 60 * settings.retry_minutes,
        "upstream": upstream,
    }
    if config.monitor:
        # The monitor checks the version served so far, so it runs first. An alert stops no task.
        values["upstream"] = {**upstream, MONITOR_TASK: [], "LiveModel": [MONITOR_TASK]}
    template = Template(
        Path(__file__).with_name("airflow_dag.template").read_text(encoding="utf-8")
    )
    return template.substitute(
        {name: pformat(v, width=96, sort_dicts=False) for name, v in values.items()}
    )


def _schedule(given: str | None) -> str | timedelta | None:
    """Returns a schedule as Airflow takes it. Months start on the first, so they do not drift."""
    if not (given and is_duration(given)):
        return given
    if months := months_in(given):
        return f"0 0 1 {','.join(map(str, range(1, 13, months))) if months > 1 else '*'} *"
    return timedelta(milliseconds=length_of(given))
