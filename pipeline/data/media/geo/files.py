"""Opens one GeoTIFF file, and reads windows of it on any grid of pixels."""

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import rasterio
from rasterio import warp
from rasterio._err import CPLE_BaseError  # GDAL's errors have no public base class.
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.transform import Affine
from rasterio.windows import Window

from pipeline.data.media.importer import FaultyExampleError

_GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 256 * 2**20,
    # GDAL would open files beside a GeoTIFF with any driver, and those can name URLs. So can the
    # overviews that a GeoTIFF names, which is why nothing here reads at a reduced size.
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": "NO",
}
_MOST_VALUES_A_READ = 2**24
_ALPHA_SAMPLE_ROWS = 16


@contextmanager
def gdal(failure: str, kind: type[Exception] = FaultyExampleError) -> Iterator[None]:
    """Confines GDAL to the named file. Its errors become a `kind` that starts with `failure`."""
    try:
        with rasterio.Env(**_GDAL_OPTIONS), warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            yield
    except (RasterioError, CRSError, CPLE_BaseError, UnicodeError) as error:
        raise kind(f"{failure}: {error.__cause__ or error}") from None


def open_geotiff(path: Path, mode: str = "r", **profile: Any) -> Any:
    """Opens a local file as a GeoTIFF and as nothing else. Call it inside `gdal`."""
    return rasterio.open(path.absolute(), mode, driver="GTiff", **profile)


def mask_file_of(path: Path) -> Path | None:
    """Returns the file in which GDAL has stored a GeoTIFF's mask band, if there is one."""
    return beside if (beside := path.with_name(f"{path.name}.msk")).exists() else None


@dataclass(frozen=True)
class Grid:
    """The pixels of a raster, and where they lie."""

    crs: CRS | None
    transform: Affine
    height: int
    width: int

    @property
    def is_placed(self) -> bool:
        return not self.transform.is_identity

    def part(self, window: Window) -> "Grid":
        moved = self.transform @ Affine.translation(window.col_off, window.row_off)
        return Grid(self.crs, moved, window.height, window.width)

    def windows(self, side: int) -> Iterator[Window]:
        for top in range(0, self.height, side):
            for left in range(0, self.width, side):
                yield Window(left, top, min(side, self.width - left), min(side, self.height - top))

    def around(self, columns: np.ndarray, rows: np.ndarray, margin: int = 0) -> Window | None:
        """Returns the window that holds these points and a margin, or None if it is outside."""
        is_real = np.isfinite(columns) & np.isfinite(rows)
        if not is_real.any():
            return None
        (left, right), (top, bottom) = (
            (max(math.floor(own.min()) - margin, 0), min(math.ceil(own.max()) + margin, most))
            for own, most in ((columns[is_real], self.width), (rows[is_real], self.height))
        )
        is_inside = left < right and top < bottom
        return Window(left, top, right - left, bottom - top) if is_inside else None

    def outline(self, crs: CRS | None) -> np.ndarray:
        """Returns the x and the y of points along the border, in another CRS."""
        points = self.transform @ tuple(ring(0, 0, self.width, self.height))
        return _converted(np.array(points), self.crs, crs)

    def pixels_at(self, points: np.ndarray, crs: CRS | None) -> np.ndarray:
        """Returns the columns and the rows of points that are given in another CRS."""
        with np.errstate(invalid="ignore"):
            return np.array(~self.transform @ tuple(_converted(points, crs, self.crs)))


def ring(left: float, bottom: float, right: float, top: float) -> np.ndarray:
    """Returns the x and the y of points around a rectangle, whose sides a projection may bend."""
    along, corners = np.linspace(0, 4, 33), range(5)
    x, y = [left, right, right, left, left], [bottom, bottom, top, top, bottom]
    return np.array([np.interp(along, corners, x), np.interp(along, corners, y)])


def _converted(points: np.ndarray, source: CRS | None, target: CRS | None) -> np.ndarray:
    if not (source and target) or source == target:
        return points
    with suppress(CPLE_BaseError), rasterio.Env(**_GDAL_OPTIONS):
        return np.array(warp.transform(source, target, *points))
    return np.full_like(points, np.nan)  # The points are outside the projection's domain.


