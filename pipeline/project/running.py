"""The commands that run stages: `run`, `submit`, `train` and `schema`."""

import os
import time
from dataclasses import replace
from pathlib import Path

from headrace_common import atomic
from headrace_common.errors import ConfigError
from headrace_common.progress import watcher
from pipeline.components import checks
from pipeline.components.runners.results import RunResult
from pipeline.components.runners.session import run_pipeline
from pipeline.components.runners.unchanged import Shortcut
from pipeline.data.validation.schemas import SCHEMA_FILE
from pipeline.project.checking import require_fit_for_vertex
from pipeline.project.notifications.failures import failing_in
from pipeline.project.notifications.notifier import announcing
from pipeline.registry import versions
from pipeline.registry.own_folders import stage_folder
from pipeline.registry.trainings.cluster import is_follower, work_for_chief
from pipeline.registry.trainings.jobs import job_for
from pipeline.registry.trainings.origins import find_origin
from pipeline.registry.versions import Registry
from pipeline.serving.output_paths import safe_output
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.config.submission import SeenOrNot
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.root import Root, new_run_id
from pipeline.workspace.records.stages import RunOptions
from pipeline.workspace.storage.mirror import fetch
from trainer_module.training.job import Overfit

_MOST_OVERRUN = 1.15


def run(loaded: LoadedConfig, on: str, resume: bool, accept_data: bool) -> RunResult | None:
    """Runs the whole pipeline. In a training cluster, all workers but the chief return None."""
    with announcing(loaded, "run") as notifier:
        if on == "local":
            result = _run_stages(loaded, RunOptions(resume=resume, accept_data=accept_data))
        else:
            require_fit_for_vertex(loaded)
            from pipeline.components.runners.vertex_job import run_on_vertex

            result = run_on_vertex(loaded.require_valid(), resume=resume, accept_data=accept_data)
        notifier.ran(result)
    return result


def submit(
    loaded: LoadedConfig, model: str, test_rows: SeenOrNot | None, accept_data: bool
) -> RunResult:
    """Runs the pipeline with a model that was trained elsewhere in place of a training."""
    settings = loaded.config.model_dump(mode="json", exclude_unset=True)
    settings["submitted"] = {"model": model, "test_rows": test_rows}
    config = Config.model_validate(settings, context={"folder": os.getcwd()})
    with announcing(loaded, "submit") as notifier:
        result = _run_stages(replace(loaded, config=config), RunOptions(accept_data=accept_data))
        notifier.ran(result)
    assert result, "Only a worker of a cluster has no result."
    return result


def train(loaded: LoadedConfig, resume: bool, accept_data: bool) -> RunResult | None:
    options = RunOptions(last_stage="Trainer", resume=resume, accept_data=accept_data)
    return _run_stages(loaded, options)


def overfit(loaded: LoadedConfig, batches: int, accept_data: bool) -> Overfit:
    loaded.require_valid().task.require_network("--overfit")
    if os.environ.get("TF_CONFIG"):
        raise ConfigError("--overfit runs on one machine. Unset $TF_CONFIG.")
    config, folders = loaded.config, outputs_through(loaded, "Transform", accept_data)
    examples, graph = folders["ExampleGen"] / "examples", folders["Transform"] / "transform_graph"
    registry = Registry.of(config)
    origin = find_origin(config.train.init_from, Root.of(config), registry, registry.live())

    from trainer_module.training.overfit import overfit

    watcher().stage_started("Overfitting")
    return overfit(job_for(config.task, config.train, examples, graph, origin), batches)


def schema(loaded: LoadedConfig, output: Path | None) -> str:
    """Returns the schema that new data is validated against, as text."""
    config = loaded.require_valid()
    if output and safe_output(loaded, output).exists():
        raise ConfigError(f"{output} exists already, and may hold your edits. Choose another name.")
    live = Registry.of(config).live()
    if config.validation.schema_file and Path(config.validation.schema_file).exists():
        source = Path(config.validation.schema_file)
    elif live and live.record:
        # The version's own copy has hashes in place of rare categories.
        made = stage_folder(Root.of(config), "SchemaGen", live.record.stages["SchemaGen"])
        source = made / "schema" / SCHEMA_FILE
        source = source if fetch(source) or source.exists() else live.folder / versions.SCHEMA_FILE
    else:
        inferring = config.validation.model_copy(update={"schema_file": None})
        folders = outputs_through(loaded.with_config(validation=inferring), "SchemaGen")
        source = folders["SchemaGen"] / "schema" / SCHEMA_FILE
    text = source.read_text(encoding="utf-8")
    if output:
        atomic.write_text(output, text)
    return text


def outputs_through(loaded: LoadedConfig, stage: str, accept_data: bool = False) -> dict[str, Path]:
    """Runs the pipeline as far as that stage. Returns the folder of each stage."""
    result = _run_stages(loaded, RunOptions(last_stage=stage, accept_data=accept_data))
    assert result, "Only a worker of a cluster has no result."
    stages = Store(Root.of(loaded.config)).stages(result.run)
    return {name: stage.folder for name, stage in stages.items() if stage.folder}


def _run_stages(loaded: LoadedConfig, options: RunOptions) -> RunResult | None:
    started, checked = time.time(), checks.check(loaded, options.accept_data)
    config, root, run_id = checked.config, Root.of(checked.config), new_run_id()
    if is_follower(config.train):
        watcher().log_to(root.logs / f"{run_id}-worker.log")
        watcher().stage_started("Worker")
        work_for_chief(config.train)
        return None
    with root.locked():
        watcher().log_to(root.logs / f"{run_id}.log")
        watcher().told(checked.heading)
        shortcut = Shortcut(checked, options)
        if result := shortcut.take(run_id):
            return result
        watcher().stage_started("Loading TFX")
        options = options.model_copy(update={"started": started} if config.train.minutes else {})
        with failing_in(run_id):
            result = run_pipeline(config, run_id, checked.planned(options))
        shortcut.leave_mark(result)
        _note_overrun(config.train.minutes, time.time() - started)
        return result


def _note_overrun(minutes: float | None, seconds: float) -> None:
    if minutes and seconds > _MOST_OVERRUN * 60 * minutes:
        watcher().told(
            f"The run took {seconds:,.0f} s, although train.minutes allows {60 * minutes:g} s. "
            "Only the training can be cut short, and the other stages needed more time."
        )
