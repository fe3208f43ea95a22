"""Imports COCO data: a JSON file for each split, and the images that it names."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from headrace_common.errors import DataError, listing
from pipeline.data.files import InputFile
from pipeline.data.media.boxes import Box, BoxImporter, around_points, with_fields
from pipeline.data.media.images import image_in
from pipeline.data.media.importer import Example, FaultyExampleError, Listing, OneExampleAFile
from pipeline.data.media.pairing import shared_depth
from pipeline.data.media.place import Place, words_of

_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")
_CORNER_AND_SIZE = 1  # Of Detectron2's values for "bbox_mode", this one is COCO's.
_IMAGE_FOLDER = re.compile(r"(jpeg)?(images?|imgs?)|data", re.I)
_ADVICE = 'Write its folders in "file_name", or set data.image_folder.'

_Fit = tuple[int, ...]


class Coco(BoxImporter, OneExampleAFile):
    name = "coco"
    expects = "COCO JSON files, with the images beside them or one folder up"

    def recognises(self, place: Place) -> bool:
        return bool(self._indexes(place))

    def listing(self, place: Place) -> Listing:
        found = Listing([], indexes=self._indexes(place))
        described = {}
        for index in found.indexes:
            try:
                content = json.loads(self.texts.of(index))
                found.codes |= {c["name"]: int(c["id"]) for c in content["categories"]}
                described[index] = list(_facts(content))
            except (ValueError, KeyError, TypeError) as error:
                problem = f"{error} is absent or unlisted" if isinstance(error, KeyError) else error
                raise DataError(f"{index} is not a valid COCO file: {problem}.") from None
        names = {index: [facts["file"] for facts in own] for index, own in described.items()}
        paths = _image_paths(names, self._images(place))
        for index, own in described.items():
            split = place.split_named_in(index)
            found.files += [InputFile(paths[index, f["file"]], split=split, facts=f) for f in own]
        return found

    def load(self, file: InputFile) -> Example:
        facts, image = file.facts or {}, image_in(file.path, self.options.levels, self.bands)
        if "_fault" in facts and self.layout.needs.label:
            raise FaultyExampleError(facts["_fault"])
        if "_boxes" not in facts:
            return image
        return self.with_boxes(image, [Box(*box) for box in facts["_boxes"]], facts["_size"])

    def _indexes(self, place: Place) -> list[Path]:
        def is_coco(path: Path) -> bool:
            with path.open("rb") as file:
                keys = rb'\W*\{\s*"(images|annotations|categories|info|licenses|type)"'
                return bool(re.match(keys, file.read(256)))

        return [
            p for p in place.ending(".json") if not p.name.startswith(_OTHER_TASKS) and is_coco(p)
        ]

    def _images(self, place: Place) -> list[Path]:
        if self.options.image_folder:
            return Place.at(self.options.image_folder).images
        return place.images or Place.at(place.root).images or Place.at(place.root.parent).images


def _facts(content: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields each image's facts. Without "annotations", as in COCO's test set, none has boxes."""
    for kind, field in (("categories", "name"), ("images", "file_name")):
        ids = Counter(own for own, _ in {(str(e["id"]), e[field]) for e in content[kind]})
        for repeated in sorted(own for own, count in ids.items() if count > 1):
            raise ValueError(f"several {kind} have the id {repeated}")
    names = {str(category["id"]): str(category["name"]) for category in content["categories"]}
    entries: dict[str, list[Any]] = {str(image["id"]): [] for image in content["images"]}
    for entry in content.get("annotations", ()):
        entries[str(entry["image_id"])].append((names[str(entry["category_id"])], entry))
    for image in content["images"]:
        facts = {
            "file": image["file_name"],
            "image_id": json.dumps(image["id"]),
            "_size": [float(image.get(side) or 0) for side in ("width", "height")],
        }
        try:
            if "annotations" in content:
                facts["_boxes"] = [list(_box(*pair)) for pair in entries[str(image["id"])]]
        except ValueError as error:
            facts["_fault"] = str(error)
        yield facts


def _box(name: str, entry: dict[str, Any]) -> Box:
    numbers, outline = entry.get("bbox") or [], entry.get("segmentation")
    mode = entry.get("bbox_mode", _CORNER_AND_SIZE)
    if len(numbers) == 4 and mode == _CORNER_AND_SIZE:
        left, top, width, height = map(float, numbers)
        box = Box(name, [left, top, left + width, top + height])
        attributes = entry.get("attributes")
        return with_fields(box, entry, attributes if isinstance(attributes, dict) else {})
    if outline and isinstance(outline, list):
        points = [n for part in outline for n in (part if isinstance(part, list) else [part])]
        box = Box(name, around_points(points), is_rotated=len(numbers) == 5)
        return with_fields(box, entry, {})
    if len(numbers) == 5:
        problem = "has a rotation as a fifth number, whose unit and pivot differ between tools"
    else:
        problem = f"has the bbox_mode {mode}" if len(numbers) == 4 else f'has the "bbox" {numbers}'
    advice = 'Give "bbox" as left, top, width and height, or a polygon as "segmentation"'
    raise ValueError(f'the box of "{name}" {problem}. {advice}')


def _image_paths(
    names: Mapping[Path, Sequence[str]], images: Sequence[Path]
) -> dict[tuple[Path, str], Path]:
    """Returns the path for each COCO file and each "file_name" in it, which may not exist.

    Of images with one name, the best has the most folders of "file_name", then is nearest to the
    COCO file, and then shares the most words with its path, as `val2017` does with
    `instances_val2017.json`.

    Raises:
        DataError: Several images fit one name equally well, or one image fits several names.
    """
    by_ending = defaultdict(list)
    for image in images:
        for length in range(1, len(image.parts) + 1):
            by_ending[image.parts[-length:]].append(image)

    @cache
    def nearness(folder: Path, index: Path) -> _Fit:
        depth = shared_depth(folder, index.parent)
        own, other = (set(words_of("/".join(path.parts[depth:]))) for path in (folder, index))
        is_usual = bool(_IMAGE_FOLDER.fullmatch(folder.name))
        return depth, len(own & other), folder == index.parent, is_usual

    def best_for(index: Path, name: str) -> tuple[Path, _Fit]:
        parts = _stated(name).parts
        for length in range(len(parts), 0, -1):
            if alike := by_ending.get(parts[-length:]):
                best = max(nearness(image.parent, index) for image in alike)
                first, *rivals = (i for i in alike if nearness(i.parent, index) == best)
                if rivals:
                    shown = listing(map(str, [first, *rivals]), most=3)
                    raise DataError(f'In {index}, "{name}" may be any of {shown}. {_ADVICE}')
                return first, (length, *best)
        return index.parent / _stated(name), ()

    chosen = {(index, name): best_for(index, name) for index, own in names.items() for name in own}
    best_fit: dict[Path, _Fit] = defaultdict(tuple)
    for (index, _), (image, fit) in chosen.items():
        for path in (index, image):
            best_fit[path] = max(best_fit[path], fit)
    paths, named_as = {}, dict[tuple[Path, Path], str]()
    for (index, name), (image, fit) in chosen.items():
        # The match is false if another entry fits the image better, and this COCO file's other
        # images fit better too.
        if fit < best_fit[image] and fit < best_fit[index]:
            image = index.parent / _stated(name)
        if _stated(other := named_as.setdefault((index, image), name)) != _stated(name):
            raise DataError(f'In {index}, "{other}" and "{name}" can only be {image}. {_ADVICE}')
        paths[index, name] = image
    return paths


def _stated(name: str) -> Path:
    return Path(name.replace("\\", "/"))