class GeoFile:
    """An open GeoTIFF. Whatever is wrong with it raises a `FaultyExampleError` that names it."""

    def __init__(self, path: Path) -> None:
        self.path, self._failure = path, f"{path.name} cannot be read as a GeoTIFF"
        with ExitStack() as opened, gdal(self._failure):
            self._file = file = open_geotiff(path)
            opened.callback(file.close)
            self._mask_file: Any = (beside := mask_file_of(path)) and open_geotiff(beside)
            if self._mask_file:
                opened.callback(self._mask_file.close)
            self.grid = Grid(file.crs or None, file.transform, file.height, file.width)
            self.bands: int = file.count
            self.no_data: float | None = file.nodata
            self.control_points = file.gcps
            if "complex" in file.dtypes[0]:
                raise FaultyExampleError(f"{path.name} holds complex numbers, not real ones")
            if file.transform.is_degenerate:
                raise FaultyExampleError(f"the pixels of {path.name} have no size")
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def read(self, grid: Grid, window: Window, dtype: str = "float32") -> np.ndarray:
        """Returns a window of `grid` as (bands, height, width), with NaN where there is no data.

        If the file has another grid, each pixel gets the value of the nearest one.
        """
        own = self.grid
        with gdal(self._failure):
            if own == grid:
                return self._stored(window, dtype)
            if own.is_placed and grid.is_placed:
                return self._aligned(grid.part(window), dtype)
            if (own.height, own.width) == (grid.height, grid.width):
                return self._stored(window, dtype)
        raise FaultyExampleError(
            f"{self.path.name} has {own.width} by {own.height} pixels and its scene has "
            f"{grid.width} by {grid.height}, and without coordinates they cannot be aligned"
        )

    def _aligned(self, grid: Grid, dtype: str) -> np.ndarray:
        values = np.full((self.bands, grid.height, grid.width), np.nan, dtype)
        own = self.grid
        columns, rows = own.pixels_at(grid.outline(own.crs), own.crs)
        window = own.around(columns, rows, margin=2)
        if window is None:
            return values
        is_large = window.height * window.width * self.bands > _MOST_VALUES_A_READ
        if is_large and (side := max(grid.height, grid.width)) > 1:
            for part in grid.windows(math.ceil(side / 2)):
                values[:, *part.toslices()] = self._aligned(grid.part(part), dtype)
            return values
        shared = grid.crs or own.crs or CRS.from_epsg(3857)  # Any will do if neither has one.
        warp.reproject(
            self._stored(window, dtype),
            values,
            src_transform=own.part(window).transform,
            src_crs=own.crs or shared,
            dst_transform=grid.transform,
            dst_crs=shared,
            init_dest_nodata=False,
        )
        return values

    def _stored(self, window: Window, dtype: str) -> np.ndarray:
        file = self._file
        stored = file.read(window=window)
        with np.errstate(over="ignore"):
            values = stored.astype(dtype)
            is_absent = ~np.isfinite(values)
            if self.no_data is not None:
                is_absent |= stored == self.no_data
        if self._mask_file:
            is_absent |= self._mask_file.read(window=window) == 0
        if file.mask_flag_enums[0] == [MaskFlags.per_dataset]:
            is_absent |= file.read_masks(1, window=window) == 0
        if self._has_alpha:
            is_absent |= stored[-1] == 0
        values[is_absent] = np.nan
        return values

    @cached_property
    def _has_alpha(self) -> bool:
        """Whether the last band is transparency. GDAL also calls a fourth measured band alpha."""
        file = self._file
        if file.colorinterp[-1] != ColorInterp.alpha:
            return False
        rows = np.linspace(0, file.height - 1, _ALPHA_SAMPLE_ROWS).astype(int)
        alpha = np.array([file.read(file.count, window=Window(0, r, file.width, 1)) for r in rows])
        return bool(np.isin(alpha, (0, 255, 65535)).mean() > 0.9)
