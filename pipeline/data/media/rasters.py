"""Reads TIFF files with any number and type of bands, such as GeoTIFFs and microscope stacks."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, FILETYPE, PHOTOMETRIC, PLANARCONFIG

from pipeline.data.media.importer import FaultyExampleError
from pipeline.data.media.npz import MAX_ARRAY_BYTES

_NO_DATA_TAG = 42113  # GDAL's, for the value of pixels that were not measured.
_ORIENTATION_TAG = 274
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)


def is_tiff(encoded: bytes) -> bool:
    return encoded[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def upright(pixels: np.ndarray, turn: int) -> np.ndarray:
    """Turns an array of rows and columns by an EXIF orientation."""
    pixels = pixels.swapaxes(0, 1) if turn in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


class Raster:
    """The header of a TIFF file, from which its bands can be read.

    Pages of one size count as bands. Overviews, thumbnails and GDAL's masks do not. A damaged
    file raises `ValueError`.
    """

    def __init__(self, encoded: bytes) -> None:
        self._encoded = encoded
        with self._series() as (first, *others):
            page, shape, axes = first.keyframe, first.shape, first.axes
            self._sides = axes.index("Y"), axes.index("X")
            # Given rows, columns and bands with no further word, tifffile writes a page a row.
            if axes == "QYX" and shape[2] < shape[0]:
                self._sides = 0, 1
            self.height, self.width = (shape[axis] for axis in self._sides)
            self.bands = math.prod(shape) // (self.height * self.width) * (1 + len(others))
            self.dtype = np.dtype(first.dtype)
            self.turn = int(page.tags.valueof(_ORIENTATION_TAG, 1))
            self._no_data = page.tags.valueof(_NO_DATA_TAG)
            samples = page.samplesperpixel
            self.noun = "bands" if self.bands == samples else "bands, on several pages"
            colours = 4 if page.photometric == PHOTOMETRIC.SEPARATED else 3
            colours = 1 if page.photometric in (*_GREYS, PHOTOMETRIC.PALETTE) else colours
            alphas = [kind for kind in page.extrasamples[:1] if kind != EXTRASAMPLE.UNSPECIFIED]
            is_planar = samples > 1 and page.planarconfig == PLANARCONFIG.SEPARATE
            self.is_picture = (
                self.bands == samples
                and samples <= colours + len(alphas)
                # Pillow takes each plane for one of bytes.
                and not (is_planar and self.dtype.itemsize > 1)
            )
            """Whether it has only the bands of a colour model, and perhaps alpha."""

    def read(self) -> np.ndarray:
        """Returns the stored values, upright, with the shape (height, width, bands)."""
        if self.height * self.width * self.bands * max(self.dtype.itemsize, 4) > MAX_ARRAY_BYTES:
            limit = f"{MAX_ARRAY_BYTES // 2**20:,} MB"
            raise FaultyExampleError(f"its {self.bands} bands are over the limit of {limit}")
        if self.dtype.kind not in "biuf":
            raise FaultyExampleError(f"its bands hold {self.dtype} values, not real numbers")
        with self._series() as series:
            parts = [np.moveaxis(own.asarray(maxworkers=1), self._sides, (0, 1)) for own in series]
        bands = np.concatenate([part.reshape(self.height, self.width, -1) for part in parts], 2)
        return upright(bands, self.turn)

    def measurements(self) -> np.ndarray:
        """Returns the values as float32. In signed bands, the no-data value becomes NaN."""
        stored = self.read()
        with np.errstate(over="ignore"):
            values = stored.astype(np.float32)
            if self._no_data is not None and self.dtype.kind in "if":
                with suppress(ValueError):
                    values[values == np.float32(self._no_data)] = np.nan
        return values

    @contextmanager
    def _series(self) -> Iterator[list[tifffile.TiffPageSeries]]:
        try:
            # With is_ome, a file's metadata could name other files, which tifffile would open.
            with tifffile.TiffFile(io.BytesIO(self._encoded), is_ome=False) as file:
                first, *others = file.series
                is_extra = FILETYPE.REDUCEDIMAGE | FILETYPE.MASK
                others = [own for own in others if not own.keyframe.subfiletype & is_extra]
                yield [first, *(own for own in others if own.shape == first.shape)]
        except MemoryError:
            raise
        except Exception as error:  # The parser and each codec have errors of their own.
            raise ValueError(str(error) or type(error).__name__) from None
