"""Checks an encoded image, and converts it to a format that the served model can decode."""

import io
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from headrace_common.errors import counted
from pipeline.data.media.importer import OMISSIONS, Example, FaultyExampleError
from pipeline.data.media.rasters import Raster, is_tiff
from trainer_module.data import arrays
from trainer_module.vision.settings import MAX_PIXELS

Levels = tuple[float, float] | None
"""The values for black and for white, in images of more than eight bits."""

_MAX_BYTES = 2**28
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")
_SIXTEEN_BITS = (0.0, 65535.0)
CLIPPED = "values outside data.levels, which were clipped. Images affected"
_TRANSPARENCY = "the alpha band of partly transparent images. Images affected"


def image_in(path: Path, levels: Levels = None, bands: int | None = 3) -> Example:
    return checked_image(content_of(path), levels, bands)


def content_of(path: Path) -> bytes:
    if path.stat().st_size > _MAX_BYTES:
        raise FaultyExampleError(f"it is over the limit of {_MAX_BYTES // 2**20} MB")
    return path.read_bytes()


def checked_image(encoded: bytes, levels: Levels = None, bands: int | None = 3) -> Example:
    """Returns the "image", with its upright "width" and "height" and its mean "brightness".

    `bands` is how many bands the model takes, or None if that is not yet decided. An image with
    more than three becomes an array of its own values, with their "_band_ranges".
    """
    with opened(encoded) as image:
        if (bands or 0) > 3 or (bands is None and _has_many_bands(image, encoded)):
            return _as_array(encoded, bands)
        if isinstance(image, Raster):
            found = _as_picture(image, levels)
            pixels = found.pop("pixels")
            size = {"width": pixels.shape[1], "height": pixels.shape[0]}
            return size | found | {"image": as_png(pixels), "brightness": float(pixels.mean())}
        turn = image.getexif().get(ExifTags.Base.Orientation, 1)
        width, height = image.size[:: -1 if turn in (5, 6, 7, 8) else 1]
        found = {"width": width, "height": height, "_turn": turn} | _lost_in_rgb(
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
    """Returns the upright "pixels", with eight bits for each of three channels."""
    with opened(encoded) as image:
        if isinstance(image, Raster):
            return _as_picture(image, levels)
        turn = image.getexif().get(ExifTags.Base.Orientation, 1)
        pixels = _pixels(ImageOps.exif_transpose(image), levels)
        return {"pixels": pixels, "_turn": turn, **_lost_in_rgb(image, encoded, levels)}


def raster_in(encoded: bytes, even_a_picture: bool = False) -> Example | None:
    """Returns the upright "pixels" of a TIFF file as float32, with every band unscaled.

    Returns None for another format, and for a picture of which `pixels_of` drops no band.
    """
    if not is_tiff(encoded):
        return None
    with opened(encoded) as image:
        if isinstance(image, Raster):
            raster = image
        elif even_a_picture or _is_transparent(image):
            raster = Raster(encoded)
        else:
            return None
        return {"pixels": raster.measurements(), "_turn": raster.turn}


def levels_for(ranges: list[tuple[float, float]]) -> Levels:
    """Returns black and white from the value ranges of sampled images, with a margin."""
    if not ranges:
        return None
    least, most = min(low for low, _ in ranges), max(high for _, high in ranges)
    if least >= 0 and 0.5 <= most <= 1:
        return 0, 1
    room = (most - least or abs(most) or 1) / 4
    return max(least - room, 0) if least >= 0 else least - room, most + room


def size_in_pixels(image: Image.Image | Raster) -> int:
    """Returns the image's size in memory, counted in pixels of three bytes."""
    return image.width * image.height * (image.bands * 4 if isinstance(image, Raster) else 3) // 3


def as_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


@contextmanager
def opened(encoded: bytes) -> Iterator[Image.Image | Raster]:
    """Reads only the header. A TIFF file that Pillow cannot read whole is a `Raster`."""
    too_large = FaultyExampleError(f"the image is over the limit of {MAX_PIXELS:,} pixels")
    try:
        with _open(encoded) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise FaultyExampleError("it is not an image, or is corrupt") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise FaultyExampleError(f"the image is corrupt: {error}") from None


def _open(encoded: bytes) -> AbstractContextManager[Image.Image | Raster]:
    raster = None
    if is_tiff(encoded):
        with suppress(ValueError):  # Pillow may be more lenient, and otherwise names the damage.
            raster = Raster(encoded)
    if raster and not raster.is_picture:
        return nullcontext(raster)
    try:
        return Image.open(io.BytesIO(encoded), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        if raster is None:
            raise
        return nullcontext(raster)


def _has_many_bands(image: Image.Image | Raster, encoded: bytes) -> bool:
    if isinstance(image, Raster):
        return image.bands > 3
    return image.mode == "RGBA" and _is_alpha_a_band(image, encoded)


def _as_array(encoded: bytes, bands: int | None) -> Example:
    raster = Raster(encoded) if is_tiff(encoded) else None
    if not raster or bands not in (None, raster.bands):
        finding = f"has {counted(raster.bands, 'band')}" if raster else "is not a TIFF file"
        raise FaultyExampleError(f"it {finding}, and the model takes {bands} bands")
    values = raster.measurements()
    known = [band[np.isfinite(band)] for band in np.moveaxis(values, 2, 0)]
    if not (means := [band.mean(dtype=float) for band in known if band.size]):
        raise FaultyExampleError("none of its pixels is a number")
    return {
        "image": arrays.encode(values),
        "width": values.shape[1],
        "height": values.shape[0],
        "brightness": float(np.mean(means)),
        "_turn": raster.turn,
        # A few saturated or dead pixels must not squeeze all others into a few levels.
        "_band_ranges": [np.quantile(b, [0.001, 0.999]).tolist() if b.size else [] for b in known],
    }


def _as_picture(raster: Raster, levels: Levels) -> Example:
    """Does what `pixels_of` does, for a raster. One band is grey, and two are red and green."""
    if raster.bands > 3:
        raise _too_many_bands(f"it has {raster.bands} {raster.noun}")
    values, found = raster.measurements(), {}
    if raster.dtype != np.uint8:
        found = _range_of(values[np.isfinite(values)], levels)
        if levels is None and raster.dtype.kind == "f":
            levels = (0, 255)  # As Pillow reads one band of floats.
        values = _eight_bits(values, levels)
    if raster.bands == 2:
        values = np.pad(values, [(0, 0), (0, 0), (0, 1)])
    pixels = np.broadcast_to(values, (*values.shape[:2], 3)).astype(np.uint8)
    return {"pixels": pixels, "_turn": raster.turn, **found}


def _too_many_bands(finding: str) -> FaultyExampleError:
    return FaultyExampleError(
        f"{finding}, and this model takes three, as the live one or most other images have. Save "
        "the three that matter, as with `gdal_translate -b 1 -b 2 -b 3`, or train in a new root"
    )


def _lost_in_rgb(image: Image.Image, encoded: bytes, levels: Levels) -> Example:
    """Returns what 8-bit RGB would lose: the "_range" of deeper values, and transparency."""
    found = _depth_of(image, encoded, levels)
    if not _is_transparent(image):
        return found
    if _is_alpha_a_band(image, encoded):
        bands = len(image.getbands())
        raise _too_many_bands(f"it has {bands} bands, of which the last is more than transparency")
    return found | {OMISSIONS: [*found.get(OMISSIONS, ()), _TRANSPARENCY]}


def _is_alpha_a_band(image: Image.Image, encoded: bytes) -> bool:
    """Tells a measured fourth band, which GDAL marks as alpha, from real transparency.

    Real alpha is mostly all or nothing, and is opaque somewhere.
    """
    if not is_tiff(encoded):
        return False
    counts = image.getchannel("A").histogram()
    return not (counts[-1] and counts[0] + counts[-1] > sum(counts) / 2)


def _is_transparent(image: Image.Image) -> bool:
    return image.mode in ("RGBA", "LA") and any(image.getchannel("A").histogram()[:-1])


def _is_plainly_turned(encoded: bytes, turn: int) -> bool:
    """Tells whether every served model can read this orientation.

    Versions of format 1 find it only as a short number in the first 4 KB.
    """
    if turn not in range(1, 9):
        return False
    entries = (b"\1\x12\0\3\0\0\0\1\0%c" % turn, b"\x12\1\3\0\1\0\0\0%c\0" % turn)
    block = re.search(rb"(?s)Exif\0\0.*", encoded[:4000])
    return bool(block and any(entry in block[0] for entry in entries))


def _depth_of(image: Image.Image, encoded: bytes, levels: Levels) -> Example:
    """Returns the "_range" of an image that has more than eight bits."""
    if _is_deep(image):
        values = np.asarray(image)
        values = values[np.isfinite(values)]
    elif image.format == "PNG" and encoded[24] == 16:  # Pillow keeps the upper bits of colours.
        upper = np.asarray(image.convert("RGB"))
        values = 256.0 * np.array([upper.min(), upper.max() + 1.0])
    else:
        return {}
    return _range_of(values, levels)


def _range_of(values: np.ndarray, levels: Levels) -> Example:
    if not values.size:
        raise FaultyExampleError("none of its pixels is a number")
    is_clipped = levels and ((values < levels[0]) | (values > levels[1])).mean() > 0.01
    ends = float(values.min()), float(values.max())
    return {"_range": ends, OMISSIONS: [CLIPPED] if is_clipped else []}


def _is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _pixels(image: Image.Image, levels: Levels) -> np.ndarray:
    if _is_deep(image) and (levels or image.mode.startswith("I;16")):
        image = Image.fromarray(_eight_bits(np.asarray(image, np.float32), levels))
    return np.asarray(image.convert("RGB"))


def _eight_bits(values: np.ndarray, levels: Levels) -> np.ndarray:
    black, white = levels or _SIXTEEN_BITS
    shares = (np.nan_to_num(values, nan=black) - black) / (white - black)
    return np.rint(255 * shares.clip(0, 1)).astype(np.uint8)
