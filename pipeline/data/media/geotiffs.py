"""Imports GeoTIFF scenes with mask rasters, as tiles that are split by their area on the ground."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tifffile

from headrace_common.errors import listing
from pipeline.data.files import InputFile
from pipeline.data.media.importer import Entry, Example, FaultyExampleError, Listing
from pipeline.data.media.masks import MASK_FOLDER
from pipeline.data.media.place import Place
from pipeline.data.media.tiles import TileImporter

if TYPE_CHECKING:
    from pipeline.data.media.geo.areas import Area
    from pipeline.data.media.geo.scenes import Scene

TIFF_SUFFIXES = (".tif", ".tiff")
AREA = "area"
"""The column that names the square of ground in which a tile lies."""

_MASK_WORD = r"(masks?|labels?|gt|seg|segmentation|ground_?truth|classes|lulc|land_?cover)"
_MASK_NAME = re.compile(rf"(^|(?<!cloud)[-_. ]){_MASK_WORD}$|^(mask|label)s?[-_. ]", re.I)
_PLACING_TAGS = (33550, 34264)  # A pixel's size, or a whole transform.
_FILES_TO_RECOGNISE = 8
_TILE_SIDES, _TILE_BYTES = (32, 128), 4 * 2**20
_AREAS, _FEWEST_AREA_PIXELS = 40, 16
_SCENES_TO_MEASURE, _CELL_PIXELS = 64, 64
_WHITE = 255


class GeoTiffs(TileImporter):
    name = "geotiff"
    expects = "GeoTIFF scenes, with mask rasters in masks/ or named like mask.tif"
    group = AREA

    def recognises(self, place: Place) -> bool:
        images, masks = _images_and_masks(place)
        if not (self.layout.needs.label and images and masks):
            return False
        return any(map(_has_coordinates, images[:: math.ceil(len(images) / _FILES_TO_RECOGNISE)]))

    def listing(self, place: Place) -> Listing:
        from pipeline.data.media.geo.listing import scenes_in

        images, masks = _images_and_masks(place)
        if not self.layout.needs.label:
            return Listing(scenes_in(place, images, joins_dates="doy" in self.layout.by_name))
        files = scenes_in(place, images, masks, lambda mask: _MASK_NAME.sub("", mask.stem))
        return self.with_classes(files, place)

    def options_for(self, files: Sequence[InputFile]) -> dict[str, Any]:
        """Finds binary masks: of 0 and 255, or of one class on a background of no-data zeros."""
        found, hides_zeros = set[float](), False
        for file in files:
            with suppress(FaultyExampleError), self.opened(file) as scene:  # The read reports it.
                hides_zeros |= any(mask.no_data == 0 for mask in scene.masks)
                for ids in scene.all_class_ids([]):
                    found.update(np.unique(ids[ids > 0]).tolist())
                    if len(found) > 1:
                        return {}
        is_white = found == {_WHITE} and not self.layout.codes
        return {"binary_masks": is_white or (hides_zeros and bool(found))}

    def area_side_for(self, files: Sequence[InputFile]) -> float | None:
        """Returns the side that divides the labelled ground into about 40 squares."""
        from pipeline.data.media.geo.areas import footprint, pixel_side

        if not (files := [file for file in files if (file.facts or {})["_masks"]]):
            return None
        sample = files[:: math.ceil(len(files) / _SCENES_TO_MEASURE)]
        ground: dict[object, float] = {}
        pixel = 0.0
        for file in sample:
            with suppress(FaultyExampleError), self.opened(file) as scene:  # The read reports it.
                pixel = max(pixel, own := pixel_side(scene.grid))
                covered = sum(map(_pixels_near_labels, scene.all_class_ids(self._unknown(file))))
                ground[footprint(scene.grid)] = covered * own**2
        side = math.sqrt(sum(ground.values()) * len(files) / len(sample) / _AREAS)
        return float(f"{max(side, _FEWEST_AREA_PIXELS * pixel):.2g}") or None

    def areas(self, file: InputFile) -> Iterator[str]:
        """Yields the name of each area in which a scene has a tile."""
        from pipeline.data.media.geo.areas import areas_of

        with suppress(FaultyExampleError), self.opened(file) as scene:  # The full read reports it.
            for area in areas_of(scene.grid, self.options.area_side or 1) if scene.masks else ():
                if any(self._tiles(scene, area, file)):
                    yield area.name

    def opened(self, file: InputFile) -> "Scene":
        from pipeline.data.media.geo.scenes import Scene

        column = self.layout.by_name.get("bands")
        return Scene(file, column.shape[-1] if column else None, bool(self.options.binary_masks))

    def entries(self, file: InputFile) -> Iterator[Entry]:
        from pipeline.data.media.geo.areas import areas_of

        with self.opened(file) as scene:
            has_days = "doy" in self.layout.by_name if self.layout.columns else scene.dates > 1
            days = {"doy": scene.days_of_year()} if has_days else {}
            is_used, side = False, self.options.area_side
            for area in areas_of(scene.grid, side) if scene.masks and side else ():
                for place, tile in self._tiles(scene, area, file):
                    is_used = True
                    yield place, (tile | days | {AREA: area.name}).copy
            if is_used:
                return
            if scene.masks and not any(map(scene.is_covered_by, scene.masks)):
                names = listing(mask.path.name for mask in scene.masks)
                raise FaultyExampleError(f"its mask, {names}, lies elsewhere on the ground")
            # The run counts this example as one without a label.
            yield "", ({"bands": scene.values(next(scene.grid.windows(1))), AREA: ""} | days).copy

    def _tiles(
        self, scene: "Scene", area: "Area", file: InputFile
    ) -> Iterator[tuple[str, Example]]:
        """Yields each tile of an area that has a pixel with both data and a class."""
        side = math.isqrt(_TILE_BYTES // (4 * scene.dates * scene.bands))
        for window in area.tiles(int(np.clip(side, *_TILE_SIDES))):
            ids, is_outside = scene.class_ids(window, self._unknown(file)), area.lacks(window)
            if (np.isnan(ids) | is_outside).all():
                continue
            values = scene.values(window)
            values[:, is_outside] = np.nan
            ids[np.isnan(ids) | np.isnan(values).all(axis=(0, 3))] = -1
            if (ids >= 0).any():
                mask = self.mask(ids, ids.shape, file, self._known)
                yield f"row {window.row_off}, column {window.col_off}", {"bands": values} | mask

    @property
    def _known(self) -> list[int]:
        return [_WHITE] if self.options.binary_masks else []

    def _unknown(self, file: InputFile) -> list[int]:
        return self.unknown_ids(file, self._known)


def _pixels_near_labels(ids: np.ndarray) -> int:
    """Counts the pixels of the cells that have a label, so that sparse labels count as ground."""
    is_labelled, starts = ids >= 0, [np.arange(0, side, _CELL_PIXELS) for side in ids.shape]
    for axis in (1, 0):
        is_labelled = np.logical_or.reduceat(is_labelled, starts[axis], axis)
    return round(is_labelled.mean() * ids.size)


def _images_and_masks(place: Place) -> tuple[list[Path], list[Path]]:
    files = place.ending(*TIFF_SUFFIXES)
    masks = [p for p in files if any(map(MASK_FOLDER.fullmatch, place.folders_of(p)[1]))]
    if not (masks or place.is_one_file):
        masks = [path for path in files if _MASK_NAME.search(path.stem)]
    return sorted(set(files) - set(masks)), masks


def _has_coordinates(path: Path) -> bool:
    """Looks with tifffile, so that a folder is recognised even if rasterio is not installed."""
    with suppress(Exception), tifffile.TiffFile(path, is_ome=False) as file:
        return any(tag in file.pages.first.tags for tag in _PLACING_TAGS)
    return False
