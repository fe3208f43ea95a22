"""Makes a small thumbnail of each image, and tells whether two thumbnails show the same picture."""

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image

from pipeline.data.media.images import Levels, opened, pixels_of
from pipeline.data.media.rasters import upright
from pipeline.workspace.records.layout import Layout
from trainer_module.data.dataset import CONTENT

SIDE = 32
THUMBNAIL = np.dtype([("grey", np.uint8, (SIDE, SIDE)), ("colour", np.uint8, 3)])

_CENTRES = ((np.arange(SIDE) + 0.5) / SIDE).astype(np.float32)
_INNER = _CENTRES[2:-2]
_BLUR = 0.8 / SIDE
_ALIGNING_STEPS = 4
_LEAST_TEXTURED_SHARE = 0.25
_LEAST_DETAIL = 1.0
_MOST_UNEXPLAINED_DETAIL = 0.2
_MOST_LOCAL_DIFFERENCE = 1.0
_MOST_UNEXPLAINED_TEXTURE = 0.5
_LEAST_MATCHED_SHARE = 0.6
_MOST_TINT = 0.04


def thumbnails_of(rows: pa.RecordBatch, layout: Layout) -> bytes:
    """Returns each row's `THUMBNAIL`, or nothing if the rows are not pictures split by content."""
    image, split = layout.by_name.get("image"), layout.split
    is_by_content = layout.key_columns == [CONTENT] and not (split.by or split.time)
    if not (image and image.type == "image" and image.bands == 3 and is_by_content):
        return b""
    cells = rows["image"].to_pylist()
    return b"".join(thumbnail_of(cell, image.levels).tobytes() for cell in cells)


def thumbnail_of(encoded: bytes, levels: Levels = None) -> np.ndarray:
    """Returns a `THUMBNAIL`, which is all zeros if the image is too small or plain to be known."""
    found = np.zeros((), THUMBNAIL)
    with opened(encoded) as image:
        if min(image.width, image.height) < SIDE:
            return found
        if isinstance(image, Image.Image) and image.format in ("JPEG", "MPO"):
            image.draft("RGB", (3 * SIDE, 3 * SIDE))
            turn = image.getexif().get(ExifTags.Base.Orientation, 1)
            pixels = upright(np.asarray(image.convert("RGB")), turn)
        else:
            pixels = pixels_of(encoded, levels)["pixels"]
    small = Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    grey = np.asarray(small.convert("L"), np.int16)
    # Different drawings and gradients can match closely, but they are smooth nearly all over.
    if (_bends(grey) >= 2).mean() >= _LEAST_TEXTURED_SHARE:
        found["grey"], found["colour"] = grey, np.asarray(small).mean(axis=(0, 1)).round()
    return found


def sampling(places: np.ndarray, blur: float = _BLUR) -> np.ndarray:
    """Returns the weights that read a thumbnail's row or column at `places`, from 0 to 1."""
    distances = (places.clip(0, 1)[..., None] - _CENTRES) / np.float32(blur)
    weights = np.exp(-0.5 * np.minimum(distances**2, 50))
    return weights / weights.sum(axis=-1, keepdims=True)


def are_copies(parts: np.ndarray, wholes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Tells for each pair of thumbnails whether the first shows about that window of the second.

    A window is (top, left, height, width), from 0 to 1. It is refined by least squares, along with
    the sharpness and a curve between the two images' grey levels. What is left must be small beside
    the fine detail, overall and in every place, so that a shared background does not make copies.
    """
    target, whole = _read(parts["grey"], _INNER, _INNER), wholes["grey"].astype(np.float32)
    windows, flat = windows.astype(np.float32), target.reshape(len(target), -1, 1)
    for _ in range(_ALIGNING_STEPS):
        rows, columns = (windows[:, [n]] + windows[:, [n + 2]] * _INNER for n in (0, 1))
        seen = _read(whole, rows, columns)
        seen = (seen - seen.mean((1, 2), keepdims=True)) / (seen.std((1, 2), keepdims=True) + 1e-3)
        down, across = np.gradient(seen, axis=(1, 2))
        moves = [down, across, down * _INNER[:, None], across * _INNER]
        sharpening = np.gradient(down, axis=1) + np.gradient(across, axis=2)
        terms = np.stack(
            [*moves, seen, seen**2, seen**2 * seen, np.ones_like(seen), sharpening], axis=1
        )
        terms = terms.reshape(len(target), 9, -1)
        fit = np.linalg.solve(terms @ terms.mT + np.eye(9, dtype=np.float32) / 100, terms @ flat)
        steps = fit[:, :4, 0] / np.maximum(fit[:, 4], 1) / SIDE
        windows += steps.clip(-0.05, 0.05) * np.tile(windows[:, 2:], 2)
    left = (flat - terms.mT @ fit).reshape(target.shape)
    detail = np.sqrt((_fine(target) ** 2).mean((1, 2)))
    is_matched = _texture(left) < _MOST_UNEXPLAINED_TEXTURE * _texture(target)
    colours = [own["colour"] + 1.0 for own in (parts, wholes)]
    tints = [colour / colour.sum(axis=1, keepdims=True) for colour in colours]
    return (
        (detail >= _LEAST_DETAIL)
        & (np.sqrt((_fine(left) ** 2).mean((1, 2))) < _MOST_UNEXPLAINED_DETAIL * detail)
        & (abs(_fine(left)).max((1, 2)) < _MOST_LOCAL_DIFFERENCE * detail)
        & (is_matched.mean((1, 2)) >= _LEAST_MATCHED_SHARE)
        & (abs(tints[0] - tints[1]).max(axis=1) < _MOST_TINT)
    )


def _read(greys: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return sampling(rows) @ greys.astype(np.float32, copy=False) @ sampling(columns).mT


def _fine(images: np.ndarray) -> np.ndarray:
    """Returns what a blur removes."""
    blur = sampling(_INNER, 2 / SIDE)[:, 2:-2]
    blur /= blur.sum(axis=1, keepdims=True)
    return images - blur @ images @ blur.T


def _bends(images: np.ndarray) -> np.ndarray:
    return abs(np.diff(np.diff(images, axis=-1), axis=-2))


def _texture(images: np.ndarray) -> np.ndarray:
    """Returns the strength of the finest detail in each block of three by three pixels."""
    return _bends(images).reshape(len(images), 9, 3, 9, 3).mean(axis=(2, 4))
