"""Chooses the backbone that `headrace init` writes for a set of images."""

import io
from typing import Any

import numpy as np
from PIL import Image

from pipeline.data.survey import Survey
from trainer_module.tasks.image_classification.settings import STEERING
from trainer_module.vision import hub

_CHOOSES_A_NETWORK = {"pretrained", "freeze_backbone", "widths", "blocks", "pooling"}
_SIDES = {"left", "right"}
_LONG_SIDE, _STEP = 320, 16
_TINY_SIDE = 32


def for_whole_images(found: Survey, given: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings of a frozen transformer, unless the label says where things are.

    Small photos are enlarged, because the transformer sees more in them that way. Tiny grey
    pictures, such as digits, are nothing like its photos, and a small convnet learns them better.
    """
    labels = found.dataset().label.each
    is_steering = any(STEERING.search(own.name) and not own.classes for own in labels)
    is_steering |= {name.lower() for name in found.classes} >= _SIDES
    if given["type"] != "embedding":
        if is_steering:
            return {}
        if _are_tiny_and_grey(found) and "pretrained" not in given:
            return {"size": _TINY_SIDE}
    return _frozen(hub.FOR_FEATURES, found, given, size=224)


def for_boxes(found: Survey, given: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings of a frozen ResNet, and a size that wastes no time on black bars."""
    sides = _sides(found)
    shares = (sides / sides.max(axis=1, keepdims=True)).max(axis=0, initial=0)
    size = [int(steps) * _STEP for steps in np.ceil(shares * _LONG_SIDE / _STEP)]
    is_oblong = 0 < min(size) < _LONG_SIDE
    return _frozen(hub.FOR_BOXES, found, given) | ({"size": size} if is_oblong else {})


def _are_tiny_and_grey(found: Survey) -> bool:
    if found.dataset().column("image").bands != 3 or _sides(found).max(initial=0) >= _TINY_SIDE:
        return False
    images = (Image.open(io.BytesIO(own)) for own in found.sample["image"].to_pylist())
    return not any(np.ptp(np.asarray(image.convert("RGB")), axis=2).any() for image in images)


def _sides(found: Survey) -> np.ndarray:
    return np.column_stack([found.sample[name] for name in ("height", "width")]).astype(float)


def _frozen(model: str, found: Survey, given: dict[str, Any], **more: Any) -> dict[str, Any]:
    if given.keys() & _CHOOSES_A_NETWORK or found.dataset().column("image").bands != 3:
        return {}
    return {"pretrained": model, "freeze_backbone": True, **more}
