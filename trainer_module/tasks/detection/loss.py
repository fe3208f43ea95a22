"""The detector's loss, and its assignment of true boxes to locations.

A place is one location on the feature pyramid. Boxes are x0, y0, x1, y1.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from trainer_module.data.tensors import Tensors

_RADIUS = 1.5  # In strides: how near a box's centre a place must be.
_STRIDES_ACROSS = 5  # A box belongs to the level on which it is about this many strides across.
_BOX_WEIGHT = 2.0
_CHOICE_WEIGHT = 0.2
_MOST_IMBALANCE = 100
_FAR = 1e9


def detection_loss(batch: Tensors, predictions: Tensors, class_counts: Sequence[int]) -> Tensors:
    """Returns each image's focal loss plus GIoU loss.

    The target of the focal loss is the box's IoU, so that a better box gets a higher score. With
    that loss alone, a model may settle on giving every class the same score at an object. A
    cross-entropy among the classes prevents that.
    """
    logits, places = predictions["logits"], predictions["places"][0]
    is_crowd = batch["crowds"] > 0
    chosen, is_positive = _assign(places, batch["boxes"], (batch["classes"] >= 0) & ~is_crowd)
    positive = tf.cast(is_positive, tf.float32)
    overlap, general = _overlaps(
        predictions["boxes"], tf.gather(batch["boxes"], chosen, batch_dims=1)
    )
    own_class = tf.one_hot(tf.gather(batch["classes"], chosen, batch_dims=1), logits.shape[-1])
    target = own_class * (positive * tf.stop_gradient(overlap))[..., None]
    focal = (
        tf.nn.sigmoid_cross_entropy_with_logits(target, logits) * (target - tf.sigmoid(logits)) ** 2
    )
    weights = class_weights(class_counts)
    focal *= weights
    positive *= tf.reduce_sum(own_class * weights, axis=2)
    in_crowd = tf.reduce_any(_are_inside(places, batch["boxes"]) & is_crowd[:, None], axis=2)
    focal = tf.reduce_sum(focal, axis=2) * tf.cast(is_positive | ~in_crowd, tf.float32)

    # Each image is normalised alone, so that the loss does not depend on the number of replicas.
    count = tf.maximum(tf.reduce_sum(positive, axis=1), 4.0)
    choice = positive * tf.nn.softmax_cross_entropy_with_logits(own_class, logits)
    class_loss = tf.reduce_sum(focal + _CHOICE_WEIGHT * choice, axis=1) / count
    box_loss = tf.reduce_sum(positive * (1 - general), axis=1) / count
    total = class_loss + _BOX_WEIGHT * box_loss
    return {"loss": total, "class_loss": class_loss, "box_loss": box_loss}


def class_weights(counts: Sequence[int]) -> np.ndarray:
    """Weights each class by the inverse root of its number of boxes, with a mean of 1 a box.

    mAP counts all classes alike, and without this a rare one is learned last or not at all.
    """
    boxes = np.maximum(counts, max(*counts, 1) / _MOST_IMBALANCE)
    return (boxes.sum() / np.sqrt(boxes).sum() / np.sqrt(boxes)).astype(np.float32)


def _assign(places: tf.Tensor, boxes: tf.Tensor, is_real: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the nearest eligible box for each place, and whether it has one."""
    strides, sides = places[:, 2], boxes[..., 2:] - boxes[..., :2]
    ideal = tf.sqrt(tf.maximum(sides[..., 0] * sides[..., 1], 1)) / _STRIDES_ACROSS
    ideal = tf.clip_by_value(ideal, tf.reduce_min(strides), tf.reduce_max(strides))[:, None]
    is_own_level = (ideal < strides[:, None] * 1.6) & (ideal > strides[:, None] / 1.6)
    centres = (boxes[:, None, :, :2] + boxes[:, None, :, 2:]) / 2
    across, down = (abs(places[:, axis, None] - centres[..., axis]) for axis in (0, 1))
    distance = tf.maximum(across, down) / strides[:, None]
    # The place nearest to the centre may take a box that is too thin to hold any.
    is_near = (distance <= 0.5) | ((distance < _RADIUS) & _are_inside(places, boxes))
    cost = tf.where(is_real[:, None] & is_own_level & is_near, across + down, _FAR)
    return tf.argmin(cost, axis=2), tf.reduce_min(cost, axis=2) < _FAR


def _are_inside(places: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """Returns whether each place is in each box, with the shape (images, places, boxes)."""
    x, y = places[:, 0, None], places[:, 1, None]
    left, top, right, bottom = tf.unstack(boxes[:, None], axis=-1)
    return (x > left) & (x < right) & (y > top) & (y < bottom)


def _overlaps(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns IoU and generalised IoU, which has a gradient for boxes that do not overlap."""

    def area(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        sides = tf.maximum(high - low, 0)
        return sides[..., 0] * sides[..., 1]

    lows, highs = (first[..., :2], second[..., :2]), (first[..., 2:], second[..., 2:])
    shared = area(tf.maximum(*lows), tf.minimum(*highs))
    union = area(lows[0], highs[0]) + area(lows[1], highs[1]) - shared + 1e-6
    hull = area(tf.minimum(*lows), tf.maximum(*highs)) + 1e-6
    return shared / union, shared / union - (hull - union) / hull
