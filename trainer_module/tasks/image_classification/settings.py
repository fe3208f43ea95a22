"""The settings of the image_classification task."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from headrace_common.errors import SettingError, suggestion
from trainer_module.data.dataset import Label
from trainer_module.task_settings import AFTER_TRANSFORM, SupervisedSettings
from trainer_module.vision.settings import SHARED_TRAIN_DEFAULTS, ImageSettings, unless_frozen

Flip = Literal["auto", "plain", "negate", "none"] | dict[str, str]
STEERING = re.compile("angle|steer", re.IGNORECASE)
"""Matches the name of a label that is a steering angle."""


class ImageClassificationSettings(ImageSettings, SupervisedSettings):
    train_defaults: ClassVar[dict[str, Any]] = SHARED_TRAIN_DEFAULTS | {
        "epochs": 30,
        "batch_size": 32,
        "learning_rate": 0.003,
        "weight_decay": 0.05,
    }

    flip: Annotated[Flip, AFTER_TRANSFORM] = unless_frozen("auto", "none")
    """What mirroring an image does to its label: nothing (`plain`), `negate`, or the swaps in
    `{left: right}`. `auto` swaps classes named left and right, and negates an angle."""
    least_area: Annotated[float, Field(gt=0, le=1), AFTER_TRANSFORM] = unless_frozen(0.5, 1.0)
    """The smallest share of an image that a random crop keeps. 1 turns crops off."""
    jitter: Annotated[float, Field(ge=0, lt=1), AFTER_TRANSFORM] = unless_frozen(0.1, 0.0)
    """The strength of random changes in brightness, contrast and colour."""
    pooling: Annotated[Literal["mean", "flatten"], AFTER_TRANSFORM] = "mean"
    """`flatten` keeps where in the image things are, which steering depends on."""
    dropout: Annotated[float, Field(ge=0, lt=1), AFTER_TRANSFORM] = 0.2
    """The share of the backbone's features dropped in training."""

    @property
    def is_augmented(self) -> bool:
        return self.flip != "none" or self.least_area < 1 or self.jitter > 0

    def defaults_for_training(self) -> dict[str, Any]:
        """A head on flattened features swings from step to step, so its weights are averaged."""
        is_large = self.pooling == "flatten" and not self.has_fixed_features
        return super().defaults_for_training() | ({"average_decay": 0.98} if is_large else {})

    def label_problems(self, label: Label) -> Iterator[SettingError]:
        """With several labels, `flip` names labels in place of classes."""
        if not label.several:
            yield from super().label_problems(label)
            return
        yield from SupervisedSettings.label_problems(
            self.model_copy(update={"flip": "auto"}), label
        )
        by_name = {own.name: own for own in label.several}
        for pair in self.flip.items() if isinstance(self.flip, dict) else ():
            for name in (name for name in pair if name not in by_name):
                problem = f'there is no label "{name}". {suggestion(name, by_name)}'
                yield SettingError("task.flip", problem)
            if len({bool(by_name[name].classes) for name in pair if name in by_name}) > 1:
                yield SettingError("task.flip", "cannot swap a number with a yes or no.")

    def problems(self, classes: Sequence[str]) -> Iterator[SettingError]:
        yield from super().problems(classes)
        if self.flip == "negate" and classes:
            yield SettingError("task.flip", "`negate` needs a label that is a number.")
        if isinstance(self.flip, dict):
            for name in sorted({*self.flip, *self.flip.values()} - set(classes)):
                problem = f'there is no class "{name}". {suggestion(name, classes)}'
                yield SettingError("task.flip", problem)
