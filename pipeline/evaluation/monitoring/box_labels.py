"""Reads the true boxes that arrive after a detector's predictions, and looks them up by id."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from headrace_common.errors import DataError, SettingError, counted, listing, suggestion
from headrace_common.locations import resolved
from pipeline.data.bad_rows import BadRow
from pipeline.data.media.boxes import Box
from pipeline.data.media.formats import expectation, importer_of, recognised
from pipeline.data.media.importer import FaultyExampleError
from pipeline.data.media.place import IMAGE_SUFFIXES, Place
from pipeline.data.media.reader import examples_in
from pipeline.data.media.voc import Voc
from pipeline.data.row_ids import row_ids
from pipeline.data.tables.formats.raw import TableFile
from pipeline.data.tables.reader import read
from pipeline.evaluation.monitoring.labels import Labels, id_keys
from pipeline.workspace.records.layout import ColumnLayout, Layout
from pipeline.workspace.storage.staging import stage_in
from trainer_module.data import arrays
from trainer_module.data.dataset import ARROW_TYPES, Label

Annotated = tuple[str, Sequence[Box]] | None
"""An image's id and its true boxes, or None if they cannot be read."""

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SUFFIX = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})$", re.IGNORECASE)


class BoxLabels(Labels):
    """Each image's boxes and their classes, as a struct of the two columns that examples have.

    Ids are often file names, which differ in their folders and suffix between the annotations and
    the log. Those are ignored, unless two of the annotated images would then share an id.
    """

    def __init__(self, given: Sequence[Annotated], layout: Layout, label: Label) -> None:
        images = dict(own for own in given if own)
        self.unreadable, self.notes = given.count(None), []
        self.given = len(given) - self.unreadable
        self.repeated = self.given - len(images)
        self._is_by_stem = len(set(map(_stem, images))) == len(images)
        keys = id_keys(self._comparable(pa.array(list(images), pa.string())))
        by_lower = {name.lower(): name for name in label.classes}
        by_lower |= {name: name for name in label.classes}
        unknown, rows, total = Counter[str](), [], 0
        for boxes in images.values():
            names = [layout.label_map.get(box.name, box.name) for box in boxes]
            classes = [by_lower.get(name) or by_lower.get(name.lower()) for name in names]
            unknown.update(name for name, own in zip(names, classes, strict=True) if not own)
            kept = [[*b.corners, b.is_crowd] for b, own in zip(boxes, classes, strict=True) if own]
            cell = arrays.encode(np.array(kept, np.float32).reshape(-1, 5))
            rows.append({"boxes": cell, label.name: list(filter(None, classes))})
            total += len(boxes)
        if unknown:
            theirs = listing(f'"{name[:50]}"' for name, _ in unknown.most_common(5))
            problem = f"The labels have classes that the model does not know: {theirs}."
            if unknown.total() == total:
                raise DataError(f"{problem} Write them as the training data has them.")
            self.notes.append(f"{problem} This leaves out {counted(unknown.total(), 'label')}.")
        kind = pa.struct({"boxes": ARROW_TYPES["array"], label.name: ARROW_TYPES["categories"]})
        self._keys, places = np.unique(keys, return_index=True)
        self.values, self.times = pa.array(rows, kind).take(places), np.full(len(places), np.nan)

    def find(self, ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        return super().find(self._comparable(ids))

    def _comparable(self, ids: pa.Array) -> pa.Array:
        if not self._is_by_stem:
            return ids
        return pa.array([own and _stem(own) for own in ids.to_pylist()], pa.string())


def annotations_at(source: str, id_names: Sequence[str], layout: Layout) -> list[Annotated] | None:
    """Reads any format of boxes that training reads. Returns None if `source` has none of them.

    VOC and COCO files may come without their images.
    """
    stage_in(str(resolved(source)))
    place, media = (
        Place.at(resolved(source)),
        layout.media.model_copy(update={"image_folder": None}),
    )
    layout = layout.model_copy(update={"media": media})
    name = recognised(place, layout, "boxes") or ("voc" if place.ending(".xml") else None)
    if not name:
        if place.images:
            raise DataError(f"There are no boxes at {source}. {expectation('boxes')}")
        return None
    if len(id_names) > 1:
        raise SettingError("monitor.id", "must be one name, unless the boxes come as a table.")
    importer, found = importer_of(layout.model_copy(update={"format": name})), list[Annotated]()
    for file in importer.listing(place).files:
        facts = file.facts or {}
        if "_boxes" in facts and not file.path.exists():
            found.append((_id_in(facts, id_names[0]), [Box(*box) for box in facts["_boxes"]]))
        elif isinstance(importer, Voc) and file.beside and not file.path.exists():
            found.append(_from_xml(importer, file.beside[0], _id_in(facts, id_names[0])))
        else:
            for example in examples_in(file, importer):
                if isinstance(example, BadRow):
                    found.append(None)
                elif "boxes" in example:
                    pairs = zip(example[importer.label], example["boxes"], strict=True)
                    boxes = [Box(own, row[:4], bool(row[4])) for own, row in pairs]
                    found.append((_id_in(example, id_names[0]), boxes))
    return found


def annotations_in(
    files: Sequence[TableFile], id_names: Sequence[str], layout: Layout
) -> Iterator[Annotated]:
    """Reads tables with a row for each box. A row with only an id is an image without objects."""
    by_id: dict[str, list[Box]] = {}
    for file in (file for file in files if file.names):
        choices = (layout.label.name, "label", "class")
        label = next((name for name in choices if name in file.names), "label")
        for name in (name for name in (*id_names, label, *_CORNERS) if name not in file.names):
            raise DataError(f'{file.path} has no column "{name}". {suggestion(name, file.names)}')
        columns = [ColumnLayout(name=name, type="number") for name in _CORNERS]
        columns.append(ColumnLayout(name=label, type="category"))
        own, broken = defaultdict[str, list[Box]](list), set()
        for chunk in read(file, Layout(columns=columns, options=layout.options), True):
            for row in chunk.bad_rows:  # Its image would otherwise be scored without that box.
                raise DataError(str(row))
            ids = row_ids({name: chunk.raw[name] for name in id_names}).to_pylist()
            for image, cells in zip(ids, chunk.rows.to_pylist(), strict=True):
                corners, boxes = [cells[name] for name in _CORNERS], own[image]
                if image and cells[label] and None not in corners:
                    boxes.append(Box(cells[label], corners))
                elif not image or cells[label] or any(corners):
                    broken.add(image)
        yield from [None] * len(broken)
        by_id |= {image: boxes for image, boxes in own.items() if image not in broken}
    yield from by_id.items()


def _from_xml(importer: Voc, path: Path, image: str) -> Annotated:
    try:
        return image, importer.boxes_in(path)
    except (ElementTree.ParseError, ValueError, LookupError, OSError, FaultyExampleError):
        return None


def _id_in(facts: Mapping[str, Any], name: str) -> str:
    """Returns the annotation's own value for the id, such as COCO's, or else its image's name."""
    return str(facts.get(name) or facts.get("file") or "").strip('"')


def _stem(name: str) -> str:
    """Returns an image file's name without folders and suffix. Any other id stays as it is."""
    return _SUFFIX.sub("", re.split(r"[/\\]", name)[-1]) if _SUFFIX.search(name) else name
