"""The Keras optimizer, schedule and loss that the settings name."""

import inspect
from types import ModuleType
from typing import Any

import keras
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from headrace_common.errors import SettingError, suggestion
from trainer_module.train_settings import KerasObject, TrainSettings
from trainer_module.training.keras_names import class_named


class LearningRate(LearningRateSchedule):
    """Warm-up, then the named schedule. It holds no variable, so no checkpoint can override it."""

    def __init__(self, settings: TrainSettings, total_steps: int | None) -> None:
        self._peak = settings.learning_rate
        self._warmup_steps = settings.warmup_steps
        self._schedule = None
        if settings.schedule:
            defaults: dict[str, Any] = {"initial_learning_rate": self._peak}
            if total_steps:
                defaults["decay_steps"] = max(total_steps - settings.warmup_steps, 1)
            module, base = keras.optimizers.schedules, LearningRateSchedule
            self._schedule = _create("train.schedule", settings.schedule, module, base, defaults)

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
    module, base = keras.optimizers, keras.optimizers.Optimizer
    optimizer = _create("train.optimizer", settings.optimizer, module, base, defaults)
    optimizer.exclude_from_weight_decay([weight for weight in weights if weight.ndim < 2])
    if settings.precision == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(weights)
    return optimizer


def build_loss(settings: TrainSettings) -> keras.losses.Loss | None:
    if settings.loss is None:
        return None
    defaults = {"reduction": None, "from_logits": True, "dtype": "float32"}
    return _create("train.loss", settings.loss, keras.losses, keras.losses.Loss, defaults)


def _create(
    key: str, wanted: KerasObject, module: ModuleType, base: type, defaults: dict[str, Any]
) -> Any:
    """Builds the class. It gets those of the defaults that it has a parameter for."""
    classes = {
        name: member
        for name, member in vars(module).items()
        if isinstance(member, type) and issubclass(member, base) and member is not base
    }
    chosen = classes[class_named(key, wanted.name, classes)]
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
