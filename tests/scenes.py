"""Writes small GeoTIFF scenes for the tests."""

import numpy as np
import rasterio
from rasterio.transform import from_origin

WEST, NORTH = 465_000, 5_080_000


def write(path, values, pixel=10, west=WEST, north=NORTH, valid=None, **profile):
    """Writes an array of (height, width) or (bands, height, width). `valid` is a mask band."""
    values = values[None] if values.ndim == 2 else values
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    place = {"crs": "EPSG:32633", "transform": from_origin(west, north, pixel, pixel)}
    with rasterio.open(path, "w", "GTiff", dtype=values.dtype, **shape, **place | profile) as file:
        file.write(values)
        if valid is not None:
            file.write_mask(valid)
    return path


def fields(height=96, width=96, seed=0):
    """Class ids 1 and 2, in squares of eight pixels."""
    coarse = np.random.default_rng(seed).integers(1, 3, (height // 8 + 1, width // 8 + 1))
    return np.kron(coarse, np.ones((8, 8)))[:height, :width].astype(np.uint8)


def numbered(height=96, width=96):
    """Two bands: each pixel's row and its column."""
    return np.indices((height, width)).astype(np.uint16)
