"""The settings of the embedding task."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from trainer_module.metrics import names
from trainer_module.task_settings import AFTER_TRANSFORM, Needs
from trainer_module.vision.settings import SHARED_TRAIN_DEFAULTS, ImageSettings, Size, unless_frozen


class EmbeddingSettings(ImageSettings):
    train_defaults: ClassVar[dict[str, Any]] = SHARED_TRAIN_DEFAULTS | {
        "epochs": 100,
        "batch_size": 64,
        "learning_rate": 0.003,
        "weight_decay": 0.05,
        "validate_every": 100,
        "export": "last",
    }

    size: Size = (64, 64)
    """The height and width at which the model sees an image, or one number for both."""
    dimensions: Annotated[PositiveInt, AFTER_TRANSFORM] = 128
    """The length of an embedding."""
    temperature: Annotated[PositiveFloat, AFTER_TRANSFORM] = 0.07
    """Divides similarities in the loss."""
    momentum: Annotated[float, Field(ge=0, lt=1), AFTER_TRANSFORM] = 0.5
    """The share of a row of the memory bank that an update keeps."""
    instance_epochs: Annotated[NonNegativeFloat, AFTER_TRANSFORM] = 50
    """The epochs of instance discrimination before local aggregation starts."""
    neighbours: Annotated[PositiveInt, AFTER_TRANSFORM] = 4096
    """How many of the nearest rows of the bank an image is compared with."""
    clusters: Annotated[PositiveInt | None, AFTER_TRANSFORM] = None
    """The k of k-means. The default is one for every ten images, and at most 30,000."""
    clusterings: Annotated[PositiveInt, AFTER_TRANSFORM] = 3
    """How many k-means runs there are in each epoch."""
    gallery_size: Annotated[PositiveInt, AFTER_TRANSFORM] = 4096
    """How many training images the model keeps, to predict a class by their vote."""
    voters: Annotated[PositiveInt, AFTER_TRANSFORM] = 20
    """How many of the nearest of those images vote."""
    least_area: Annotated[float, Field(gt=0, le=1), AFTER_TRANSFORM] = unless_frozen(0.2, 1.0)
    """The smallest share of an image that a random crop keeps."""
    jitter: Annotated[float, Field(ge=0, lt=1), AFTER_TRANSFORM] = unless_frozen(0.4, 0.0)
    """The strength of random changes in brightness, contrast and colour."""
    grey: Annotated[float, Field(ge=0, le=1), AFTER_TRANSFORM] = unless_frozen(0.2, 0.0)
    """The share of images that lose their colour."""

    @property
    def is_augmented(self) -> bool:
        return self.least_area < 1 or self.jitter > 0 or self.grey > 0

    def needs(self) -> Needs:
        return Needs(kind=self.reads, label=False)

    def metric_names(self, classes: Sequence[str]) -> Sequence[str]:
        return (names.DECISIONS if classes else ()) + names.SPREAD
