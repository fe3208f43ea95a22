"""The settings of the video_prediction task."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from trainer_module.metrics import names
from trainer_module.task_settings import AFTER_TRANSFORM, Needs, TaskSettings
from trainer_module.vision.settings import SHARED_TRAIN_DEFAULTS


class VideoPredictionSettings(TaskSettings):
    reads: ClassVar[str] = "episodes"
    train_defaults: ClassVar[dict[str, Any]] = SHARED_TRAIN_DEFAULTS | {
        "epochs": 10,
        "least_steps": 250,
        "batch_size": 8,
        "learning_rate": 0.003,
        "validate_every": 25,
        "sources": "equal",
    }

    context: Annotated[PositiveInt, AFTER_TRANSFORM] = 2
    """How many frames the model is shown."""
    horizon: Annotated[PositiveInt, Field(le=10_000), AFTER_TRANSFORM] = 8
    """How many frames it predicts after those."""
    widths: Annotated[tuple[PositiveInt, PositiveInt], AFTER_TRANSFORM] = (16, 32)
    """The channels of the ConvLSTMs, at a half and at a quarter of a frame's size."""
    kernels: Annotated[PositiveInt, AFTER_TRANSFORM] = 4
    """How many motions are predicted for each frame."""
    reach: Annotated[PositiveInt, AFTER_TRANSFORM] = 2
    """How many pixels a motion can span in one step."""
    most_change: Annotated[float, Field(ge=0, le=1), AFTER_TRANSFORM] = 0.3
    """How much a pixel's colour can change in one step besides by motion, from 0 to 1."""
    sampling_k: Annotated[PositiveFloat, AFTER_TRANSFORM] = 2
    """In training, the true frame replaces a predicted one with chance k / (k + exp(step / k))."""
    states: Annotated[bool, AFTER_TRANSFORM] = True
    """Takes the robot's states as an input too, and predicts them, if the data has them."""
    state_weight: Annotated[NonNegativeFloat, AFTER_TRANSFORM] = 0.01
    """The weight in the loss of the standardised states' squared error."""

    def needs(self) -> Needs:
        return Needs(kind=self.reads, label=False, fewest_frames=self.context + self.horizon)

    def metric_names(self, classes: Sequence[str]) -> Sequence[str]:
        return names.for_frames(self.horizon)
