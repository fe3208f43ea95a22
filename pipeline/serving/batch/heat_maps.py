"""`predict --explain` for images: finds the regions on which a prediction rests.

It only calls the model, and needs no gradients, so it works for any runtime. Each cell of a grid is
hidden once, and shown alone once. Hiding finds evidence that the model needs. Showing finds
evidence that is enough, which hiding misses if the image has it twice or the model is very sure.
"""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import tensorflow as tf
from PIL import Image

from pipeline.serving.batch.pixels import known_median
from trainer_module.data import arrays
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.labels import by_label
from trainer_module.metrics.tags import tag_lists

SIDES = (256, 512, 1024, 2048)
"""The sizes that an image is shrunk to. The first that leaves its prediction alone is used."""

_CELLS = 8
_MOST_TAGS = 6
_AT_ONCE = 16
_FAINT_EFFECT = 0.05  # In log-odds or the label's deviations. Less than this is drawn paler.


@dataclass(frozen=True)
class Target:
    """One thing that is explained: a class, a tag or a number."""

    label: Label
    place: int | None
    """The position of the class or tag, or None for a number."""
    title: str

    def scores(self, own: Outputs) -> np.ndarray:
        """Returns the log-odds, or the number in the label's standard deviations."""
        if self.place is None:
            return (own["prediction"].astype(float) - self.label.mean) / (self.label.deviation or 1)
        chances = own["probabilities"].astype(float)
        chosen = chances[:, self.place]
        # Of many classes, the others' sum keeps its precision where 1 - chosen rounds to zero.
        others = 1 - chosen if self.label.has_tags else np.delete(chances, self.place, 1).sum(1)
        least = 1e-30 if len(chances.T) > 2 and not self.label.has_tags else 1e-7
        return np.log(chosen.clip(least)) - np.log(others.clip(least))


@dataclass(frozen=True)
class HeatMap:
    target: Target
    heat: np.ndarray
    """A grid over the image, from -1 to 1. A positive cell raises the target's score."""

    @property
    def peak(self) -> np.ndarray:
        """The x and y of the cell that matters most, as shares of the width and the height."""
        weights = abs(self.heat) if self.target.place is None else self.heat
        return (np.array(np.unravel_index(weights.argmax(), weights.shape))[::-1] + 0.5) / _CELLS


def heat_maps(
    predict: Callable[[pa.RecordBatch], Outputs], values: np.ndarray, outputs: Outputs, label: Label
) -> list[HeatMap]:
    """Returns a map for each label, or for each predicted tag, likeliest first.

    Args:
        predict: Calls the model on rows with the column "image".
        values: The upright image: 8-bit RGB, or the float32 values of more than three bands.
        outputs: The model's outputs for this image, as one row.
        label: The model's label.
    """
    targets = list(_targets(outputs, label))

    def scores_in(found: Outputs) -> np.ndarray:
        answers = {own.name: values for own, values in by_label(found, label)}
        return np.column_stack([target.scores(answers[target.label.name]) for target in targets])

    def scores_of(images: Iterable[np.ndarray]) -> np.ndarray:
        cells, parts = map(_encoded, images), []
        while some := list(itertools.islice(cells, _AT_ONCE)):
            parts.append(predict(pa.record_batch({"image": pa.array(some, pa.large_binary())})))
        return scores_in({name: np.concatenate([own[name] for own in parts]) for name in parts[0]})

    for side in SIDES:
        image = _shrunk(values, side)
        if image is values or np.allclose(scores_of([image]), scores_in(outputs), 0.15, 0.3):
            break
    hidden, shown = np.split(scores_of(_variants(image)), 2)
    effects = np.nan_to_num(shown - hidden) / 2
    effects -= np.median(effects, axis=0)  # What all cells share says nothing about a place.
    effects /= np.maximum(abs(effects).max(axis=0), _FAINT_EFFECT)
    return list(map(HeatMap, targets, effects.T.reshape(-1, _CELLS, _CELLS)))


def _targets(outputs: Outputs, label: Label) -> Iterator[Target]:
    for own, answers in by_label(outputs, label):
        start = f"{own.name}: " if label.several or not own.classes else ""
        if not own.classes:
            yield Target(own, None, f"{start}{answers['prediction'][0]:.4g}")
            continue
        chances = answers["probabilities"][0]
        if own.has_tags:
            places = list(map(own.classes.index, tag_lists(answers["prediction"])[0].as_py()))
            places = sorted(places, key=lambda place: -chances[place]) or [int(chances.argmax())]
        else:
            places = [own.classes.index(answers["prediction"][0].decode())]
        for place in places[:_MOST_TAGS]:
            yield Target(own, place, f"{start}{own.classes[place]} {chances[place]:.2f}")


def _variants(image: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the image with each cell hidden, and then with only each cell shown.

    What is hidden gets the median colour, and fades into it, since a model reacts to sharp edges.
    """
    plain = known_median(image[::2, ::2].reshape(-1, image.shape[-1]))
    detail = image - plain
    down, across = (
        (2.2 - 2 * abs((np.arange(n) + 0.5) * _CELLS / n - 0.5 - np.arange(_CELLS)[:, None]))
        .clip(0, 1)
        .astype(np.float32)
        for n in image.shape[:2]
    )
    for is_hidden, rows, columns in itertools.product((True, False), down, across):
        window = np.outer(rows, columns)[..., None]
        yield _like(image, plain + detail * (1 - window if is_hidden else window))


def _shrunk(values: np.ndarray, side: int) -> np.ndarray:
    if max(values.shape[:2]) <= side:
        return values
    size = [max(round(own * side / max(values.shape[:2])), 1) for own in values.shape[:2]]
    return _like(values, tf.image.resize(values, size, antialias=True).numpy())


def _like(image: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (values.round().clip(0, 255) if image.dtype == np.uint8 else values).astype(image.dtype)


def _encoded(image: np.ndarray) -> bytes:
    if image.dtype != np.uint8:
        return arrays.encode(image)
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=0)
    return buffer.getvalue()
