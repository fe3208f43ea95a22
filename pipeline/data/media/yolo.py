"""Imports YOLO data: a text file for each image, with a line for each box."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML, YAMLError

from headrace_common.errors import DataError, listing
from pipeline.data.files import InputFile
from pipeline.data.media.boxes import Box, BoxImporter, around_points
from pipeline.data.media.images import image_in
from pipeline.data.media.importer import Example, FaultyExampleError, Listing, OneExampleAFile
from pipeline.data.media.pairing import nearest, paired
from pipeline.data.media.place import Place
from pipeline.data.media.texts import Texts

_NAME_LISTS = ("classes.txt", ".names", "_darknet.labels")
_YAML = (".yaml", ".yml")
_SAMPLE_FILES = 64
_LINES_TO_BE_SURE = 8


class Yolo(BoxImporter, OneExampleAFile):
    name = "yolo"
    expects = "YOLO, with a text file named as each image, beside it or in labels/"

    def recognises(self, place: Place) -> bool:
        place = _whole(place)
        texts = set(place.ending(".txt"))
        labels = (_label_file(image, texts) for image in place.images if texts)
        lines = (self.texts.of(path).split("\n")[0].split() for path in labels if path)
        first = []
        with suppress(DataError):
            first = next(filter(None, lines), [])  # Captions are kept in such files too.
        return len(first) >= 5 and first[0].isdigit() and first[1][-1].isdigit()

    def listing(self, place: Place) -> Listing:
        given, place = place.ending(*_YAML) if place.is_one_file else [], _whole(place)
        labels, described = _label_files(place), _descriptions(place, given, self.texts)
        index_for = cache(lambda folder: _index_for(folder, described))
        by_index = defaultdict(list)
        for image in place.images:
            by_index[index_for(labels.get(image, image).parent)].append(image)
        found = Listing([])
        for index, images in by_index.items():
            settings, indexes = (described[index], [index]) if index else ({}, [])
            names = settings.get("names", {})
            listed = _listed_splits(place, settings, indexes, self.texts)
            own_labels = [labels[image] for image in images if image in labels]
            pose = _stated_pose(settings, indexes) or _apparent_pose(own_labels, self.texts)
            found.codes |= {name: int(number) for number, name in names.items()}
            found.indexes += indexes
            for image in images:
                beside = (labels[image],) if image in labels else ()
                split = next((listed[p] for p in (image, *image.parents) if p in listed), None)
                if split or beside or not listed:
                    facts = {"file": place.name_of(image), "_names": names, "_pose": pose}
                    split = split or place.folders_of(image)[0]
                    found.files.append(InputFile(image, split=split, beside=beside, facts=facts))
        return found

    def load(self, file: InputFile) -> Example:
        """Reads an image and its boxes. As in YOLO's tools, no text file means no objects."""
        image, facts = image_in(file.path, self.options.levels, self.bands), file.facts or {}
        size = np.array([image["width"], image["height"]])
        boxes = []
        for path in file.beside:
            for number, line in enumerate(self.texts.of(path).splitlines(), 1):
                try:
                    if line.strip():
                        boxes.append(_box(_numbers(line), size, facts["_names"], facts["_pose"]))
                except ValueError as error:
                    raise FaultyExampleError(f"{path.name}, line {number}: {error}") from None
        return self.with_boxes(image, boxes)


def _numbers(line: str) -> list[float]:
    return [float(word) for word in line.replace(",", ".").split()]


def _box(line: list[float], size: np.ndarray, names: dict[str, str], pose: int) -> Box:
    """Parses one line, in which `pose` numbers after the box are keypoints."""
    code, *numbers = line
    if not code.is_integer() or code < 0 or (names and f"{code:.0f}" not in names):
        raise ValueError(f"the class {code:g} is not among the names")
    name = names.get(f"{code:.0f}", f"{code:.0f}")
    if pose and len(numbers) != 4:
        if len(numbers) - pose not in (4, 5):
            raise ValueError(f"expected a class, a box and {pose} numbers for its keypoints")
        del numbers[4 : 4 + pose]
    if len(numbers) == 5 and not 0 <= numbers[4] <= 1:
        raise ValueError(
            f"the number after the box, {numbers[4]:g}, is not a confidence. Remove it if it is a "
            "track's id. If it is a rotation, give the box's four corners instead"
        )
    if len(numbers) in (4, 5):
        centre, sides = np.reshape(numbers[:4], (2, 2)) * size
        return Box(name, [*(centre - sides / 2), *(centre + sides / 2)])
    if len(numbers) >= 6 and len(numbers) % 2 == 0:  # A polygon, or a rotated box's corners.
        corners = around_points(np.reshape(numbers, (-1, 2)) * size)
        return Box(name, corners, is_rotated=len(numbers) == 8)
    raise ValueError(
        "expected a class, then a centre and a size, or a polygon. Keypoints need kpt_shape in "
        "the YAML file, and a polygon takes no confidence"
    )


