"""Works out from names and coordinates which GeoTIFF files make a scene, and which mask it has."""

import datetime
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.files import InputFile
from pipeline.data.media.geo.areas import footprint
from pipeline.data.media.geo.files import GeoFile, mask_file_of
from pipeline.data.media.importer import FaultyExampleError
from pipeline.data.media.pairing import shared_depth
from pipeline.data.media.place import Place, words_of

_DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)(?:([-_./]?)(\d\d)\2(\d\d)(?:T?\d{6}|T\d\d[-_:]\d\d[-_:]\d\d)?"
    r"|[-_](\d\d))(?!\d)"
)
_BAND = re.compile(r"(?<![a-z\d])b(?:and_?)?(\d\d?)(a?)(?:_\d+m)?(?![a-z\d])", re.IGNORECASE)
_NOWHERE = (np.nan,) * 4
_SAME_GROUND = 0.8
"""The share of the smaller of two files that the other must cover, to be of the same scene."""


@dataclass
class _Image:
    """One date of a scene: a file, or a file for each band."""

    paths: list[Path]
    name: str
    limits: np.ndarray
    masks: list[Path] = field(default_factory=list)

    @property
    def date(self) -> str | None:
        return _dated(self.name)[0]


def scenes_in(
    place: Place,
    paths: Sequence[Path],
    masks: Sequence[Path] = (),
    scene_name: Callable[[Path], str] = lambda mask: mask.stem,
    joins_dates: bool = True,
) -> list[InputFile]:
    """Returns one input file for each scene, which `Scene` opens.

    Args:
        place: The folder that names are relative to.
        paths: The files with bands.
        masks: The files with class ids.
        scene_name: Returns the name of the scene that a mask is named for.
        joins_dates: Whether images of the same ground on several dates make one scene.
    """
    images, finder = _images(place, paths), _MaskFinder(place, masks, scene_name)
    alike: dict[Any, list[_Image]] = defaultdict(list)
    for number, image in enumerate(images):
        image.masks = finder.masks_of(image)
        series = _dated(image.name)[1], place.folders_of(image.paths[0])[0], *image.masks
        alike[series if image.date and joins_dates else number].append(image)
    return [_scene(place, series) for own in alike.values() for series in _by_ground(own)]


def _images(place: Place, paths: Sequence[Path]) -> list[_Image]:
    alike = defaultdict(list)
    for path in sorted(paths, key=_band_order):
        name = os.path.splitext(place.name_of(path))[0]
        folder, slash, stem = name.rpartition("/")
        key = folder + slash + _BAND.sub("", stem).strip("-_. ") if _BAND.search(stem) else path
        alike[key].append(_Image([path], name, _limits(path)))
    return [
        _Image([band.paths[0] for band in bands], str(key), bands[0].limits)
        if bands[1:]
        else bands[0]
        for key, own in alike.items()
        for bands in _by_ground(own)
    ]


def _by_ground(images: list[_Image]) -> list[list[_Image]]:
    groups: list[list[_Image]] = []
    limits = np.empty((len(images), 4))
    for image in images:
        shares = _shared(image.limits, limits[: len(groups)])
        if groups and shares.max() > _SAME_GROUND:
            groups[shares.argmax()].append(image)
        else:
            limits[len(groups)] = image.limits
            groups.append([image])
    return groups


class _MaskFinder:
    def __init__(self, place: Place, masks: Sequence[Path], name: Callable[[Path], str]) -> None:
        self._place, self._masks = place, masks
        self._limits = np.array([_limits(mask) for mask in masks]).reshape(-1, 4)
        self._named = defaultdict(list)
        for number, mask in enumerate(masks):
            self._named[name(mask)].append(number)

    def masks_of(self, image: _Image) -> list[Path]:
        """Returns the masks that are named for an image, or else those that lie on its ground."""
        folder, stem = image.paths[0].parent, image.name.rpartition("/")[2]
        names = filter(None, (stem, _DATE.sub("", stem).strip("-_. "), folder.name))
        named = next((self._named[name] for name in names if name in self._named), [])
        touching = np.flatnonzero(_shared(image.limits, self._limits) > 0).tolist()
        found = [number for number in named if number in touching] or named or touching
        found = found or self._named.get("", [])
        words = set(words_of(self._place.name_of(folder)))

        def nearness(mask: Path) -> tuple[int, int]:
            own = words_of(self._place.name_of(mask.parent))
            return shared_depth(folder, mask.parent), len(words.intersection(own))

        ranks = {self._masks[number]: nearness(self._masks[number]) for number in found}
        return [mask for mask, rank in ranks.items() if rank == max(ranks.values())]


def _scene(place: Place, images: list[_Image]) -> InputFile:
    images = sorted(images, key=lambda image: (image.date or "", image.name))
    first, *others = paths = [path for image in images for path in image.paths]
    masks, name = images[0].masks, images[0].name
    if images[1:]:
        name = _DATE.sub("", name)
    name = "/".join(filter(None, (part.strip("-_. ") for part in name.split("/"))))
    facts = {
        "file": place.name_of(first),
        "_name": name or place.root.absolute().name or "scene",
        "_dates": [[image.date, len(image.paths)] for image in images],
        "_masks": len(masks),
    }
    beside = *others, *masks, *filter(None, map(mask_file_of, [*paths, *masks]))
    return InputFile(first, split=place.folders_of(first)[0], beside=beside, facts=facts)


def _dated(name: str) -> tuple[str | None, str]:
    """Returns the date in a file's name or else in its folders', and the folder above any date."""
    found = []
    for match in _DATE.finditer(name):
        year, _, month, day, month_alone = match.groups()
        with suppress(ValueError):
            date = datetime.date(int(year), int(month or month_alone), int(day or 15))
            found.append((name.count("/", match.end()), match.start(), date.isoformat()))
    if not found:
        return None, ""
    return min(found)[2], name[: found[0][1]].rpartition("/")[0]


def _band_order(path: Path) -> tuple[int, str, Path]:
    band = _BAND.search(path.stem)
    return (int(band[1]), band[2], path) if band else (0, "", path)


def _limits(path: Path) -> np.ndarray:
    with suppress(FaultyExampleError), GeoFile(path) as file:  # The full read reports it.
        return np.array(footprint(file.grid) if file.grid.is_placed else _NOWHERE)
    return np.array(_NOWHERE)


def _shared(one: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns, for each of the other footprints, the share of the smaller that both cover."""
    sides = np.minimum(one[2:], others[:, 2:]) - np.maximum(one[:2], others[:, :2])
    smaller = np.minimum((one[2:] - one[:2]).prod(), (others[:, 2:] - others[:, :2]).prod(axis=1))
    return np.nan_to_num(sides.clip(0).prod(axis=1) / smaller)
