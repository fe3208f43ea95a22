"""Works out what mirroring an image does to its label, for `task.flip`."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from trainer_module.data.dataset import Label
from trainer_module.tasks.image_classification.settings import STEERING, Flip

_SPEED = re.compile("throttle|speed|brake", re.IGNORECASE)


def mirrored(encoded: tf.Tensor, label: Label, flip: Flip) -> tf.Tensor | None:
    """Returns the encoded label of the mirrored image, or None if images must not be mirrored."""
    if flip in ("none", "plain"):
        return encoded if flip == "plain" else None
    if not label.classes:
        return _mirrored_values(encoded, label.each, flip)
    if (order := _swapped(label.classes, flip)) is None:
        return None
    if label.has_tags:
        return tf.gather(encoded, order, axis=1)
    return tf.gather(tf.constant(order, encoded.dtype), encoded)


def _mirrored_values(encoded: tf.Tensor, labels: Sequence[Label], flip: Flip) -> tf.Tensor | None:
    """Negates the angles among one or several labels, and swaps labels named left and right."""
    numbers = {own.name for own in labels if not own.classes}
    negated = set(filter(STEERING.search, numbers))
    if flip == "negate" and not negated:
        negated = numbers
    # Any other number might be a position, which mirroring would change in an unknown way.
    unknown = {name for name in numbers - negated if not _SPEED.search(name)}
    order = _swapped([own.name for own in labels], flip) if labels[1:] else [0]
    if order is None or (flip == "auto" and numbers and (unknown or not negated)):
        return None
    signs = np.array([-1 if own.name in negated else 1 for own in labels], np.float32)
    means, deviations = np.array([[own.mean, own.deviation] for own in labels], np.float32).T
    plain = tf.reshape(encoded, [-1, len(labels)]) * deviations + means
    standardised = (tf.gather(signs * plain, order, axis=1) - means) / deviations
    return tf.reshape(standardised, tf.shape(encoded))


def _swapped(names: Sequence[str], flip: Flip) -> list[int] | None:
    """Returns the position of each name's mirror image, or None if one of those is lacking."""
    swaps: Mapping[str, str] = {name: _other_side(name) for name in names}
    if isinstance(flip, dict):
        swaps = flip | {other: name for name, other in flip.items()}
    others = [swaps.get(name, name) for name in names]
    return list(map(names.index, others)) if set(others) <= set(names) else None


def _other_side(name: str) -> str:
    sides = {"left": "right", "Left": "Right", "LEFT": "RIGHT"}
    sides |= {right: left for left, right in sides.items()}
    return re.sub(f"(?<![A-Za-z])({'|'.join(sides)})(?![a-z])", lambda word: sides[word[0]], name)
