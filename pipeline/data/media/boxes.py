"""The base of the importers of boxes, and the geometry that they share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pipeline.data.media.importer import OMISSIONS, Example, FaultyExampleError, Importer

_SLACK = 0.01  # The share of a side by which labelling tools may overshoot an edge.
_NO_AREA = "boxes without an area"
_CROWD_FLAGS = ("iscrowd", "is_crowd", "ignore", "difficult")
_ANGLES = ("rotation", "angle", "theta")


class Box(NamedTuple):
    name: str
    corners: Sequence[float]
    """Left, top, right and bottom, in pixels."""
    is_crowd: bool = False
    """Whether it marks a crowd, for which neither a detection nor a miss is scored."""
    is_rotated: bool = False
    """Whether it encloses a rotated box, so that its corners may lie outside the image."""


class BoxImporter(Importer):
    kind = "boxes"
    default_label = "classes"
    free_axes: ClassVar[dict[str, int]] = {"boxes": 1}
    task: ClassVar[dict[str, Any]] = {"type": "detection"}

    def with_boxes(
        self, image: Example, boxes: Sequence[Box], stated_size: Sequence[float] = (0, 0)
    ) -> Example:
        """Returns the example with its boxes, checked against the image and clipped to it."""
        size = [image["width"], image["height"]]
        if list(stated_size) == stored_size(image) != size:
            boxes = made_upright(boxes, image)  # The tool that drew them did not turn the photo.
        elif all(stated_size) and list(stated_size) != size:
            stated = " x ".join(f"{side:g}" for side in stated_size)
            raise FaultyExampleError(
                f"the image is {size[0]} x {size[1]}, but its boxes are for {stated}"
            )
        kept = []
        for box in boxes:
            corners = _clipped(box, size)
            if (corners[2:] > corners[:2]).all():
                is_crowd = box.is_crowd and self.options.crowds != "objects"
                kept.append((" ".join(box.name.split()), [*corners, is_crowd]))
        rows = np.array([row for _, row in kept], np.float32).reshape(-1, 5)
        if rows.size and rows[:, :4].max() <= 1 and (rows[:, :4] % 1).any():
            raise FaultyExampleError("its boxes seem to be in shares of the image, not in pixels")
        return {
            **image,
            "boxes": rows,
            self.label: [name for name, _ in kept],
            "box_count": len(kept),
            OMISSIONS: [*image.get(OMISSIONS, ()), *[_NO_AREA] * (len(boxes) - len(kept))],
        }


def around_points(points: Any) -> list[float]:
    """Returns the corners of the box around points given as x, y, x, y and so on."""
    pairs = np.array(points, float).reshape(-1, 2)
    return [*pairs.min(axis=0).tolist(), *pairs.max(axis=0).tolist()]


def rotated(box: Box, degrees: float) -> Box:
    """Returns the upright box that encloses this one after a rotation about its centre."""
    if not degrees % 180:
        return box
    left, top, right, bottom = box.corners
    cos, sin = (round(abs(part(math.radians(degrees))), 12) for part in (math.cos, math.sin))
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return box._replace(corners=[x - across, y - down, x + across, y + down], is_rotated=True)


def with_fields(box: Box, fields: Mapping[str, Any], attributes: Mapping[str, Any]) -> Box:
    """Applies the crowd flags and the rotation of a COCO or VOC object to its box.

    CVAT writes a "rotation" among the `attributes`, in degrees about the centre. An angle among the
    object's own `fields` raises `ValueError`, because tools differ in its unit, in its pivot and in
    whether the box already includes it.
    """
    for name in _ANGLES:
        if _number(fields.get(name)):
            raise ValueError(
                f'the box of "{box.name}" has the {name} {fields[name]}, whose unit and pivot '
                "differ between tools. Export upright boxes or polygons"
            )
    flags = (str(given.get(name)) for given in (fields, attributes) for name in _CROWD_FLAGS)
    is_crowd = any(flag.strip().lower() in ("true", "yes") or _number(flag) > 0 for flag in flags)
    return rotated(box._replace(is_crowd=is_crowd), _number(attributes.get("rotation")))


def stored_size(image: Example) -> list[int]:
    """Returns the width and height before the image is turned by its EXIF orientation."""
    return [image["width"], image["height"]][:: -1 if image["_turn"] in range(5, 9) else 1]


def made_upright(boxes: Sequence[Box], image: Example) -> list[Box]:
    """Applies the image's EXIF orientation to boxes that were drawn on the stored pixels."""

    def turned(left: float, top: float, right: float, bottom: float) -> list[float]:
        if image["_turn"] in (5, 6, 7, 8):
            left, top, right, bottom = top, left, bottom, right
        if image["_turn"] in (2, 3, 6, 7):
            left, right = image["width"] - right, image["width"] - left
        if image["_turn"] in (3, 4, 7, 8):
            top, bottom = image["height"] - bottom, image["height"] - top
        return [left, top, right, bottom]

    return [box._replace(corners=turned(*box.corners)) for box in boxes]


def _clipped(box: Box, size: list[int]) -> np.ndarray:
    """Returns the box's corners clipped to the image, or raises if the box is invalid."""
    corners, limits = np.array(box.corners, float), np.array(size * 2)
    described = f'the box of "{box.name}" at {", ".join(f"{c:g}" for c in corners)}'
    slack = np.maximum(_SLACK * limits, 2)
    checked = np.tile((corners[:2] + corners[2:]) / 2, 2) if box.is_rotated else corners
    if not ((checked >= -slack) & (checked <= limits + slack)).all():
        raise FaultyExampleError(f"{described} is outside the image of {size[0]} x {size[1]}")
    if (corners[2:] < corners[:2]).any():
        raise FaultyExampleError(f"{described} ends before it starts")
    if not box.name.strip():
        raise FaultyExampleError(f"{described} has no class")
    return corners.clip(0, limits)


def _number(value: Any) -> float:
    """Returns the value as a number, or 0: a user's own attribute may have the same name."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return 0
