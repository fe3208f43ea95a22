"""Draws each row's prediction on its image: boxes, a mask, or heat maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from pipeline.serving.batch.heat_maps import SIDES, heat_maps
from pipeline.serving.batch.pixels import Decoder, as_picture
from trainer_module.data.dataset import Label
from trainer_module.export.served import ServedModel
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.names import output_name
from trainer_module.vision import overlays

Painted = tuple[Image.Image, dict[str, Any]]
"""A picture, and the values that the row gains in a table of predictions."""

_LEAST_SIDE, _MOST_SIDE = 512, 4096
_HEAT_MAP_SIDE = 512


class Painter:
    """Each method takes one row, and its outputs with a first axis of length one."""

    def __init__(self, served: ServedModel, label: Label) -> None:
        self._served, self._label, self._decoder = served, label, Decoder(served.features)

    def boxes(self, row: Mapping[str, Any], outputs: Outputs) -> Painted:
        values, size = self._decoder.values(row, _MOST_SIDE // 2)
        is_kept = outputs["prediction"] != b""
        names = [name.decode() for name in outputs["prediction"][is_kept]]
        boxes, scores = outputs["boxes"][is_kept] / np.tile(size, 2), outputs["scores"][is_kept]
        image, classes = _canvas(values), self._label.classes
        return overlays.with_boxes(image, "Predicted", boxes, names, classes, scores), {}

    def mask(self, row: Mapping[str, Any], outputs: Outputs) -> Painted:
        values, _ = self._decoder.values(row, _MOST_SIDE // 2)
        names = {code: name for name, code in self._label.codes.items()}
        return overlays.with_mask(_canvas(values), outputs["prediction"][0], names), {}

    def heat(self, row: Mapping[str, Any], outputs: Outputs) -> Painted:
        values, size = self._decoder.values(row, SIDES[-1] // 2)
        maps = heat_maps(self._served.predict, values, outputs, self._label)
        image = overlays.resized(as_picture(values), _HEAT_MAP_SIDE, _HEAT_MAP_SIDE)
        panels = [
            overlays.with_heat(image, own.heat, own.target.title, own.target.place is None)
            for own in maps
        ]
        added: dict[str, Any] = {}
        if self._label.has_tags:
            added["explained_tag"] = self._label.classes[maps[0].target.place or 0]
        for own in maps if self._label.several else maps[:1]:
            for name, pixel in zip(("reason_x", "reason_y"), own.peak * size, strict=True):
                key = output_name(name, own.target.label.name) if self._label.several else name
                added[key] = int(pixel)
        return overlays.in_a_row([image, *panels]), added


def _canvas(values: np.ndarray) -> Image.Image:
    return overlays.resized(as_picture(values), _LEAST_SIDE, _MOST_SIDE)
