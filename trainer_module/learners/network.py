"""The learner of every task: its Keras model, trained by the gradient loop."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from headrace_common.progress import watcher
from trainer_module.data.tensors import Tensors
from trainer_module.training.checkpoints import Checkpoint, Checkpoints, State
from trainer_module.training.loop import Loop
from trainer_module.training.models import build_model
from trainer_module.training.setup import Setup
from trainer_module.training.starting import start
from trainer_module.training.weights import by_name


@dataclass(frozen=True)
class TrainedNetwork:
    setup: Setup
    model: keras.Model
    """A copy outside the strategy, so that an export has no trace of devices or mixed precision."""
    steps: int
    checkpoint: Checkpoint

    def __call__(self, preprocessed: Tensors) -> tuple[Tensors, Any]:
        """The batch as the model takes it, and the model's predictions."""
        batch = self.setup.task.model_inputs(preprocessed, seeds=None)
        return batch, self.model(batch, training=False)


def train_network(setup: Setup, folder: Path) -> TrainedNetwork:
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
    model = build_model(setup.task, analysis, network.sample, seed, "float32")
    for name, weight in by_name(model.weights).items():
        weight.assign(weights[name])
    arrays = {f"model/{name}": values for name, values in weights.items()}
    return TrainedNetwork(setup, model, last, Checkpoint(State(step=step), network.layout, arrays))
