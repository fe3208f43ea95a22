"""The learner that every task has: the task's Keras model, trained by gradient descent."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import pyarrow as pa

from headrace_common.progress import watcher
from trainer_module.data.tensors import Tensors
from trainer_module.learners.base import Fit, Learner, Member, Predictor
from trainer_module.metrics.base import Outputs
from trainer_module.task_settings import SearchSpace, TaskSettings
from trainer_module.training.checkpoints import Checkpoint, Checkpoints, State
from trainer_module.training.loop import Loop
from trainer_module.training.models import build_model
from trainer_module.training.setup import Setup
from trainer_module.training.starting import start
from trainer_module.training.weights import by_name


class NetworkLearner(Learner):
    """Trains the model of `Task.build_model`. It resumes from the training's checkpoints."""

    name = "network"

    @classmethod
    def search_space(cls, task: TaskSettings) -> SearchSpace:
        return {
            "train.learning_rate": {"low": 0.0005, "high": 0.01, "log": True},
            "train.weight_decay": {"low": 0.0001, "high": 0.3, "log": True},
            **task.network_search_space(),
        }

    def fit(self) -> Fit:
        setup, task = self.setup, self.task
        model, steps, checkpoint = _train(setup, self.training_folder)

        def predict(preprocessed: Tensors) -> tuple[Tensors, Any]:
            batch = task.model_inputs(preprocessed, seeds=None)
            return batch, model(batch, training=False)

        def on_eval() -> Iterator[tuple[pa.RecordBatch, Outputs]]:
            return ((batch.rows, batch.outputs) for batch in setup.validator.scored_batches("eval"))

        return Fit(
            [Member(self.name, lambda batch: task.pooled(predict(batch)[1]), prior=0.35)],
            steps=steps,
            checkpoint=checkpoint,
            unblended=Predictor(lambda batch: task.outputs(*predict(batch)), on_eval),
        )


def _train(setup: Setup, folder: Path) -> tuple[keras.Model, int, Checkpoint]:
    """Returns the model to export, the number of steps taken, and the model's weights."""
    network, loop = setup.network, Loop(setup, folder)
    loop.run(is_resumed=start(setup.job, folder, network, loop))

    last, best = loop.state.step, loop.state.best_step
    if best is None:
        watcher().noted("The monitored metric was never a number, so the last weights are used.")
    step = last if best is None or setup.settings.export == "last" else best
    setup.devices.from_chief(b"")  # The others must not read before the chief has saved.
    network.assign_weights(Checkpoint.load(Checkpoints(folder).path(step)).scored_weights)
    setup.validator.refresh()

    weights = {name: weight.numpy() for name, weight in network.weights.items()}
    analysis, seed = setup.preprocessor.analysis, setup.settings.seed
    # A copy outside the strategy, so that the export has no trace of devices or mixed precision.
    model = build_model(setup.task, analysis, network.sample, seed, "float32")
    for name, weight in by_name(model.weights).items():
        weight.assign(weights[name])
    arrays = {f"model/{name}": values for name, values in weights.items()}
    return model, last, Checkpoint(State(step=step), network.layout, arrays)
