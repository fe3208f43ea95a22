"""What the importers of boxes share."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pipeline.media.importer import OMISSIONS, Example, FaultyExampleError, Importer

_SLACK = 0.01  # Of a side, and at least two pixels: labelling tools overshoot an edge slightly.
_NO_AREA = "boxes without an area"
_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
"""The EXIF orientations that swap the sides, and how each mirrors after that."""


class Box(NamedTuple):
    name: str
    corners: Sequence[float]
    """Left, top, right and bottom, in pixels."""
    is_crowd: bool = False
    """Neither finding nor missing it counts."""


class BoxImporter(Importer):
    kind = "boxes"
    default_label = "classes"
    free_axes: ClassVar[dict[str, int]] = {"boxes": 1}
    task: ClassVar[dict[str, Any]] = {"type": "detection"}

    def with_boxes(
        self, image: Example, boxes: Sequence[Box], stated_size: Sequence[float] = (0, 0)
    ) -> Example:
        size = [image["width"], image["height"]]
        if image["_turn"] in _TURNS and list(stated_size) == size[::-1] != size:
            # The tool that drew them did not turn the photo.
            boxes = [box._replace(corners=_turned(box.corners, image)) for box in boxes]
        elif all(stated_size) and list(stated_size) != size:
            stated = " x ".join(f"{side:g}" for side in stated_size)
            raise FaultyExampleError(
                f"the image is {size[0]} x {size[1]}, but its boxes are for {stated}"
            )
        limits = np.array(size * 2)
        slack = np.maximum(_SLACK * limits, 2)
        kept = []
        for box in boxes:
            corners = np.array(box.corners, float)
            described = f'the box of "{box.name}" at {", ".join(f"{c:g}" for c in corners)}'
            if not ((corners >= -slack) & (corners <= limits + slack)).all():
                raise FaultyExampleError(
                    f"{described} is outside the image of {size[0]} x {size[1]}"
                )
            if (corners[2:] < corners[:2]).any():
                raise FaultyExampleError(f"{described} ends before it starts")
            corners = corners.clip(0, limits)
            if (corners[2:] > corners[:2]).all():
                kept.append((" ".join(box.name.split()), [*corners, box.is_crowd]))
        return {
            **image,
            "boxes": np.array([row for _, row in kept], np.float32).reshape(-1, 5),
            self.label: [name for name, _ in kept],
            "box_count": len(kept),
            OMISSIONS: [*image.get(OMISSIONS, ()), *[_NO_AREA] * (len(boxes) - len(kept))],
        }


def _turned(corners: Sequence[float], image: Example) -> list[float]:
    top, left, bottom, right = corners
    mirrors_across, mirrors_down = _TURNS[image["_turn"]]
    if mirrors_across:
        left, right = image["width"] - right, image["width"] - left
    if mirrors_down:
        top, bottom = image["height"] - bottom, image["height"] - top
    return [left, top, right, bottom]
