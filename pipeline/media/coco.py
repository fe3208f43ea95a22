"""COCO: a JSON file for each split."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.inputs.files import InputFile
from pipeline.media.boxes import Box, BoxImporter
from pipeline.media.images import image_in
from pipeline.media.importer import Example, Listing, OneExampleAFile, text_of
from pipeline.media.place import Place
from trainer_module.errors import DataError

_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")


class Coco(BoxImporter, OneExampleAFile):
    name = "coco"
    expects = "COCO JSON files, with the images beside them or one folder up"

    def recognises(self, place: Place) -> bool:
        return bool(self._indexes(place))

    def listing(self, place: Place) -> Listing:
        found = Listing([], indexes=self._indexes(place))
        by_name = defaultdict(list)
        for image in self._images(place):
            by_name[image.name].append(image)
        for index in found.indexes:
            try:
                content = json.loads(text_of(index))
                found.codes |= {c["name"]: int(c["id"]) for c in content["categories"]}
                found.files += self._files(content, index, place.split_named_in(index), by_name)
            except (ValueError, KeyError, TypeError) as error:
                problem = f"{error} is absent or unlisted" if isinstance(error, KeyError) else error
                raise DataError(f"{index} is not a whole COCO file: {problem}.") from None
        return found

    def load(self, file: InputFile) -> Example:
        facts = file.facts or {}
        boxes = [Box(*box) for box in facts["_boxes"]]
        return self.with_boxes(image_in(file.path, self.options.levels), boxes, facts["_size"])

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

    def _files(
        self,
        content: dict[str, Any],
        index: Path,
        split: str | None,
        by_name: dict[str, list[Path]],
    ) -> Iterator[InputFile]:
        names = {str(category["id"]): category["name"] for category in content["categories"]}
        boxes: dict[str, list[Any]] = {str(image["id"]): [] for image in content["images"]}
        for entry in content.get("annotations", ()):
            left, top, width, height = map(float, entry["bbox"])
            corners, is_crowd = [left, top, left + width, top + height], bool(entry.get("iscrowd"))
            boxes[str(entry["image_id"])].append(
                [names[str(entry["category_id"])], corners, is_crowd]
            )
        for image in content["images"]:
            # The path may be one on the machine that wrote the file.
            stated = Path(image["file_name"].replace("\\", "/"))
            candidates = by_name.get(stated.name) or [index.parent / stated]
            facts = {
                "file": image["file_name"],
                "image_id": json.dumps(image["id"]),
                "_boxes": boxes[str(image["id"])],
                "_size": [float(image.get(side) or 0) for side in ("width", "height")],
            }
            yield InputFile(_likeliest(candidates, stated, index), split=split, facts=facts)


def _likeliest(candidates: list[Path], stated: Path, index: Path) -> Path:
    def fit(path: Path) -> tuple[bool, ...]:
        ends_alike = len(stated.parts) > 1 and path.parts[-2:] == stated.parts[-2:]
        return ends_alike, path.parent == index.parent, path.parent.name in index.stem

    return max(candidates, key=fit)
