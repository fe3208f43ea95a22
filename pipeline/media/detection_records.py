"""The TensorFlow Object Detection API's records, with a label map beside them."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from pipeline.inputs.files import InputFile
from pipeline.media.boxes import Box, BoxImporter
from pipeline.media.images import checked_image
from pipeline.media.importer import Entry, Example, FaultyExampleError, Listing, text_of
from pipeline.media.place import Place
from pipeline.media.records import Features, first_record_has, record_entries
from trainer_module.errors import DataError

_OBJECT = "image/object"
_TOKEN = re.compile(r"""#.*|(\w+)\s*:\s*(?:"([^"]*)"|'([^']*)'|(-?\w+))|([{}])""")


class DetectionRecords(BoxImporter):
    name = "detection_records"
    expects = "the Object Detection API's *.record files"

    def recognises(self, place: Place) -> bool:
        return any(first_record_has(path, "image/encoded") for path in _records(place)[:1])

    def listing(self, place: Place) -> Listing:
        records = _records(place)
        folders = dict.fromkeys([place.root, *(path.parent for path in records)])
        maps = [path for folder in folders for path in sorted(folder.glob("*.pbtxt"))]
        items = [item for path in maps for item in label_map(path)]
        # A record's text is an item's name or its display name.
        shown = {text: item[-1] for item in items for text in item[1:]}
        facts = {"_names": shown}
        files = [
            InputFile(p, split=place.split_named_in(p), facts={**facts, "file": place.name_of(p)})
            for p in records
        ]
        return Listing(files, {item[-1]: int(item[0]) for item in items}, maps)

    def entries(self, file: InputFile) -> Iterator[Entry]:
        names = (file.facts or {})["_names"]
        return record_entries(file.path, lambda features: self._example(features, names))

    def _example(self, features: Features, shown: dict[str, str]) -> Example:
        image = checked_image(features.one("image/encoded"), self.options.levels)
        sides = [features[f"{_OBJECT}/bbox/{side}"] for side in ("xmin", "ymin", "xmax", "ymax")]
        names = self._names(features, shown)
        if {len(side) for side in sides} != {len(names)}:
            raise FaultyExampleError("its lists of classes and of coordinates differ in length")
        scale = [image["width"], image["height"]] * 2
        flags = [features[f"{_OBJECT}/{flag}"] for flag in ("is_crowd", "difficult")]
        are_crowds = itertools.chain(
            map(any, itertools.zip_longest(*flags)), itertools.repeat(False)
        )
        boxes = [
            Box(name, [share * side for share, side in zip(shares, scale, strict=True)], is_crowd)
            for name, is_crowd, *shares in zip(names, are_crowds, *sides, strict=False)
        ]
        known = (features["image/source_id"] or features["image/filename"] or [b""])[0]
        return {
            **self.with_boxes(image, boxes),
            "source_id": known.decode(errors="replace") or None,
        }

    def _names(self, features: Features, shown: dict[str, str]) -> list[str]:
        texts = [text.decode(errors="replace") for text in features[f"{_OBJECT}/class/text"]]
        given = texts if any(texts) else [str(n) for n in features[f"{_OBJECT}/class/label"]]
        if not shown:
            return given
        known = shown if any(texts) else {str(n): name for name, n in self.layout.codes.items()}
        for unlisted in sorted(set(given) - set(known)):
            raise FaultyExampleError(f'the class "{unlisted}" is not in the label map')
        return [known[name] for name in given]


def label_map(path: Path) -> Iterator[tuple[str, ...]]:
    """Each item's id, its name, and its display name if it has one."""
    depth, item = 0, {}
    for key, *values, brace in _TOKEN.findall(text_of(path)):
        depth += {"{": 1, "}": -1}.get(brace, 0)
        if key and depth == 1:
            item[key] = "".join(values)
        elif brace == "}" and not depth and "id" in item:
            names = [item[field] for field in ("name", "display_name") if field in item]
            if not (names and item["id"].isdigit()):
                raise DataError(f"{path}: the item {item['id']} needs a whole id and a name.")
            yield item["id"], *names
        item = item if depth else {}


def _records(place: Place) -> list[Path]:
    return [p for p in place.files if re.search(r"\.(tf)?records?(-\d+-of-\d+)?$", p.name)]
