"""From the settings to what `run_fn` needs."""

from pathlib import Path

from pipeline.records.layout import Layout
from pipeline.records.root import LAYOUT_FILE, Root
from pipeline.storage.mirror import fetch
from pipeline.trainings.origins import Origin
from trainer_module.task_settings import TaskSettings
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


def job_of(training: Path) -> Job:
    """Its inputs are those in the root that holds the training now, which may have moved."""
    job, artifacts = Job.read(training / JOB_FILE), Root(training.parents[1]).artifacts
    inputs = {"examples": job.examples, "transform_graph": job.transform_graph}
    here = {name: artifacts.joinpath(*path.parts[-3:]) for name, path in inputs.items()}
    return job.model_copy(update={name: path for name, path in here.items() if path.exists()})


def fetch_inputs(job: Job) -> None:
    for folder in filter(
        None, (job.examples, job.transform_graph, job.initial_weights, job.carry_on_from)
    ):
        fetch(folder)
