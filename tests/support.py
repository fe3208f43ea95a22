"""Small tables and projects that the tests share.

This module imports no TensorFlow, so that tests of rules start quickly.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from headrace_common.progress import Watcher, watched_by
from pipeline.components.checks import check
from pipeline.components.runners.session import run_pipeline
from pipeline.registry.trainings.jobs import job_for
from pipeline.registry.versions import Registry
from pipeline.serving.batch.files import predict_files
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.config.loader import load
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.root import Root, new_run_id
from pipeline.workspace.records.stages import RunOptions
from pipeline.workspace.records.verdict import Verdict
from tests.processes import forked
from trainer_module.data.dataset import Dataset

REPOSITORY = Path(__file__).parents[1]
HEADRACE = [sys.executable, "-m", "pipeline.cli.main"]
TINY_TASK = {"learners": ["network"], "layers": [16], "members": 2, "embedding_size": 4, "bins": 4}
TINY_TREES = {"learners": ["trees"], "trees": {"boosters": ["lightgbm"], "rounds": 60, "folds": 1}}
TINY_TRAIN = {"steps": 60, "batch_size": 64, "learning_rate": 0.02, "validate_every": 20}


def customers(rows=600, seed=0):
    """A table in which `churn` follows from `spend` and `plan`."""
    random = np.random.default_rng(seed)
    spend = random.normal(size=rows).round(4)
    plan = random.choice(["basic", "plus", "pro"], rows)
    odds = 3 * spend + 2 * (plan == "pro") - 1 + random.logistic(size=rows) / 2
    visits = random.integers(0, 30, rows)
    return pd.DataFrame(
        {"spend": spend, "plan": plan, "visits": visits, "churn": np.where(odds > 0, "yes", "no")}
    )


class Notes(Watcher):
    def __init__(self):
        self.lines = []

    def noted(self, text):
        self.lines.append(text)

    def __str__(self):
        return "\n".join(self.lines)


class Project:
    """A folder with a config. Pipelines run in the test's own process, which spares the imports."""

    def __init__(self, folder, table=None, **settings):
        self.folder = folder
        self.path = folder / "model.yaml"
        self.root = Root(folder / "runs" / "model")
        self.registry = Registry(self.root.path / "serving")
        self.notes = Notes()
        defaults = {
            "data": {"path": "data.csv", "label": "churn"},
            "task": TINY_TASK,
            "train": TINY_TRAIN,
        }
        self.path.write_text(json.dumps({"name": "model", **defaults, **settings}, indent=1))
        if table is not None:
            self.write(table)

    def write(self, table, name="data.csv"):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(self.folder / name, index=False)

    def check(self, *overrides, accept_data=False):
        return check(load(self.path, overrides), accept_data)

    def run(self, *overrides, through="Pusher", **options):
        checked = self.check(*overrides, accept_data=options.get("accept_data", False))
        config, planned = checked.config, checked.planned(RunOptions(last_stage=through, **options))
        self.notes = Notes()
        with watched_by(self.notes), Root.of(config).locked():
            self.last = run_pipeline(config, new_run_id(), planned)
        self.last_root = Root.of(config)
        return self.last

    def output(self, stage, name=""):
        return Store(self.last_root).stages(self.last.run)[stage].folder / name

    def verdict(self):
        return Verdict.read(self.output("Evaluator", "blessing/verdict.json"))

    def examples(self, split):
        folder = self.output("ExampleGen", "examples")
        shards = Dataset.of_examples(folder).shards_of(split)
        return pd.concat(
            [pd.read_parquet(folder / shard.file) for shard in shards], ignore_index=True
        )

    def predict(self, source, output, **options):
        live = self.registry.live()
        predict_files(live, str(source), self.folder / output, ReadOptions(), **options)
        return self.folder / output

    def served(self):
        from trainer_module.export.served import ServedModel

        return ServedModel(self.registry.live().folder)

    def training(self, **train):
        """The last run's training, set up anew with other settings."""
        from trainer_module.training.setup import Setup

        inputs = self.output("ExampleGen", "examples"), self.output("Transform", "transform_graph")
        config = self.check().config
        job = job_for(config.task, config.train, *inputs, None)
        return Setup(job.model_copy(update={"train": {**job.train, **train}}))

    def command(self, name, *arguments, **options):
        return headrace(name, self.path.name, *arguments, cwd=self.folder, **options)


def headrace(*arguments, cwd, env=None, start_only=False):
    """Runs a command. With `env`, even an empty one, it starts in a new interpreter."""
    if env is None and not start_only:
        return forked("pipeline.cli.main", *arguments, cwd=cwd)
    options = {"cwd": cwd, "env": {**os.environ, **(env or {})}, "text": True}
    command = [*HEADRACE, *map(str, arguments)]
    if start_only:
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
    return subprocess.run(command, capture_output=True, timeout=600, **options)


def ran(result):
    return [stage.name for stage in result.stages if stage.status == "ran"]


def summary(result, name):
    return next(stage.summary for stage in result.stages if stage.name == name)


def batch(**columns):
    return pa.RecordBatch.from_pydict(columns)


def first_loss(setup):
    return setup.network.train(range(1), setup.feed.batches(range(1)))["loss"].sum()


def in_a_session(folder, signature, inputs):
    """The outputs under the session-based loader, which is TF Serving's way."""
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph = tf.compat.v1.saved_model.loader.load(session, ["serve"], str(folder))
        found = graph.signature_def[signature]
        feed = {found.inputs[name].name: value for name, value in inputs.items()}
        return session.run({name: output.name for name, output in found.outputs.items()}, feed)
