"""Checks an encoded image, and brings it into a format that the served model decodes."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pipeline.media.importer import OMISSIONS, Example, FaultyExampleError
from trainer_module.vision.settings import MAX_PIXELS

Levels = tuple[float, float] | None
"""The values for black and for white, in images of more than eight bits."""

_MAX_BYTES = 2**28
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")
_SIXTEEN_BITS = (0.0, 65535.0)
_CLIPPED = "values outside data.levels, in so many images"


def image_in(path: Path, levels: Levels = None) -> Example:
    return checked_image(content_of(path), levels)


def content_of(path: Path) -> bytes:
    if path.stat().st_size > _MAX_BYTES:
        raise FaultyExampleError(f"it is over the limit of {_MAX_BYTES // 2**20} MB")
    return path.read_bytes()


def checked_image(encoded: bytes, levels: Levels = None) -> Example:
    """The "image", and its upright "width" and "height" and mean "brightness" for validation."""
    with opened(encoded) as image:
        turn = image.getexif().get(ExifTags.Base.Orientation, 1)
        width, height = image.size[:: -1 if turn in (5, 6, 7, 8) else 1]
        found = {"width": width, "height": height, "_turn": turn} | _depth_of(
            image, encoded, levels
        )
        if image.format in ("JPEG", "MPO") and (turn == 1 or _is_plainly_turned(encoded, turn)):
            image.draft("RGB", (32, 32))  # This still reads every byte, so it finds a cut file.
        elif image.format == "PNG" and turn == 1:
            Image.open(io.BytesIO(encoded)).verify()
        else:
            encoded = as_png(_pixels(ImageOps.exif_transpose(image), levels))
        return found | {"image": encoded, "brightness": float(_pixels(image, levels).mean())}


def pixels_of(encoded: bytes, levels: Levels = None) -> Example:
    """The upright "pixels", with eight bits for each of three channels."""
    with opened(encoded) as image:
        pixels = _pixels(ImageOps.exif_transpose(image), levels)
        return {"pixels": pixels, **_depth_of(image, encoded, levels)}


def levels_for(ranges: list[tuple[float, float]]) -> Levels:
    """From the least and the greatest value of some images, with room for the others."""
    if not ranges:
        return None
    least, most = min(low for low, _ in ranges), max(high for _, high in ranges)
    if least >= 0 and 0.5 <= most <= 1:
        return 0, 1
    room = (most - least or abs(most) or 1) / 4
    return max(least - room, 0) if least >= 0 else least - room, most + room


def as_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


@contextmanager
def opened(encoded: bytes) -> Iterator[Image.Image]:
    too_large = FaultyExampleError(f"the image is over the limit of {MAX_PIXELS:,} pixels")
    try:
        with Image.open(io.BytesIO(encoded), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise FaultyExampleError("it is not an image, or is corrupt") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise FaultyExampleError(f"the image is corrupt: {error}") from None


def _is_plainly_turned(encoded: bytes, turn: int) -> bool:
    """Versions of format 1 find an orientation only as a short number in the first 4 KB."""
    if turn not in range(1, 9):
        return False
    entries = (b"\1\x12\0\3\0\0\0\1\0%c" % turn, b"\x12\1\3\0\1\0\0\0%c\0" % turn)
    block = re.search(rb"(?s)Exif\0\0.*", encoded[:4000])
    return bool(block and any(entry in block[0] for entry in entries))


def _depth_of(image: Image.Image, encoded: bytes, levels: Levels) -> Example:
    """The "_range" of an image that has more than eight bits."""
    if _is_deep(image):
        values = np.asarray(image)
        values = values[np.isfinite(values)]
    elif image.format == "PNG" and encoded[24] == 16:  # Pillow keeps the upper bits of colours.
        upper = np.asarray(image.convert("RGB"))
        values = 256.0 * np.array([upper.min(), upper.max() + 1.0])
    else:
        return {}
    if not values.size:
        raise FaultyExampleError("none of its pixels is a number")
    is_clipped = levels and ((values < levels[0]) | (values > levels[1])).mean() > 0.01
    ends = float(values.min()), float(values.max())
    return {"_range": ends, OMISSIONS: [_CLIPPED] if is_clipped else []}


def _is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _pixels(image: Image.Image, levels: Levels) -> np.ndarray:
    if _is_deep(image) and (levels or image.mode.startswith("I;16")):
        black, white = levels or _SIXTEEN_BITS
        shares = (np.nan_to_num(np.asarray(image, np.float32), nan=black) - black) / (white - black)
        image = Image.fromarray(np.rint(255 * shares.clip(0, 1)).astype(np.uint8))
    return np.asarray(image.convert("RGB"))
