"""Divides the Earth into square areas, each of which goes to one split.

The squares depend only on their side. Scenes that overlap therefore agree on them, whatever their
CRS, and a new scene moves no ground to another split.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rasterio import features
from rasterio.crs import CRS
from rasterio.transform import Affine
from rasterio.windows import Window

from pipeline.data.media.geo.files import Grid, gdal, ring

_METRES_A_DEGREE = 111_320
_DEGREES = CRS.from_epsg(4326)
_MARGIN_SHARE, _MOST_MARGIN_PIXELS = 1 / 32, 16


def footprint(grid: Grid) -> tuple[float, float, float, float]:
    """Returns the west, south, east and north limits: degrees, or off the Earth its own units."""
    x, y = grid.outline(_DEGREES if _is_on_earth(grid) else None)
    if _is_on_earth(grid):
        if not (np.isfinite(x).all() and np.isfinite(y).all()):  # A map of the whole world.
            return -180, -90, 180, 90
        x = np.unwrap(x, period=360)
        x = x + 360 if x.min() < -180.5 else x
        if abs(x[-1] - x[0]) > 180:  # The border goes around a pole.
            return (-180, y.min(), 180, 90) if y[0] > 0 else (-180, -90, 180, y.max())
    return x.min(), y.min(), x.max(), y.max()


def pixel_side(grid: Grid) -> float:
    """Returns about how many metres a pixel is wide."""
    side = math.sqrt(abs(grid.transform.determinant))
    if not _is_on_earth(grid):
        return side
    west, south, east, north = footprint(grid)
    square_degrees = (east - west) * (north - south) * math.cos(math.radians(south + north) / 2)
    return _METRES_A_DEGREE * math.sqrt(square_degrees / (grid.height * grid.width))


@dataclass(frozen=True)
class Area:
    """The part of one square that a scene covers."""

    name: str
    outline: np.ndarray
    """The columns and the rows of points around it, in the scene."""
    window: Window

    def tiles(self, most: int) -> Iterator[Window]:
        """Yields windows of about equal size that cover it, with sides of at most `most`."""
        rows, columns = (
            np.linspace(start, stop, math.ceil((stop - start) / most) + 1).astype(int).tolist()
            for start, stop in self.window.toranges()
        )
        for own in itertools.product(itertools.pairwise(rows), itertools.pairwise(columns)):
            yield Window.from_slices(*own)

    def lacks(self, tile: Window) -> np.ndarray:
        """Returns which pixels of a tile are outside it."""
        polygon = {"type": "Polygon", "coordinates": [self.outline.T.tolist()]}
        corner = Affine.translation(tile.col_off, tile.row_off)
        with gdal("its coordinates are not usable"):
            return features.geometry_mask([polygon], (tile.height, tile.width), corner)


def areas_of(grid: Grid, side: float) -> Iterator[Area]:
    """Yields the squares that a scene touches, each without a margin that parts it from others."""
    crs, unit = (_DEGREES, _METRES_A_DEGREE) if _is_on_earth(grid) else (None, 1)
    west, south, east, north = footprint(grid)
    pixel, height = pixel_side(grid), side / unit
    margin = min(max(_MARGIN_SHARE, pixel / side), _MOST_MARGIN_PIXELS * pixel / side, 1 / 4)
    for row in range(math.floor(north / height), math.floor(south / height) - 1, -1):
        width = height / max(math.cos(math.radians((row + 0.5) * height)), 0.01) if crs else height
        for column in range(math.floor(west / width), math.floor(east / width) + 1):
            square = ring(column + margin, row + margin, column + 1 - margin, row + 1 - margin)
            square *= [[width], [height]]
            square[1] = square[1].clip(-90, 90) if crs else square[1]
            outline = grid.pixels_at(square, crs)
            if window := grid.around(*outline):
                yield Area(f"{row} {column}", outline[:, np.isfinite(outline).all(0)], window)


def _is_on_earth(grid: Grid) -> bool:
    return bool(grid.is_placed and grid.crs and (grid.crs.is_projected or grid.crs.is_geographic))
