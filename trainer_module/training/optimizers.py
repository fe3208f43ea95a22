"""Builds the Keras optimizer, learning-rate schedule and loss that the settings name."""

import inspect
from typing import Any

import keras
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from headrace_common.errors import SettingError, suggestion
from trainer_module.train_settings import KerasObject, TrainSettings
from trainer_module.training.keras_names import keras_class


class LearningRate(LearningRateSchedule):
    """A linear warm-up followed by the schedule in `train.schedule`.

    It holds no variable, so that a checkpoint cannot override the configured rate.
    """

    def __init__(self, settings: TrainSettings, total_steps: int | None) -> None:
        self._peak = settings.learning_rate
        self._warmup_steps = settings.warmup_steps
        self._schedule = None
        if settings.schedule:
            defaults: dict[str, Any] = {"initial_learning_rate": self._peak}
            if total_steps:
                defaults["decay_steps"] = max(total_steps - settings.warmup_steps, 1)
            self._schedule = _create("schedule", settings.schedule, defaults)

    def __call__(self, step: tf.Tensor | int) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        rate = self._peak
        if self._schedule:
            rate = self._schedule(tf.maximum(step - self._warmup_steps, 0))
        return tf.cast(rate, tf.float32) * tf.minimum((step + 1) / max(self._warmup_steps, 1), 1.0)


def build_optimizer(
    settings: TrainSettings, rate: LearningRate, weights: list[keras.Variable]
) -> keras.optimizers.Optimizer:
    if "learning_rate" in settings.optimizer.arguments:
        raise SettingError("train.optimizer", "the rate belongs in train.learning_rate.")
    defaults: dict[str, Any] = {"learning_rate": rate}
    if settings.weight_decay:
        defaults["weight_decay"] = settings.weight_decay
    optimizer = _create("optimizer", settings.optimizer, defaults)
    optimizer.exclude_from_weight_decay([weight for weight in weights if weight.ndim < 2])
    if settings.precision == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(weights)
    return optimizer


def build_loss(settings: TrainSettings) -> keras.losses.Loss | None:
    if settings.loss is None:
        return None
    defaults = {"reduction": None, "from_logits": True, "dtype": "float32"}
    return _create("loss", settings.loss, defaults)


def _create(setting: str, wanted: KerasObject, defaults: dict[str, Any]) -> Any:
    """Builds the Keras object, with those of the defaults that its constructor accepts."""
    key, chosen = f"train.{setting}", keras_class(setting, wanted.name)
    parameters = [name for name in inspect.signature(chosen).parameters if name != "kwargs"]
    for name in wanted.arguments:
        if name not in parameters:
            problem = f'{chosen.__name__} takes no "{name}". {suggestion(name, parameters)}'
            raise SettingError(key, problem)
    fitting = {name: value for name, value in defaults.items() if name in parameters}
    try:
        return chosen(**{**fitting, **wanted.arguments})
    except (TypeError, ValueError) as error:
        raise SettingError(key, f"{str(error).rstrip('.')}.") from error
