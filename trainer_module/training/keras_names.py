"""Resolves the Keras class names in `train.optimizer`, `train.loss` and `train.schedule`.

Keras decides which names exist. Importing it takes seconds, so the check of a config asks it only
about a name that is not in `USUAL_NAMES`.
"""

from collections.abc import Iterator

from headrace_common.errors import SettingError, suggestion
from trainer_module.train_settings import TrainSettings

USUAL_NAMES = {
    "optimizer": ("Adam", "AdamW", "SGD", "RMSprop", "Adagrad", "Nadam", "Lion", "Lamb"),
    "schedule": (
        "CosineDecay",
        "CosineDecayRestarts",
        "ExponentialDecay",
        "InverseTimeDecay",
        "PiecewiseConstantDecay",
        "PolynomialDecay",
    ),
    "loss": (
        "BinaryCrossentropy",
        "BinaryFocalCrossentropy",
        "CategoricalCrossentropy",
        "CategoricalFocalCrossentropy",
        "SparseCategoricalCrossentropy",
        "Huber",
        "MeanAbsoluteError",
        "MeanSquaredError",
    ),
}


def keras_class(setting: str, name: str) -> type:
    """Returns the Keras class that `train.<setting>` names, or raises `SettingError`."""
    import keras

    schedules = keras.optimizers.schedules
    module, base = {
        "optimizer": (keras.optimizers, keras.optimizers.Optimizer),
        "schedule": (schedules, schedules.LearningRateSchedule),
        "loss": (keras.losses, keras.losses.Loss),
    }[setting]
    classes = {
        own: member
        for own, member in vars(module).items()
        if isinstance(member, type) and issubclass(member, base) and member is not base
    }
    for own, member in classes.items():
        if _is_same(own, name):
            return member
    raise SettingError(f"train.{setting}", f'Keras has no "{name}". {suggestion(name, classes)}')


def problems(settings: TrainSettings) -> Iterator[SettingError]:
    """Yields an error for each class name in the settings that Keras does not have."""
    for setting, usual in USUAL_NAMES.items():
        wanted = getattr(settings, setting)
        if wanted and not any(_is_same(name, wanted.name) for name in usual):
            try:
                keras_class(setting, wanted.name)
            except SettingError as error:
                yield error


def _is_same(class_name: str, given: str) -> bool:
    """Ignores case and underscores, so that `cosine_decay` names `CosineDecay`."""
    return class_name.lower() == given.replace("_", "").lower()
