"""`Scene`: the dates, bands and masks of one piece of ground, on one grid of pixels."""

import datetime
import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Self

import numpy as np
from rasterio.windows import Window

from headrace_common.errors import counted
from pipeline.data.files import InputFile
from pipeline.data.media.geo.areas import pixel_side
from pipeline.data.media.geo.files import GeoFile
from pipeline.data.media.importer import FaultyExampleError

_SCAN_PIXELS = 1024


class Scene:
    """The open files of a scene that `scenes_in` has listed.

    Its grid is that of the first date's finest band. Other files are aligned with it.

    Args:
        file: The listed scene.
        bands: How many bands each date must have, if that has been decided.
        is_binary: Whether 0 is the background of the masks, even if it is their no-data value.

    Raises:
        FaultyExampleError: A file is damaged, or has the wrong number of bands.
    """

    def __init__(self, file: InputFile, bands: int | None = None, is_binary: bool = False) -> None:
        assert file.facts
        self._dates, counts = zip(*file.facts["_dates"], strict=True)
        with ExitStack() as opened:
            files = (opened.enter_context(GeoFile(path)) for path in file.paths)
            self._images = [list(itertools.islice(files, count)) for count in counts]
            self.masks = list(itertools.islice(files, file.facts["_masks"]))
            self.finest = min(self._images[0], key=lambda own: pixel_side(own.grid))
            self.grid, self.dates = self.finest.grid, len(counts)
            self.bands = bands or sum(own.bands for own in self._images[0])
            for image in self._images:
                if (count := sum(own.bands for own in image)) != self.bands:
                    found = f"{image[0].path.name} has {counted(count, 'band')}"
                    wanted = "the model takes" if bands else "the first date has"
                    raise FaultyExampleError(f"{found}, and {wanted} {self.bands}")
            for mask in (mask for mask in self.masks if mask.bands > 1):
                problem = f"has {mask.bands} bands, not one of class ids"
                raise FaultyExampleError(f"the mask {mask.path.name} {problem}")
            for mask in (mask for mask in self.masks if is_binary and mask.no_data == 0):
                mask.no_data = None
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def days_of_year(self) -> np.ndarray:
        if None in self._dates:
            raise FaultyExampleError(
                "the model takes a series of dates, and this file's name has no date, such as "
                "2024-05-31"
            )
        days = [datetime.date.fromisoformat(date).timetuple().tm_yday for date in self._dates]
        return np.array(days, np.int32)

    def is_covered_by(self, mask: GeoFile) -> bool:
        """Returns whether a mask lies on any of the scene's ground."""
        if not (mask.grid.is_placed and self.grid.is_placed):
            return True
        own = mask.grid
        return own.around(*own.pixels_at(self.grid.outline(own.crs), own.crs)) is not None

    def values(self, window: Window) -> np.ndarray:
        """Returns float32 of the shape (dates, height, width, bands), with NaN for no data."""
        values = np.empty((self.dates, window.height, window.width, self.bands), np.float32)
        for date, image in zip(values, self._images, strict=True):
            bands = np.concatenate([file.read(self.grid, window) for file in image])
            date[:] = np.moveaxis(bands, 0, 2)
        return values

    def class_ids(self, window: Window, unknown: list[int]) -> np.ndarray:
        """Returns the masks' values, with NaN where none of them has a known class."""
        ids = np.full((window.height, window.width), np.nan)
        for mask in self.masks:
            own = mask.read(self.grid, window, "float64")[0]
            is_known = (own >= 0) & ~np.isin(own, unknown)
            if (is_known & (ids >= 0) & (own != ids)).any():
                raise FaultyExampleError(
                    f"the mask {mask.path.name} and another give the same ground different classes"
                )
            np.copyto(ids, own, where=is_known)
        return ids

    def all_class_ids(self, unknown: list[int]) -> Iterator[np.ndarray]:
        """Yields `class_ids` for the whole scene, a window at a time."""
        for window in self.grid.windows(_SCAN_PIXELS) if self.masks else ():
            yield self.class_ids(window, unknown)
