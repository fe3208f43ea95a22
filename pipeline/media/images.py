"""Checks an encoded image, and brings it into a format that the served model decodes."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pipeline.media.importer import Example, FaultyExampleError
from trainer_module.vision.settings import MAX_PIXELS

_MAX_BYTES = 2**28
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")
_EXIF_WITHIN_BYTES = 2**11  # The served model looks for the orientation near the start.


def image_in(path: Path) -> Example:
    return checked_image(content_of(path))


def content_of(path: Path) -> bytes:
    if path.stat().st_size > _MAX_BYTES:
        raise FaultyExampleError(f"it is over the limit of {_MAX_BYTES // 2**20} MB")
    return path.read_bytes()


def checked_image(encoded: bytes) -> Example:
    """The "image", and its upright "width" and "height" and mean "brightness" for validation."""
    with opened(encoded) as image:
        turn = image.getexif().get(ExifTags.Base.Orientation, 1)
        width, height = image.size[:: -1 if turn in (5, 6, 7, 8) else 1]
        is_turn_readable = turn == 1 or b"Exif" in encoded[:_EXIF_WITHIN_BYTES]
        if image.format in ("JPEG", "MPO") and is_turn_readable:
            image.draft("RGB", (32, 32))  # This still reads every byte, so it finds a cut file.
        elif image.format == "PNG" and turn == 1:
            Image.open(io.BytesIO(encoded)).verify()
        else:
            encoded = as_png(_pixels(ImageOps.exif_transpose(image)))
        brightness = float(_pixels(image).mean())
    return {"image": encoded, "width": width, "height": height, "brightness": brightness}


def pixels_of(encoded: bytes) -> np.ndarray:
    with opened(encoded) as image:
        return _pixels(ImageOps.exif_transpose(image))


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


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I;16"):  # Pillow would clip these, not scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB"))
