"""The settings of the image_classification task."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from headrace_common.errors import SettingError, suggestion
from trainer_module.task_settings import AFTER_TRANSFORM, SupervisedSettings
from trainer_module.vision.settings import SHARED_TRAIN_DEFAULTS, ImageSettings


class ImageClassificationSettings(ImageSettings, SupervisedSettings):
    train_defaults: ClassVar[dict[str, Any]] = SHARED_TRAIN_DEFAULTS | {
        "epochs": 30,
        "batch_size": 32,
        "learning_rate": 0.003,
        "weight_decay": 0.05,
    }

    flip: Annotated[
        Literal["auto", "plain", "negate", "none"] | dict[str, str], AFTER_TRANSFORM
    ] = "auto"
    """What mirroring an image does to its label: nothing (`plain`), `negate`, or the swaps in
    `{left: right}`. `auto` swaps classes named left and right, and negates an angle."""
    least_area: Annotated[float, Field(gt=0, le=1), AFTER_TRANSFORM] = 0.5
    """The smallest share of an image that a random crop keeps. 1 turns crops off."""
    jitter: Annotated[float, Field(ge=0, lt=1), AFTER_TRANSFORM] = 0.1
    """The strength of random changes in brightness, contrast and colour."""
    pooling: Annotated[Literal["mean", "flatten"], AFTER_TRANSFORM] = "mean"
    """`flatten` keeps where in the image things are, which steering depends on."""
    dropout: Annotated[float, Field(ge=0, lt=1), AFTER_TRANSFORM] = 0.2
    """The share of the backbone's features dropped in training."""

    def problems(self, classes: Sequence[str]) -> Iterator[SettingError]:
        yield from super().problems(classes)
        if self.flip == "negate" and classes:
            yield SettingError("task.flip", "`negate` needs a label that is a number.")
        if isinstance(self.flip, dict):
            for name in sorted({*self.flip, *self.flip.values()} - set(classes)):
                problem = f'there is no class "{name}". {suggestion(name, classes)}'
                yield SettingError("task.flip", problem)
