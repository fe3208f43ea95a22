"""Imports the TensorFlow Object Detection API's records, with a label map beside them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.text_encoding import CUnescape

from headrace_common.errors import DataError, listing
from pipeline.data.files import InputFile
from pipeline.data.media.boxes import Box, BoxImporter, made_upright, stored_size
from pipeline.data.media.images import checked_image
from pipeline.data.media.importer import Entry, Example, FaultyExampleError, Listing
from pipeline.data.media.pairing import nearest
from pipeline.data.media.place import Place
from pipeline.data.media.records import Features, first_record_has, record_entries
from pipeline.data.media.texts import Texts

_OBJECT = "image/object"
_TOKEN = re.compile(r"""#.*|(\w+)\s*:\s*(?:"((?:\\.|[^"])*+)"|'((?:\\.|[^'])*+)'|(-?\w+))|([{}])""")
_ESCAPES = re.compile(r"""(?:\\(?:[0-3][0-7]{2}|x[0-9a-fA-F]{2}|["'\\]))+""")


class DetectionRecords(BoxImporter):
    name = "detection_records"
    expects = "the Object Detection API's *.record files"

    def recognises(self, place: Place) -> bool:
        return any(first_record_has(path, "image/encoded") for path in _records(place)[:1])

    def listing(self, place: Place) -> Listing:
        records = _records(place)
        folders = dict.fromkeys([place.root, *(path.parent for path in records)])
        maps = [path for folder in folders for path in sorted(folder.glob("*.pbtxt"))]
        items = {path: own for path in maps if (own := list(label_map(path, self.texts)))}
        codes = {item[-1]: int(item[0]) for own in items.values() for item in own}
        found = Listing([], codes, maps)
        for path in records:
            near = [item for own in nearest(path.parent, list(items)) for item in items[own]]
            by_id = defaultdict(set)
            for item in near:
                by_id[str(int(item[0]))].add(item[-1])
            facts = {
                "file": place.name_of(path),
                # A record's text is an item's name or its display name.
                "_by_text": {text: [item[-1]] for item in near for text in item[1:]},
                "_by_id": {number: sorted(names) for number, names in by_id.items()},
            }
            found.files.append(InputFile(path, split=place.split_named_in(path), facts=facts))
        return found

    def entries(self, file: InputFile) -> Iterator[Entry]:
        return record_entries(file.path, lambda features: self._example(features, file.facts or {}))

    def _example(self, features: Features, facts: dict[str, Any]) -> Example:
        image = checked_image(features.one("image/encoded"), self.options.levels, self.bands)
        sides = [features[f"{_OBJECT}/bbox/{side}"] for side in ("xmin", "ymin", "xmax", "ymax")]
        names = _names(features, facts, self.texts)
        if {len(side) for side in sides} != {len(names)}:
            raise FaultyExampleError("its lists of classes and of coordinates differ in length")
        # TensorFlow decodes an image without its EXIF turn, so boxes refer to the stored pixels,
        # unless the record's own size shows that its writer turned the image.
        stated = [*features["image/width"], *features["image/height"]]
        is_upright = stated == [image["width"], image["height"]] != stored_size(image)
        scale = (stated if is_upright else stored_size(image)) * 2
        flags = [features[f"{_OBJECT}/{flag}"] for flag in ("is_crowd", "difficult", "group_of")]
        flags.append([weight == 0 for weight in features[f"{_OBJECT}/weight"]])
        are_crowds = itertools.chain(
            map(any, itertools.zip_longest(*flags)), itertools.repeat(False)
        )
        boxes = [
            Box(name, [share * side for share, side in zip(shares, scale, strict=True)], is_crowd)
            for name, is_crowd, *shares in zip(names, are_crowds, *sides, strict=False)
        ]
        known = (features["image/source_id"] or features["image/filename"] or [b""])[0]
        return {
            **self.with_boxes(image, boxes if is_upright else made_upright(boxes, image)),
            "source_id": known.decode(errors="replace") or None,
        }


def _names(features: Features, facts: dict[str, Any], texts: Texts) -> list[str]:
    try:
        words = [texts.decoded(text, "a class") for text in features[f"{_OBJECT}/class/text"]]
    except DataError as error:
        raise FaultyExampleError(str(error)) from None
    given = words if any(words) else [str(n) for n in features[f"{_OBJECT}/class/label"]]
    if not (known := facts["_by_text" if any(words) else "_by_id"]):
        return given
    for name in given:
        if name not in known:
            raise FaultyExampleError(f'the class "{name}" is not in the label map')
        if known[name][1:]:
            problem = f"the label maps give the class {name} the names {listing(known[name])}"
            raise FaultyExampleError(f"{problem}. Keep one label map beside these records")
    return [known[name][0] for name in given]


def label_map(path: Path, texts: Texts) -> Iterator[tuple[str, ...]]:
    """Yields each item's id, its name, and its display name if it has one."""
    depth, item = 0, {}
    for key, *values, brace in _TOKEN.findall(texts.of(path)):
        depth += {"{": 1, "}": -1}.get(brace, 0)
        if key and depth == 1:
            item[key] = _unescaped("".join(values), texts, path)
        elif brace == "}" and not depth and "id" in item:
            names = [item[field] for field in ("name", "display_name") if field in item]
            if not (names and item["id"].isdigit()):
                raise DataError(f"{path}: the item {item['id']} needs an integer id and a name.")
            yield item["id"], *names
        item = item if depth else {}


def _unescaped(text: str, texts: Texts, path: Path) -> str:
    """Decodes the escapes with which Protocol Buffers writes each byte outside ASCII."""
    return _ESCAPES.sub(lambda found: texts.decoded(CUnescape(found[0]), str(path)), text)


def _records(place: Place) -> list[Path]:
    return [p for p in place.files if re.search(r"\.(tf)?records?(-\d+-of-\d+)?$", p.name)]
