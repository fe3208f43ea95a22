"""The settings of the detection task."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PositiveInt

from headrace_common.base_models import Share
from trainer_module.metrics import names
from trainer_module.task_settings import AFTER_TRANSFORM
from trainer_module.vision.settings import SHARED_TRAIN_DEFAULTS, ImageSettings, Size, Widths


class DetectionSettings(ImageSettings):
    reads: ClassVar[str] = "boxes"
    train_defaults: ClassVar[dict[str, Any]] = SHARED_TRAIN_DEFAULTS | {
        "epochs": 40,
        "least_steps": 600,
        "batch_size": 8,
        "learning_rate": 0.004,
        "weight_decay": 0.1,
        "warmup_steps": 50,
        "validate_every": 100,
    }

    size: Size = (320, 320)
    """The height and width into which an image is fitted, or one number for both."""
    widths: Widths = (16, 24, 48, 64, 96)
    """Without `pretrained`: the channels of the convnet's stages, each of which halves the size."""
    max_boxes: PositiveInt = 100
    """How many boxes of an image are trained on. All are scored."""
    levels: Annotated[PositiveInt, AFTER_TRANSFORM] = 3
    """How many of the backbone's coarsest feature maps make the pyramid."""
    pyramid_width: Annotated[PositiveInt, AFTER_TRANSFORM] = 48
    """The channels of the pyramid and its heads."""
    head_layers: Annotated[PositiveInt, AFTER_TRANSFORM] = 2
    """The convolutions on each level of the pyramid."""
    flip: Annotated[Literal["horizontal", "both", "none"], AFTER_TRANSFORM] = "horizontal"
    """`both` suits pictures that have no top, such as those from a microscope or from above."""
    zoom: Annotated[float, Field(ge=0, lt=1), AFTER_TRANSFORM] = 0.25
    """A random window has between 1 - zoom and 1 + zoom times the image's area."""
    jitter: Annotated[float, Field(ge=0, lt=1), AFTER_TRANSFORM] = 0.25
    """The strength of random changes in brightness, contrast and colour."""
    least_score: Annotated[Share, AFTER_TRANSFORM] = 0.05
    """Boxes that score lower are not served."""
    most_overlap: Annotated[Share, AFTER_TRANSFORM] = 0.5
    """Of two boxes of one class with a higher IoU, only the higher-scoring one is served."""

    def metric_names(self, classes: Sequence[str]) -> Sequence[str]:
        return names.for_boxes(classes)
