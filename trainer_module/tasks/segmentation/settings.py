"""The settings of the segmentation task."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import PositiveInt

from trainer_module.metrics import names
from trainer_module.task_settings import AFTER_TRANSFORM, TaskSettings
from trainer_module.vision.settings import SHARED_TRAIN_DEFAULTS


class SegmentationSettings(TaskSettings):
    reads: ClassVar[str] = "tiles"
    train_defaults: ClassVar[dict[str, Any]] = SHARED_TRAIN_DEFAULTS | {
        "steps": 600,
        "batch_size": 8,
        "learning_rate": 0.005,
        "weight_decay": 0.05,
        "validate_every": 50,
        "sources": "equal",
    }

    cell: Annotated[Literal["gru", "lstm"], AFTER_TRANSFORM] = "gru"
    """The kind of convolutional recurrent cell."""
    width: Annotated[PositiveInt, AFTER_TRANSFORM] = 16
    """The channels of the cell in each direction."""
    context_layers: Annotated[PositiveInt, AFTER_TRANSFORM] = 1
    """The convolutions after the cells. Each sees twice as far as the one before."""
    dates: Annotated[PositiveInt | None, AFTER_TRANSFORM] = None
    """How many dates each training step draws. The default is two thirds of the longest series."""
    crop: Annotated[PositiveInt, AFTER_TRANSFORM] = 96
    """The longest side of the random window that a tile is trained on."""
    flip: Annotated[bool, AFTER_TRANSFORM] = True
    """Mirrors tiles and turns them upside down at random."""

    def metric_names(self, classes: Sequence[str]) -> Sequence[str]:
        return names.SEGMENTATION
