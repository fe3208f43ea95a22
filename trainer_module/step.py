"""The object with which `Task.train_step` takes an optimizer step."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import tensorflow as tf

from trainer_module.data.tensors import Tensors
from trainer_module.train_settings import TrainSettings

Losses = Callable[[Tensors], tf.Tensor | Tensors]


@dataclass(frozen=True)
class Step:
    """One training step on one replica.

    Attributes:
        model: The model that is being trained.
        optimizer: Its optimizer.
        number: How many steps came before this one.
        settings: The config's `train` block.
    """

    model: keras.Model
    optimizer: keras.optimizers.Optimizer
    number: tf.Tensor
    settings: TrainSettings

    def minimize(self, losses: Losses, batch: Tensors) -> Tensors:
        """Takes one optimizer step to lower the mean loss over the rows of all replicas.

        It adds the model's regularisers, and applies loss scaling, clipping and XLA as configured.

        Args:
            losses: Maps a batch to one loss for each row, or to a dict with that as "loss".
            batch: This replica's rows.

        Returns:
            What `losses` returned, as a dict of float32 tensors.

        Raises:
            ValueError: If `losses` returns a dict without "loss".
        """
        weights = self.model.trainable_weights
        replicas = tf.distribute.get_replica_context().num_replicas_in_sync

        def differentiate(rows: Tensors) -> tuple[Tensors, list[tf.Tensor | None]]:
            with tf.GradientTape() as tape:
                values = as_named(losses(rows))
                total = tf.reduce_mean(values["loss"]) + sum(self.model.losses)
                total = self.optimizer.scale_loss(total / replicas)
            gradients = tape.gradient(total, [weight.value for weight in weights])
            # Dense, because Keras treats an id that occurs twice in a batch as two gradients.
            return values, [g if g is None else tf.convert_to_tensor(g) for g in gradients]

        if self.settings.xla:
            differentiate = tf.function(differentiate, jit_compile=True)
        values, gradients = differentiate(batch)
        reached = [index for index, gradient in enumerate(gradients) if gradient is not None]
        clipped = self._clipped([gradients[index] for index in reached], replicas)
        self.optimizer.apply(clipped, [weights[index] for index in reached])
        return values

    def _clipped(self, gradients: list[tf.Tensor], replicas: int) -> list[tf.Tensor]:
        """Clips the sum over the replicas. Keras clips each one's, so their number matters."""
        norm, value = self.settings.clip_norm, self.settings.clip_value
        if not (norm or value):
            return gradients
        gradients = tf.distribute.get_replica_context().all_reduce("SUM", gradients)
        scale = self.optimizer.scale_loss(tf.constant(1.0))
        if value:
            # `0 * g` keeps an overflow, which loss scaling must see in order to skip the step.
            gradients = [
                tf.clip_by_value(g, -value * scale, value * scale) + 0 * g for g in gradients
            ]
        if norm:
            gradients, _ = tf.clip_by_global_norm(gradients, norm * scale)
        return [gradient / replicas for gradient in gradients]  # The optimizer sums them again.


def as_named(losses: tf.Tensor | Tensors) -> Tensors:
    named = losses if isinstance(losses, dict) else {"loss": losses}
    if "loss" not in named:
        raise ValueError(f'Expected "loss" among the values of a step, got {sorted(named)}.')
    return {name: tf.cast(value, tf.float32) for name, value in named.items()}