def _stated_pose(settings: dict[str, Any], indexes: list[Path]) -> int:
    try:
        return math.prod(map(int, settings.get("kpt_shape") or [0]))
    except (TypeError, ValueError):
        raise DataError(f"{indexes[0]}: kpt_shape must be two numbers, such as [17, 3].") from None


def _apparent_pose(labels: Sequence[Path], texts: Texts) -> int:
    """Returns how many numbers in a line seem to be keypoints, or 0.

    Such lines all have one length, and every third number is a visibility of 0, 1 or 2.
    """
    lines = []
    for path in labels[:: len(labels) // _SAMPLE_FILES + 1]:
        with suppress(ValueError, DataError):  # The full read reports it.
            lines += [own[5:] for own in map(_numbers, texts.of(path).splitlines()) if own[6:]]
    lengths, flags = {len(own) for own in lines}, {flag for own in lines for flag in own[2::3]}
    if len(lengths) != 1 or len(lines[0]) % 3 or not flags <= {0, 1, 2}:
        return 0
    # A few polygons that touch the image's edges could look the same.
    return len(lines[0]) if 2 in flags or len(lines) >= _LINES_TO_BE_SURE else 0


def _whole(place: Place) -> Place:
    """Returns the whole folder if the path is a YAML file, which YOLO's own tools are given."""
    return Place.at(place.root) if place.is_one_file and place.ending(*_YAML) else place


def _label_files(place: Place) -> dict[Path, Path]:
    """Returns each image's label file, also from a label folder with an unusual name."""
    texts = set(place.ending(".txt"))
    found = {image: label for image in place.images if (label := _label_file(image, texts))}
    others = sorted(texts - set(found.values()))
    others = [path for path in others if "label" in place.name_of(path.parent).lower()]
    if not others:
        return found
    # The pairs that are known take part, because they show which folders go together.
    known = {label: image for image, label in found.items()}
    images = [*known.values(), *(image for image in place.images if image not in found)]

    def name(path: Path) -> str:
        image = known.get(path, path)
        return str(image) if image in found else path.stem

    return paired(place, images, [*known, *others], name) | found


def _label_file(image: Path, texts: set[Path]) -> Path | None:
    before, images, after = str(image.with_suffix(".txt")).rpartition("/images/")
    candidates = [image.with_suffix(".txt"), *([Path(before, "labels", after)] if images else [])]
    return next((path for path in candidates if path in texts), None)


def _descriptions(place: Place, given: list[Path], texts: Texts) -> dict[Path, dict[str, Any]]:
    """Returns the settings in each file that names classes, with "names" keyed by number."""
    described = {}
    for path in given or place.ending(*_YAML):
        try:
            settings = YAML(typ="base").load(texts.of(path))
        except YAMLError as error:
            raise DataError(f"{path} is not YAML: {error}") from None
        if isinstance(settings, dict) and isinstance(settings.get("names"), list | dict):
            described[path] = settings
    for path in place.ending(*_NAME_LISTS):
        described[path] = {"names": [line for line in texts.of(path).splitlines() if line.strip()]}
    for path, settings in described.items():
        names = settings["names"]
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        try:
            settings["names"] = {str(int(n)): " ".join(str(name).split()) for n, name in numbered}
        except ValueError:
            raise DataError(f"{path}: names must be a list, or go from numbers to names.") from None
    return described


def _index_for(folder: Path, described: dict[Path, dict[str, Any]]) -> Path | None:
    """Returns the file that names a folder's classes. A YAML file is preferred to a list."""
    yamls = [path for path in described if path.suffix.lower() in _YAML]
    above = [path for path in yamls if folder.is_relative_to(path.parent)]
    near = nearest(folder, above or list(described))
    near = [path for path in near if path in yamls] or near
    if any(described[path]["names"] != described[near[0]]["names"] for path in near):
        raise DataError(
            f"The classes of {folder} are named differently in {listing(map(str, near))}. "
            "Keep one of them, or give the right YAML file as data.path."
        )
    return near[0] if near else None


def _listed_splits(
    place: Place, settings: dict[str, Any], indexes: list[Path], texts: Texts
) -> dict[Path, str]:
    """Returns the split of each listed folder or image.

    One that several splits name counts as `train`, and so is divided by `data.split`.
    """
    known = {path for file in place.files for path in (file, *file.parents)}

    def found(stated: str) -> Path | None:
        # It may be a path on the machine that wrote the file.
        parts = [part for part in Path(stated.replace("\\", "/")).parts if part not in ("/", "..")]
        tails = (indexes[0].parent.joinpath(*parts[start:]) for start in range(len(parts)))
        return next((path for path in tails if path in known), None)

    listed: dict[Path, str] = {}
    for split in ("test", "val", "train"):
        given = settings.get(split) or []
        for path in filter(None, map(found, [given] if isinstance(given, str) else given)):
            is_list = path.suffix == ".txt"
            indexes += [path] if is_list else []
            named = map(found, map(str.strip, texts.of(path).splitlines())) if is_list else [path]
            listed |= dict.fromkeys(filter(None, named), split)
    return listed
