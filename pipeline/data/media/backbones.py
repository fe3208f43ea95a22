"""Chooses the backbone that `headrace init` writes for a set of images."""

import re
from typing import Any

import numpy as np

from pipeline.data.survey import Survey
from trainer_module.vision import hub

_CHOOSES_A_NETWORK = {"pretrained", "freeze_backbone", "widths", "blocks", "pooling"}
_STEERING = re.compile("angle|steer", re.IGNORECASE)
_SIDES = {"left", "right"}
_LONG_SIDE, _STEP = 320, 16


def for_whole_images(found: Survey, given: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings of a frozen transformer, unless the label says where things are.

    Small images are enlarged too, because the transformer sees more in them that way.
    """
    labels = found.dataset().label.each
    is_steering = any(_STEERING.search(own.name) and not own.classes for own in labels)
    is_steering |= {name.lower() for name in found.classes} >= _SIDES
    if is_steering and given["type"] != "embedding":
        return {}
    return _frozen(hub.FOR_FEATURES, found, given, size=224)


def for_boxes(found: Survey, given: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings of a frozen ResNet, and a size that wastes no time on black bars."""
    sides = np.column_stack([found.sample[name] for name in ("height", "width")]).astype(float)
    shares = (sides / sides.max(axis=1, keepdims=True)).max(axis=0, initial=0)
    size = [int(steps) * _STEP for steps in np.ceil(shares * _LONG_SIDE / _STEP)]
    is_oblong = 0 < min(size) < _LONG_SIDE
    return _frozen(hub.FOR_BOXES, found, given) | ({"size": size} if is_oblong else {})


def _frozen(model: str, found: Survey, given: dict[str, Any], **more: Any) -> dict[str, Any]:
    if given.keys() & _CHOOSES_A_NETWORK or found.dataset().column("image").bands != 3:
        return {}
    return {"pretrained": model, "freeze_backbone": True, **more}
