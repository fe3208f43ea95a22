"""The model and optimizer on their devices, and the TensorFlow functions that run them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.data.tensors import Tensors
from trainer_module.step import Step, as_named
from trainer_module.task import Task
from trainer_module.train_settings import TrainSettings
from trainer_module.training import optimizers
from trainer_module.training.checkpoints import Checkpoint
from trainer_module.training.devices import Devices
from trainer_module.training.examples import SOURCE_ID, Arrays, Examples
from trainer_module.training.models import build_model, layout_of
from trainer_module.training.weights import by_name, choose_trainable

ROWS = "__rows__"


class Network:
    def __init__(
        self,
        task: Task,
        settings: TrainSettings,
        devices: Devices,
        examples: Examples,
        analysis: tft.TFTransformOutput,
        total_steps: int | None,
    ) -> None:
        self._task = task
        self._settings = settings
        self._devices = devices
        self._source_count = len(examples.sources)
        self._value_names: list[str] = []
        self._train_stretch: Any = None
        self.predict = tf.function(task.for_tracing(self._predict))
        self.frozen_features = tf.function(task.for_tracing(self._frozen_features))

        self.sample = _without_source(examples.prepared(examples.first_row))
        self.learning_rate = optimizers.LearningRate(settings, total_steps)
        task.loss_function = optimizers.build_loss(settings)
        self.model = build_model(
            task, analysis, self.sample, settings.seed, settings.precision, devices.strategy
        )
        with devices.strategy.scope():
            choose_trainable(self.model, settings.trainable, settings.frozen)
            trained = self.model.trainable_weights
            self.optimizer = optimizers.build_optimizer(settings, self.learning_rate, trained)
            self.weights = by_name(self.model.weights)
            self._averages = {
                name: tf.Variable(weight.numpy(), trainable=False)
                for name, weight in self.weights.items()
                if settings.average_decay and weight.trainable
            }
        self.layout = layout_of(task, self.model, analysis)

    def train(self, steps: range, batches: Tensors) -> Arrays:
        """Returns the sum of each logged value, and of `ROWS`, with shape (steps, sources)."""
        if self._train_stretch is None:
            specs = {n: tf.TensorSpec([None, *t.shape[1:]], t.dtype) for n, t in batches.items()}
            signature = [tf.TensorSpec([], tf.int64), specs]
            run_steps = self._task.for_tracing(self._run_steps)
            self._train_stretch = tf.function(run_steps, input_signature=signature)
        sums = self._train_stretch(steps.start, batches).numpy()
        return {name: sums[:, index] for index, name in enumerate(self._value_names)}

    @property
    def schedule_step(self) -> int:
        """Where the learning rate's schedule stands. A time limit may have moved it ahead."""
        return int(self.optimizer.iterations.numpy())

    def arrays(self) -> Arrays:
        return {name: np.array(variable.numpy()) for name, variable in self._variables().items()}

    def restore(self, checkpoint: Checkpoint) -> None:
        for name, variable in self._variables().items():
            variable.assign(checkpoint.arrays[name])

    def restore_optimizer(self, checkpoint: Checkpoint, with_moments: bool) -> bool:
        """Restores the optimizer's state if all of it fits, and otherwise only the step count.

        Returns whether the whole state was restored.
        """
        ours, theirs = by_name(self.optimizer.variables), checkpoint.group("optimizer")
        shapes = {name: tuple(variable.shape) for name, variable in ours.items()}
        if fits := with_moments and shapes == {name: a.shape for name, a in theirs.items()}:
            for name, variable in ours.items():
                variable.assign(theirs[name])
        else:
            self.optimizer.iterations.assign(checkpoint.state.step)
        return fits

    def assign_weights(self, values: Arrays) -> None:
        for name, weight in self.weights.items():
            weight.assign(values[name])
        self.restart_average()

    def restart_average(self) -> None:
        for name, average in self._averages.items():
            average.assign(self.weights[name].numpy())

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Temporarily replaces the weights with their moving average."""
        held = {name: np.array(self.weights[name].numpy()) for name in self._averages}
        for name, average in self._averages.items():
            self.weights[name].assign(average.numpy())
        try:
            yield
        finally:
            for name, values in held.items():
                self.weights[name].assign(values)

    def _variables(self) -> dict[str, keras.Variable | tf.Variable]:
        # A model's variables are its weights and then the states of its random generators.
        known = {id(weight) for weight in self.model.weights}
        random_states = [v for v in self.model.variables if id(v) not in known]
        groups = {
            "model": self.weights,
            "random": by_name(random_states),
            "average": self._averages,
            "optimizer": by_name(self.optimizer.variables),
        }
        return {f"{group}/{n}": v for group, named in groups.items() for n, v in named.items()}

    def _run_steps(self, first: tf.Tensor, batches: Tensors) -> tf.Tensor:
        strategy = self._devices.strategy
        count = tf.shape(batches[SOURCE_ID])[0]

        def take_step(index: tf.Tensor, sums: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            number = first + tf.cast(index, tf.int64)
            batch = self._devices.distribute({name: t[index] for name, t in batches.items()})
            by_replica = strategy.run(self._replica_step, args=(number, batch))
            sums = sums.write(index, strategy.reduce("SUM", by_replica, axis=None))
            self._update_averages(number)
            return index + 1, sums

        start = tf.constant(0), tf.TensorArray(tf.float32, size=count)
        return tf.while_loop(lambda index, _: index < count, take_step, start)[1].stack()

    def _replica_step(self, number: tf.Tensor, batch: Tensors) -> tf.Tensor:
        step = Step(self.model, self.optimizer, number, self._settings)
        values = {**as_named(self._task.train_step(step, _without_source(batch))), ROWS: 1.0}
        self._value_names = list(values)
        sources = batch[SOURCE_ID]
        by_row = tf.stack([tf.broadcast_to(v, sources.shape) for v in values.values()], axis=1)
        return tf.transpose(tf.math.unsorted_segment_sum(by_row, sources, self._source_count))

    def _update_averages(self, number: tf.Tensor) -> None:
        # A shorter memory at first keeps the random initial weights from lingering.
        done = tf.cast(number, tf.float32)
        pull = tf.maximum(1 - (self._settings.average_decay or 0.0), 9 / (10 + done))
        for name, average in self._averages.items():
            average.assign_add(pull * (self.weights[name].value - average))

    def _predict(self, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns the losses and the served outputs of a global batch, in inference mode."""
        batch = _without_source(batch)
        predictions = self._on_replicas(lambda rows: self.model(rows, training=False), batch)
        return as_named(self._task.loss(batch, predictions)), self._task.outputs(batch, predictions)

    def _frozen_features(self, batch: Tensors) -> Tensors:
        """Returns a global batch as `Task.frozen_part` leaves it."""
        frozen_part = self._task.frozen_part(self.model)
        assert frozen_part
        features = self._on_replicas(frozen_part, _without_source(batch))
        return {**features, SOURCE_ID: batch[SOURCE_ID]}

    def _on_replicas(self, function: Callable[[Tensors], Any], batch: Tensors) -> Any:
        own_rows = self._devices.own_rows(next(iter(batch.values())).shape[0])
        own = self._devices.distribute({name: t[own_rows] for name, t in batch.items()})
        strategy = self._devices.strategy
        by_replica = strategy.run(function, args=(own,))
        return tf.nest.map_structure(lambda part: strategy.gather(part, axis=0), by_replica)


def _without_source(batch: Tensors) -> Tensors:
    return {name: tensor for name, tensor in batch.items() if name != SOURCE_ID}
