"""`compile`, and the `stage` command that a compiled DAG calls."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

from headrace_common.errors import SettingError
from headrace_common.locations import resolved, url_of
from headrace_common.progress import watcher
from pipeline.components import checks
from pipeline.components.runners.results import RunResult
from pipeline.components.runners.session import run_one_stage
from pipeline.components.runners.vertex_spec import pipeline_job
from pipeline.project.notifications.failures import failing_in
from pipeline.project.notifications.notifier import announcing
from pipeline.serving.output_paths import safe_output, writing_output
from pipeline.workspace.config.loader import LoadedConfig, load_json
from pipeline.workspace.config.placement import cluster_problems, vertex_problems
from pipeline.workspace.metadata.opening import open_store
from pipeline.workspace.metadata.runs import Run
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import RunOptions

if TYPE_CHECKING:
    from tfx.orchestration.pipeline import Pipeline


def compile_config(loaded: LoadedConfig, target: str, destination: str) -> Path:
    config = loaded.require_valid()
    if problems := list(cluster_problems(config)):
        raise loaded.error(problems)
    output = safe_output(loaded, resolved(destination))
    watcher().stage_started("Compiling")
    if target == "airflow":
        from pipeline.components.runners.airflow import airflow_dag

        text = airflow_dag(config)
    else:
        job = pipeline_job(config)
        is_spec_alone = output.suffix in (".yaml", ".yml")
        text = json.dumps(job["pipelineSpec"] if is_spec_alone else job, indent=1)
        if problems := list(vertex_problems(config)):
            watcher().told(f"It will not run on Vertex as it is:\n{loaded.error(problems)}")
    with writing_output(output) as draft:
        draft.write_text(text, encoding="utf-8")
    return output


def run_stage(config_json: str, orchestrator_run: str, name: str) -> str:
    """Runs one stage for an orchestrator, and returns its verdict."""
    loaded = load_json(config_json)
    with announcing(loaded, "run") as notifier:
        config = checks.check(loaded).config if name == "LiveModel" else loaded.require_valid()
        # Two DAGs on one schedule have the same run ids, and may share a database.
        root, run = Root.of(config), re.sub(r"[^\w.-]", "-", f"{config.name}-{orchestrator_run}")
        with root.locked(wait_seconds=3600), failing_in(run), loaded.locating_problems():
            watcher().log_to(root.logs / f"{run}.log")
            verdict = run_one_stage(config, run, name)
            if name == "Pusher":
                notifier.ran(RunResult.of(Run(run, Store(root).stages(run)), root.report(run)))
    return verdict


def tfx_pipeline(loaded: LoadedConfig, resume: bool, accept_data: bool) -> "Pipeline":
    """Builds the pipeline for one of TFX's own runners on this machine."""
    config = (checked := checks.check(loaded, accept_data)).config
    root = Root.of(config)
    if url_of(root.path) and not root.database:
        problem = "TFX's runners cannot keep SQLite on an object store. Name a database."
        raise SettingError("metadata", problem)
    from pipeline.components.dag import build_pipeline

    with root.locked():  # This makes the folder, in which the runner opens ML Metadata.
        if root.database:
            open_store(root)  # And this creates the database.
        options = RunOptions(orchestrator="tfx", resume=resume, accept_data=accept_data)
        return build_pipeline(config, checked.planned(options))
