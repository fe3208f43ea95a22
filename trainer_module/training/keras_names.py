"""Checks the Keras class names in the settings without importing Keras, which takes seconds."""

import importlib.util
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from headrace_common.errors import SettingError, suggestion
from trainer_module.train_settings import TrainSettings

_MODULES = {"optimizer": "optimizers", "loss": "losses", "schedule": "optimizers/schedules"}


def class_named(key: str, wanted: str, classes: Iterable[str]) -> str:
    """`cosine_decay` and `CosineDecay` are one name."""
    by_plain_name = {name.lower(): name for name in classes}
    if found := by_plain_name.get(wanted.replace("_", "").lower()):
        return found
    raise SettingError(
        key, f'Keras has no "{wanted}". {suggestion(wanted, by_plain_name.values())}'
    )


def problems(settings: TrainSettings) -> Iterator[SettingError]:
    keras = importlib.util.find_spec("keras")
    for setting, module in _MODULES.items():
        if keras and keras.origin and (wanted := getattr(settings, setting)):
            exports = (Path(keras.origin).parent / module / "__init__.py").read_text()
            try:
                class_named(f"train.{setting}", wanted.name, re.findall(r" as ([A-Z]\w+)", exports))
            except SettingError as error:
                yield error
