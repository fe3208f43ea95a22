"""Estimates the least memory that training a built-in task takes, from its settings alone.

Every count errs on the low side, so that nothing that would fit is refused.
"""

import itertools
import math
from dataclasses import dataclass
from functools import singledispatch

from trainer_module.data.dataset import Dataset
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.detection.settings import DetectionSettings
from trainer_module.tasks.embedding.settings import EmbeddingSettings
from trainer_module.tasks.registry import BUILT_IN
from trainer_module.tasks.segmentation.settings import SegmentationSettings
from trainer_module.tasks.tabular.settings import TabularSettings
from trainer_module.tasks.video_prediction.settings import VideoPredictionSettings
from trainer_module.train_settings import TrainSettings
from trainer_module.vision.settings import ImageSettings

_COPIES_OF_A_WEIGHT = 6  # Itself, its gradient, the optimizer's slots, a checkpoint, the export.
_MOST_DOUBLINGS = 32  # Past any memory already, and it keeps the power quick to compute.


@dataclass(frozen=True)
class Footprint:
    """How many values a model holds. `inputs` and `activations` are for one example."""

    inputs: int
    activations: int = 0
    weights: int = 0

    def __add__(self, other: "Footprint") -> "Footprint":
        return Footprint(
            self.inputs + other.inputs,
            self.activations + other.activations,
            self.weights + other.weights,
        )


def training_bytes(task: TaskSettings, train: TrainSettings, dataset: Dataset) -> int:
    """Returns a lower bound. For a user's task, it counts only the seeds and the source."""
    found = Footprint(inputs=6)
    if task.type in BUILT_IN:
        found += _footprint(task, dataset)
    # The batches of one call to TensorFlow are prepared together.
    batches = min(train.steps_per_loop, train.steps or 1, train.validate_every or 10)
    activation_bytes = 4 if train.precision == "float32" else 2
    example_bytes = 4 * batches * found.inputs + activation_bytes * found.activations
    return 4 * _COPIES_OF_A_WEIGHT * found.weights + train.batch_size * example_bytes


@singledispatch
def _footprint(settings: TaskSettings, dataset: Dataset) -> Footprint:
    return Footprint(inputs=0)


@_footprint.register
def _tabular(settings: TabularSettings, dataset: Dataset) -> Footprint:
    numbers = len(dataset.features("number", "boolean", "datetime"))
    words = len(dataset.features("text")) * settings.max_words
    tokens, size = len(dataset.features("category")) + words, settings.embedding_size
    embedded = len(dataset.features()) * size
    first = embedded * settings.members * settings.layers[0]
    later = sum(map(math.prod, itertools.pairwise(settings.layers)))
    # Each hidden value has a gradient as well.
    hidden = 2 * settings.members * sum(settings.layers)
    return Footprint(
        inputs=4 * numbers + 2 * tokens,
        activations=2 * numbers * settings.bins + tokens * size + 2 * embedded + hidden,
        weights=numbers * settings.bins * size + first + later,
    )


@_footprint.register
def _backbone(settings: ImageSettings, dataset: Dataset) -> Footprint:
    pixels = math.prod(settings.size)
    channels = max((column.bands for column in dataset.features("image")), default=3)
    found = Footprint(inputs=channels * pixels)
    if settings.pretrained or settings.freeze_backbone:
        return found
    for stage, width in enumerate(settings.widths):
        pixels, more = max(pixels // 4, 1), 2 * settings.blocks if stage else 0
        # A convolution's output is kept before and after its normalisation.
        activations = 2 * pixels * width * (1 + more)
        found += Footprint(0, activations, weights=9 * width * (channels + more * width))
        channels = width
    return found


@_footprint.register
def _embedding(settings: EmbeddingSettings, dataset: Dataset) -> Footprint:
    size = settings.dimensions
    # The spread metric holds the square of the size, as if that were a layer.
    head = Footprint(0, size + settings.clusterings, weights=size * size // 6)
    return _backbone(settings, dataset) + head


@_footprint.register
def _detection(settings: DetectionSettings, dataset: Dataset) -> Footprint:
    width, layers = settings.pyramid_width, settings.head_layers
    stages = 5 if settings.pretrained else len(settings.widths)
    levels = min(settings.levels, stages)
    places = max(math.prod(settings.size) // 4 ** (stages - levels + 1), 1)
    return _backbone(settings, dataset) + Footprint(
        inputs=5 * settings.max_boxes,
        activations=places * (2 * width * (1 + layers) + settings.max_boxes),
        weights=9 * width * width * layers * levels,
    )


@_footprint.register
def _segmentation(settings: SegmentationSettings, dataset: Dataset) -> Footprint:
    shapes = [dataset.largest.get(column.name, []) for column in dataset.features("array")]
    dates, height, across, bands = next((s for s in shapes if len(s) == 4), [1, 1, 1, 1])
    dates = min(settings.dates or math.ceil(dates * 2 / 3), dates)
    pixels, width = min(height, settings.crop) * min(across, settings.crop), settings.width
    # A dilated convolution pads each side to a multiple of its dilation.
    dilation = 2 ** min(settings.context_layers - 1, _MOST_DOUBLINGS)
    return Footprint(
        inputs=dates * pixels * bands,
        activations=8 * dates * pixels * width + 2 * width * max(pixels, dilation**2),
        weights=9 * width * width * (6 + 4 * settings.context_layers),
    )


@_footprint.register
def _video(settings: VideoPredictionSettings, dataset: Dataset) -> Footprint:
    _, height, across, _ = dataset.largest.get("frames", [1, 1, 1, 3])
    (fine, coarse), frames = settings.widths, settings.context + settings.horizon
    pixels, motions = height * across, settings.kernels * (2 * settings.reach + 1) ** 2
    recurrent = 8 * (pixels * fine // 4 + pixels * coarse // 16)
    moved = 4 * pixels * settings.kernels + motions
    return Footprint(
        inputs=3 * frames * pixels,
        activations=(frames - 1) * recurrent + settings.horizon * moved,
        weights=36 * (fine * fine + coarse * coarse) + 2 * coarse * motions,
    )
