"""Measures an image's brightness, sharpness and colour, by which a broken camera shows."""

import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

from pipeline.data.media.images import pixels_of
from trainer_module.data import arrays
from trainer_module.data.dataset import Column

BRIGHTNESS, SHARPNESS, COLOURS = 0, 1, slice(2, None)
"""Where each measure is in an image's row of measures."""
SIDE = 128
"""Larger images are shrunk to this shorter side, so that size and JPEG quality matter little."""

_MOST_FRAMES = 5
_THUMBNAIL = (192, 192)

AnyColumn = TypeVar("AnyColumn", bound=Column)


def picture_column(columns: Iterable[AnyColumn]) -> AnyColumn | None:
    """Returns the first feature that holds an image, or an array of bands or frames."""
    features = (column for column in columns if column.role == "feature")
    return next((c for c in features if c.type == "image" or _holds_frames(c)), None)


def measure_names(column: Column) -> list[str]:
    count = column.bands if column.type == "image" else column.shape[-1] or 0
    bands = ["red", "green", "blue"] if count == 3 else [f"band_{n + 1}" for n in range(count)]
    return ["brightness", "sharpness", *bands]


def measures_of(cells: Sequence[bytes], column: Column, side: int = SIDE) -> np.ndarray:
    """Returns a row for each cell, in the order of `measure_names`.

    A channel's colour is its mean over the mean of all channels, so grey has 1 in each. A series
    of frames or dates gets the median of a few of them.
    """
    found = np.zeros((len(cells), len(measure_names(column))), np.float32)
    for row, cell in zip(found, cells, strict=True):
        each = [_measures(frame, side) for frame in _frames(cell, column, side)]
        row[:] = np.median(each, axis=0) if each[1:] else each[0]
    return found


def shorter_side(cell: bytes, column: Column) -> int:
    return int(min(_frames(cell, column, SIDE)[0].shape[:2]))


def thumbnail_of(cell: bytes, column: Column) -> bytes:
    """Returns a small JPEG. Of an array, it shows the first frame's first three bands."""
    frame = _frames(cell, column, SIDE, upright=True)[0]
    frame = frame[..., :3] if frame.shape[2] >= 3 else frame[..., [0, 0, 0]]
    if frame.dtype != np.uint8:
        low, high = np.array(column.band_levels[:3] or [(frame.min(), frame.max())]).T
        frame = (255 * ((frame - low) / np.maximum(high - low, 1e-9)).clip(0, 1)).astype(np.uint8)
    picture, buffer = Image.fromarray(frame), io.BytesIO()
    picture.thumbnail(_THUMBNAIL)
    picture.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def _holds_frames(column: Column) -> bool:
    is_numeric = column.type == "array" and not column.holds_bytes
    return is_numeric and len(column.shape) in (3, 4) and bool(column.shape[-1])


def _frames(cell: bytes, column: Column, side: int, upright: bool = False) -> list[np.ndarray]:
    """Returns arrays of (height, width, bands). The blank dates that pad a series are left out."""
    if column.type == "image" and not column.band_levels:
        if not cell.startswith(b"\xff\xd8"):
            return [pixels_of(cell, column.levels)["pixels"]]
        with Image.open(io.BytesIO(cell), formats=["JPEG"]) as image:
            image.draft("RGB", (side * 3 // 2,) * 2)  # This decodes a large photo at a small size.
            if upright:
                with suppress(Exception):  # Pillow fails in many ways on damaged EXIF data.
                    ImageOps.exif_transpose(image, in_place=True)
            return [np.asarray(image.convert("RGB"))]
    values = arrays.decode(cell)
    if not values.size:
        return [np.zeros((1, 1, values.shape[-1]), np.uint8)]
    frames = list(values.reshape(-1, *values.shape[-3:]))
    frames = [frame for frame in frames if (abs(frame) > 0).any()] or frames[:1]
    chosen = frames[:: -(-len(frames) // _MOST_FRAMES)]
    return list(map(_filled, chosen))


def _filled(frame: np.ndarray) -> np.ndarray:
    """Gives pixels without data their band's mean, so that they do not count as dark."""
    if (is_known := np.isfinite(frame)).all():
        return frame
    means = np.where(is_known, frame, 0).sum(axis=(0, 1)) / is_known.sum(axis=(0, 1)).clip(1)
    return np.where(is_known, frame, means).astype(frame.dtype)


def _measures(frame: np.ndarray, side: int) -> list[float]:
    height, width, bands = frame.shape
    if frame.dtype == np.uint8 and bands == 3:
        grey = Image.fromarray(frame).convert("L")
    else:
        grey = Image.fromarray(frame.mean(axis=2, dtype=np.float32))
    if (scale := side / min(height, width)) < 1:
        size = round(width * scale), round(height * scale)
        grey = grey.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
    step = max(min(height, width) // 48, 1)
    means = np.abs(frame[::step, ::step].astype(np.float64)).mean(axis=(0, 1))
    colours = means / brightness if (brightness := means.mean()) else np.ones(bands)
    return [brightness, _sharpness(np.asarray(grey, np.float64)), *colours]


def _sharpness(grey: np.ndarray) -> float:
    """Returns how abruptly edges change: the second differences' size over the first ones'.

    Contrast cancels out. The lesser of the two directions counts, because motion blurs only one.
    """
    ratios = []
    for axis in (axis for axis in (0, 1) if grey.shape[axis] > 2):
        first = np.diff(grey, axis=axis)
        if energy := np.square(first).mean():
            ratios.append(np.sqrt(np.square(np.diff(first, axis=axis)).mean() / energy))
    return float(min(ratios, default=0))
