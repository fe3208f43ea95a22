"""The settings of a task that looks at single images. Nothing here imports TensorFlow."""

import importlib.util
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, ValidationInfo

from headrace_common.base_models import from_config_folder
from headrace_common.errors import SettingError
from trainer_module.task_settings import AFTER_TRANSFORM, TaskSettings

MAX_PIXELS = 64_000_000
"""The most pixels that one image may have, in training and in serving."""

SHARED_TRAIN_DEFAULTS = {
    "steps_per_loop": 5,
    "schedule": "CosineDecay",
    "warmup_steps": 20,
    "clip_norm": 10.0,
}
"""The defaults for `train` that every image task starts from."""


def _square(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else (given, given)


def _hub_name_or_folder(given: str, info: ValidationInfo) -> str:
    if "://" in given:
        return given
    folder = from_config_folder(given, info)
    is_folder = given.startswith((".", "/", "~")) or os.path.isdir(folder)
    return folder if is_folder else f"hf://{given}"


Side = Annotated[int, Field(ge=8, le=4096)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_square)]
Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=2), AFTER_TRANSFORM]


class ImageSettings(TaskSettings):
    reads: ClassVar[str] = "images"

    size: Size = (128, 128)
    """The height and width at which the model sees an image, or one number for both."""
    equalize: bool = False
    """Equalises the histogram of each image's luma, in serving too."""
    pretrained: Annotated[
        Annotated[str, AfterValidator(_hub_name_or_folder)] | None, AFTER_TRANSFORM
    ] = None
    """A backbone that KerasHub loads: a name on huggingface.co, or a folder."""
    widths: Widths = (16, 32, 64, 128)
    """Without `pretrained`: the channels of the convnet's stages, each of which halves the size."""
    blocks: Annotated[int, Field(ge=0), AFTER_TRANSFORM] = 1
    """The residual blocks in each of those stages but the first."""
    freeze_backbone: Annotated[bool, AFTER_TRANSFORM] = False
    """Trains only what follows the backbone."""

    def defaults_for_training(self) -> dict[str, Any]:
        is_fine_tuned = self.pretrained and not self.freeze_backbone
        return self.train_defaults | ({"learning_rate": 3e-4} if is_fine_tuned else {})

    def local_paths(self) -> Mapping[str, str]:
        given = self.pretrained
        return {"task.pretrained": given} if given and "://" not in given else {}

    def files(self) -> Sequence[Path]:
        found = (path for own in self.local_paths().values() for path in Path(own).glob("[!.]*"))
        return sorted(path for path in found if path.is_file())

    def problems(self, classes: Sequence[str]) -> Iterator[SettingError]:
        yield from super().problems(classes)
        if self.pretrained and not importlib.util.find_spec("keras_hub"):
            yield SettingError("task.pretrained", 'needs: pip install "headrace[pretrained]".')
        elif self.pretrained and "://" not in self.pretrained and not self.files():
            yield SettingError("task.pretrained", f"there is no model in {self.pretrained}.")
