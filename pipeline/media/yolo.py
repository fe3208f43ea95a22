"""YOLO: a text file for each image, with a line for each box."""

from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML, YAMLError

from pipeline.inputs.files import InputFile
from pipeline.media.boxes import Box, BoxImporter
from pipeline.media.images import image_in
from pipeline.media.importer import Example, FaultyExampleError, Listing, OneExampleAFile, text_of
from pipeline.media.place import Place
from trainer_module.errors import DataError

_NAME_LISTS = ("classes.txt", ".names", "_darknet.labels")


class Yolo(BoxImporter, OneExampleAFile):
    name = "yolo"
    expects = "YOLO, with a text file named as each image, beside it or in labels/"

    def recognises(self, place: Place) -> bool:
        place = _whole(place)
        texts = set(place.ending(".txt"))
        labels = (_label_file(image, texts) for image in place.images if texts)
        lines = (text_of(path).split("\n")[0].split() for path in labels if path)
        first = next(filter(None, lines), [])  # Captions are kept in such files too.
        return len(first) >= 5 and first[0].isdigit() and first[1][-1].isdigit()

    def listing(self, place: Place) -> Listing:
        place = _whole(place)
        texts, (settings, indexes) = set(place.ending(".txt")), _settings(place)
        names = settings.get("names") or {}
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        codes = {" ".join(str(name).split()): int(number) for number, name in numbered}
        listed = _listed_splits(place, settings, indexes)
        files = []
        for image in place.images:
            label = _label_file(image, texts)
            split = next((listed[p] for p in (image, *image.parents) if p in listed), None)
            if split or label or not listed:
                facts = {"file": place.name_of(image)}
                split = split or place.folders_of(image)[0]
                files.append(
                    InputFile(image, split=split, beside=(label,) if label else (), facts=facts)
                )
        return Listing(files, codes, indexes)

    def load(self, file: InputFile) -> Example:
        """An image without a text file has no objects, as YOLO's own tools take it."""
        image = image_in(file.path, self.options.levels)
        size = np.array([image["width"], image["height"]])
        boxes = []
        for path in file.beside:
            for number, line in enumerate(text_of(path).splitlines(), 1):
                try:
                    boxes += (
                        [self._box(line.replace(",", ".").split(), size)] if line.strip() else []
                    )
                except ValueError as error:
                    raise FaultyExampleError(f"{path.name}, line {number}: {error}") from None
        return self.with_boxes(image, boxes)

    def _box(self, words: list[str], size: np.ndarray) -> Box:
        code, *numbers = map(float, words)
        names = {number: name for name, number in self.layout.codes.items()}
        if names and code not in names:
            raise ValueError(f"the class {code:g} is not among the names")
        if len(numbers) in (4, 5):  # A fifth is a detector's confidence.
            centre, sides = np.reshape(numbers[:4], (2, 2))
            points = np.stack([centre - sides / 2, centre + sides / 2])
        elif len(numbers) >= 6 and len(numbers) % 2 == 0:  # A polygon, or a turned box.
            points = np.reshape(numbers, (-1, 2))
        else:
            raise ValueError("expected a class, then a centre and a size, or a polygon")
        corners = [*(points.min(axis=0) * size), *(points.max(axis=0) * size)]
        return Box(names.get(int(code), f"{code:g}"), corners)


def _whole(place: Place) -> Place:
    """YOLO's tools are given the YAML file."""
    return Place.at(place.root) if place.is_one_file and place.ending(".yaml", ".yml") else place


def _label_file(image: Path, texts: set[Path]) -> Path | None:
    before, images, after = str(image.with_suffix(".txt")).rpartition("/images/")
    candidates = [image.with_suffix(".txt"), *([Path(before, "labels", after)] if images else [])]
    return next((path for path in candidates if path in texts), None)


def _settings(place: Place) -> tuple[dict[str, Any], list[Path]]:
    for path in place.ending(".yaml", ".yml"):
        try:
            settings = YAML(typ="base").load(text_of(path))
        except YAMLError as error:
            raise DataError(f"{path} is not YAML: {error}") from None
        if isinstance(settings, dict) and isinstance(settings.get("names"), list | dict):
            return settings, [path]
    for path in place.ending(*_NAME_LISTS)[:1]:
        return {"names": [line for line in text_of(path).splitlines() if line.strip()]}, [path]
    return {}, []


def _listed_splits(place: Place, settings: dict[str, Any], indexes: list[Path]) -> dict[Path, str]:
    """By folder or by image. Where two splits name the same one, it is left to the split rule."""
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
            named = map(found, map(str.strip, text_of(path).splitlines())) if is_list else [path]
            listed |= dict.fromkeys(filter(None, named), split)
    return listed
