"""Examples and a Transform graph that are made once, for tests that only train."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import pytest

from headrace_common.progress import watched_by
from pipeline.registry.trainings.jobs import job_for
from tests.support import Notes, Project, customers
from trainer_module.training.job import read_log
from trainer_module.training.loop import Loop
from trainer_module.training.setup import Setup
from trainer_module.training.starting import start

PROBE = {"type": f"{Path(__file__).with_name('probe_task.py')}:ProbeTask"}


@dataclass
class Trained:
    setup: Setup
    loop: Loop
    folder: Path
    notes: Notes

    @property
    def weights(self):
        return {name: weight.numpy() for name, weight in self.setup.network.weights.items()}

    def log(self, name):
        return [entry for entry in read_log(self.folder) if entry["set"] == name]


class Bench:
    def __init__(self, project):
        self.project = project
        project.run(through="Transform")
        self._inputs = (
            project.output("ExampleGen", "examples"),
            project.output("Transform", "transform_graph"),
        )
        self._numbers = itertools.count()

    def job(self, task=None, **train):
        config = self.project.check().config
        job = job_for(config.task, config.train, *self._inputs, None)
        return job.model_copy(
            update={"task": {**job.task, **(task or {})}, "train": {**job.train, **train}}
        )

    def train(
        self, task=None, folder=None, initial_weights=None, loop_options=None, until=None, **train
    ):
        given = {"initial_weights": initial_weights, "deadline": until}
        job = self.job(task, **train).model_copy(update=given)
        folder = folder or self.project.folder / f"training-{next(self._numbers)}"
        setup, notes = Setup(job), Notes()
        loop = Loop(setup, folder, **(loop_options or {}))
        with watched_by(notes):
            loop.run(start(job, folder, setup.network, loop))
        return Trained(setup, loop, folder, notes)


@pytest.fixture(scope="session")
def probe(tmp_path_factory):
    """Two sources that the label tells apart, and a named validation set."""
    data = {
        "sources": {"a": "a.csv", "b": "b.csv"},
        "validation_sets": {"extra": "extra.csv"},
        "label": "churn",
    }
    project = Project(tmp_path_factory.mktemp("probe"), data=data, task=PROBE)
    table = customers(900)
    project.write(table[table["churn"] == "yes"], "a.csv")
    project.write(table[table["churn"] == "no"], "b.csv")
    project.write(customers(200, seed=3), "extra.csv")
    return Bench(project)


@pytest.fixture(scope="session")
def tabular(tmp_path_factory):
    return Bench(Project(tmp_path_factory.mktemp("tabular"), customers()))
