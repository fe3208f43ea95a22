"""Builds the `Job` for `run_fn`, from the config or from a stored training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace_common.errors import ConfigError
from pipeline.registry import migrations
from pipeline.registry.trainings.origins import Origin
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE, Root
from pipeline.workspace.storage.mirror import fetch
from trainer_module.task_settings import NO_DECISION, TaskSettings, moved_code
from trainer_module.tasks.registry import loaded_settings
from trainer_module.train_settings import TrainSettings
from trainer_module.training.job import JOB_FILE, Job


def train_settings(task: TaskSettings, train: TrainSettings) -> TrainSettings:
    return train.with_defaults(loaded_settings(task).defaults_for_training())


def job_for(
    task: TaskSettings,
    train: TrainSettings,
    examples: Path,
    transform_graph: Path,
    origin: Origin | None,
) -> Job:
    return Job(
        examples=examples,
        transform_graph=transform_graph,
        task=task.model_dump(mode="json"),
        train=train_settings(task, train).model_dump(mode="json"),
        time=Layout.read(examples / LAYOUT_FILE).split.time,
        initial_weights=origin.checkpoint if origin else None,
    )


def with_code_of(task: TaskSettings, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a task's stored settings, with the user's files at the paths that `task` gives.

    Only the config may name code to run, because others may be able to write to the root.
    """
    ours = {reference.rpartition("/")[2]: reference for reference in task.user_code()}

    def from_config(reference: str) -> str:
        if (name := reference.rpartition("/")[2]) not in ours:
            raise ConfigError(f"That model was made with {name}, which the config does not name.")
        return ours[name]

    settings = {"type": stored} if isinstance(stored, str) else dict(stored)
    return settings | moved_code(settings, from_config)


def job_of(training: Path, task: TaskSettings) -> Job:
    """Reads a training's job. If the root has moved, the job's inputs follow it."""
    job, artifacts = Job.read(training / JOB_FILE), Root(training.parents[1]).artifacts
    inputs = {"examples": job.examples, "transform_graph": job.transform_graph}
    here = {name: artifacts.joinpath(*path.parts[-3:]) for name, path in inputs.items()}
    moved = {name: path for name, path in here.items() if path.exists()}
    # A model is trained without its threshold and costs, so they come from the config.
    decision = task.model_dump(mode="json", include=NO_DECISION.keys() & job.task.keys())
    stored = with_code_of(task, migrations.task_as_trained(job.task))
    return job.model_copy(update={**moved, "task": stored | decision})


def fetch_inputs(job: Job) -> None:
    for folder in filter(
        None, (job.examples, job.transform_graph, job.initial_weights, job.carry_on_from)
    ):
        fetch(folder)
