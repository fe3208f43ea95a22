"""The config's `signature` block. Nothing here imports TensorFlow."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator

from headrace_common.base_models import Settings

OutputType = Literal["probabilities", "logits", "classes", "number"]
Scaling = Literal["0..255", "0..1", "-1..1", "imagenet"]


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _pair(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else (given, given)


def _as_text(given: Any) -> Any:
    return str(given) if isinstance(given, int | float) else given


_Names = Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]
_Side = Annotated[int, Field(ge=1, le=4096)]


class Normalization(Settings):
    """Scales pixels to 0..1, subtracts `mean` and divides by `std`, as torchvision does."""

    mean: Annotated[list[float], BeforeValidator(_listed), Field(min_length=1)]
    """One number, or one for each channel."""
    std: Annotated[list[PositiveFloat], BeforeValidator(_listed), Field(min_length=1)]
    """One number, or one for each channel."""


class SignatureSettings(Settings):
    """How to call a model from `task.type: tfx` or `headrace submit`, and how to read its output.

    Headrace works these out from the model and some rows, and asks for one where it cannot.
    """

    columns: _Names | dict[str, _Names] | None = None
    """The columns of the model's one input, in order, or the columns of each input by its name."""
    output: str | None = None
    """The output that holds the prediction, if the model has several."""
    output_type: OutputType | None = None
    """What that output holds."""
    classes: list[Annotated[str, BeforeValidator(_as_text)]] | None = Field(None, min_length=2)
    """The classes in the model's order. A single score is that of the second class."""
    pixels: Scaling | Normalization | None = None
    """The range of the pixels that an image model takes, or their `mean` and `std`."""
    size: Annotated[tuple[_Side, _Side], BeforeValidator(_pair)] | None = None
    """The height and width of the images, if the model's input leaves them open."""
    crop: Annotated[float, Field(gt=0, le=1)] | None = None
    """Takes the centre of each image, with this share of the shorter side, and does not stretch it.
    Resizing to 256 and then cropping to 224 is 0.875."""
    channels: Literal["rgb", "bgr"] = "rgb"
    """The order of the colours. A model that was trained on OpenCV's images takes `bgr`."""

    @field_validator("classes")
    @classmethod
    def _each_once(cls, classes: list[str] | None) -> list[str] | None:
        if classes and len(set(classes)) < len(classes):
            raise ValueError("expected each class only once")
        return classes
