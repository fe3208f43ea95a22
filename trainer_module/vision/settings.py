"""The settings of a task that looks at single images. Nothing here imports TensorFlow."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, ValidationInfo

from headrace_common.base_models import from_config_folder
from headrace_common.errors import SettingError
from trainer_module.task_settings import AFTER_TRANSFORM, TaskSettings
from trainer_module.vision import hub

MAX_PIXELS = 64_000_000
"""The most pixels that one image may have, in training and in serving."""

SHARED_TRAIN_DEFAULTS = {
    "steps_per_loop": 5,
    "schedule": "CosineDecay",
    "warmup_steps": 20,
    "clip_norm": 10.0,
}
"""The defaults for `train` that every image task starts from."""

_ON_FIXED_FEATURES = {
    "epochs": 10,
    "least_steps": 1000,
    "batch_size": 128,
    "learning_rate": 0.001,
    "validate_every": 100,
    "steps_per_loop": 50,
}


def unless_frozen(usual: Any, frozen: Any) -> Any:
    """Declares a setting whose default is another one with `freeze_backbone`."""
    return Field(default_factory=lambda given: frozen if given.get("freeze_backbone") else usual)


def _square(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else (given, given)


def _hub_name_or_folder(given: str, info: ValidationInfo) -> str:
    if "://" in given:
        return given
    folder = from_config_folder(given, info)
    is_folder = given.startswith((".", "/", "~")) or os.path.isdir(folder)
    return folder if is_folder else hub.SCHEME + given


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
    """A backbone that KerasHub loads: a folder, or a name on huggingface.co, which may end in
    `@revision`."""
    widths: Widths = (16, 32, 64, 128)
    """Without `pretrained`: the channels of the convnet's stages, each of which halves the size."""
    blocks: Annotated[int, Field(ge=0), AFTER_TRANSFORM] = 1
    """The residual blocks in each of those stages but the first."""
    freeze_backbone: Annotated[bool, AFTER_TRANSFORM] = False
    """Trains only what follows the backbone."""

    @property
    def is_augmented(self) -> bool:
        """Whether training changes the images at random."""
        return True

    @property
    def has_fixed_features(self) -> bool:
        """Whether the backbone gives an image the same features in every epoch."""
        return self.freeze_backbone and not self.is_augmented

    def defaults_for_training(self) -> dict[str, Any]:
        if self.has_fixed_features:
            return self.train_defaults | _ON_FIXED_FEATURES
        is_fine_tuned = self.pretrained and not self.freeze_backbone
        return self.train_defaults | ({"learning_rate": 3e-4} if is_fine_tuned else {})

    def revisions(self) -> Mapping[str, str]:
        if self.pretrained and self.pretrained.startswith(hub.SCHEME):
            return {"the pretrained weights": hub.revision_of(self.pretrained)}
        return {}

    def local_paths(self) -> Mapping[str, str]:
        given = self.pretrained
        return {"task.pretrained": given} if given and "://" not in given else {}

    def files(self) -> Sequence[Path]:
        found = (path for own in self.local_paths().values() for path in Path(own).glob("[!.]*"))
        return sorted(path for path in found if path.is_file())

    def problems(self, classes: Sequence[str]) -> Iterator[SettingError]:
        yield from super().problems(classes)
        if self.pretrained and "://" not in self.pretrained and not self.files():
            yield SettingError("task.pretrained", f"there is no model in {self.pretrained}.")
