"""Imports images, with or without labels: from class folders, a table, or records."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from headrace_common.errors import DataError, SettingError, listing
from pipeline.data.files import InputFile
from pipeline.data.media.images import checked_image, image_in
from pipeline.data.media.importer import Entry, Example, Importer, Listing, OneExampleAFile
from pipeline.data.media.masks import looks_like_a_mask
from pipeline.data.media.place import IMAGE_SUFFIXES, Place
from pipeline.data.media.records import Features, first_record_has, record_entries
from pipeline.data.tables.formats.opening import open_table
from pipeline.data.tables.formats.raw import TableFile
from pipeline.data.tables.values import cells, tags
from pipeline.workspace.config.columns import unknown_column

_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
_NO_CLASSES = {
    r"(jpeg|png)?(images?|imgs?)|masks|labels?|annotations?|segmentation\w*|gt\w*|ground_?truth"
    r"|left_?img\w*|rgb|depth|thumb(nail)?s|originals?|resized|raw|processed|inputs?|targets?": (
        "parts of one dataset"
    ),
    r"(\w+=)?(19|20)\d\d([-_.]\d\d?){1,2}|(19|20)\d{6}": "dates",
    r"(batch|part|shard|chunk|fold|split|session|export|images)[-_ ]?\d+|1\d\d[a-z_]{5}": "batches",
}


class ImageFiles(OneExampleAFile):
    kind = "images"
    task: ClassVar[dict[str, Any]] = {"type": "image_classification"}

    def load(self, file: InputFile) -> Example:
        return image_in(file.path, self.options.levels, self.bands)


class ImageFolders(ImageFiles):
    name = "image_folders"
    expects = "images in a folder for each class, or without classes"
    has_numbered_classes = True

    def recognises(self, place: Place) -> bool:
        return bool(place.images)

    def listing(self, place: Place) -> Listing:
        found = [(image, *place.folders_of(image)) for image in place.images]
        # Folders that all images share, such as `images/`, are not classes.
        nested = [folders for _, _, folders in found if folders]
        levels = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*nested, strict=False))
        shared = len(list(levels))
        if self.layout.needs.label and all(len(folders) == shared for folders in nested):
            shared -= 1  # A span or a split may have only one class.
        files, class_of = [], cache(self._class_of)
        for image, split, folders in found:
            label = next(map(class_of, folders[shared:]), None)
            facts = {"file": place.name_of(image), self.label: label}
            files.append(InputFile(image, split=split, facts=facts))
        return Listing(files)

    def _class_of(self, folder: str) -> str:
        """Decodes a folder's name, which an archive from Windows leaves in its code page."""
        name = os.fsencode(folder)
        if not self.layout.needs.label:
            return name.decode(errors="replace")
        return self.texts.decoded(name, f"The folder name {name.decode(errors='backslashreplace')}")

    def doubt(self, files: Sequence[InputFile]) -> str | None:
        by_class = defaultdict(list)
        for file in files:
            if name := (file.facts or {}).get(self.label):
                by_class[name].append(file.path)
        names = listing(sorted(by_class))
        for pattern, what in _NO_CLASSES.items():
            if sum(bool(re.fullmatch(pattern, n, re.I)) for n in by_class) > len(by_class) * 0.6:
                return f"the folders {names} look like {what}, not like classes"
        firsts = {name: paths[0] for name, paths in by_class.items() if len(by_class) <= 4}
        masks = [name for name, path in firsts.items() if looks_like_a_mask(path)]
        stems = {name: {path.stem for path in by_class[name]} for name in firsts}
        for mask, other in itertools.product(masks, stems.keys() - masks):
            if len(stems[mask] & stems[other]) > 0.9 * len(stems[mask]) > 2:
                return f"{mask} seems to hold the masks of {other}; name it masks"
        return None


class ImageTable(ImageFiles):
    name = "image_table"
    expects = "a table with a column of image paths"
    has_named_columns = True

    def recognises(self, place: Place) -> bool:
        tables = place.ending(*_TABLE_SUFFIXES)
        # Beside class folders, or in what is to be predicted, a table is a stray file.
        is_stray = len({image.parent for image in place.images}) > self.layout.needs.label
        return bool(tables) and not is_stray and self._path_column(self._open(tables[0])) != ""

    def listing(self, place: Place) -> Listing:
        tables = place.ending(*_TABLE_SUFFIXES)
        return Listing([file for table in tables for file in self._files(table)], indexes=tables)

    def _files(self, path: Path) -> Iterator[InputFile]:
        table = self._open(path)
        column, folder = self._path_column(table), Path(self.options.image_folder or path.parent)
        if column not in table.names:
            raise SettingError("data.image_column", f"name the column of {path.name} with paths.")
        for label in self.labels if self.layout.needs.label else ():
            if label not in table.names:
                raise unknown_column("data.label", label, table.names, path.name)
        for batch in table.batches():
            if batch.malformed:
                raise DataError(str(batch.malformed[0]))
            for row in _as_texts(batch.rows, self.labels).to_pylist():
                name = row.pop(column) or f"(a row of {path.name} without a path)"
                yield InputFile(folder / name, facts={**row, "file": name})

    def _open(self, path: Path) -> TableFile:
        return open_table(path, self.layout.options)

    def _path_column(self, table: TableFile) -> str:
        first = next(table.batches(), None)
        rows = _as_texts(first.rows[:1]).to_pylist() if first else []
        paths = (
            n for r in rows for n, v in r.items() if (v or "").lower().endswith(IMAGE_SUFFIXES)
        )
        return self.options.image_column or next(paths, "")


class AggregationRecords(Importer):
    """Local Aggregation's records. Their `index` is ignored: Headrace numbers the rows itself."""

    name = "aggregation_records"
    kind = "images"
    expects = "Local Aggregation's train-* and validation-* records"
    has_numbered_classes = True
    task: ClassVar[dict[str, Any]] = {"type": "embedding"}

    def recognises(self, place: Place) -> bool:
        return any(first_record_has(path, "images", "index") for path in self._records(place)[:1])

    def listing(self, place: Place) -> Listing:
        return Listing(
            [
                InputFile(
                    path, split=place.split_named_in(path), facts={"file": place.name_of(path)}
                )
                for path in self._records(place)
            ]
        )

    def entries(self, file: InputFile) -> Iterator[Entry]:
        return record_entries(file.path, self._example)

    def _example(self, features: Features) -> Example:
        label = next((str(number) for number in features["labels"] if number >= 0), None)
        return {
            **checked_image(features.one("images"), self.options.levels, self.bands),
            self.label: label,
        }

    def _records(self, place: Place) -> list[Path]:
        return [path for path in place.files if re.match("(train|validation)-", path.name)]


def _as_texts(rows: pa.RecordBatch, labels: Sequence[str] = ()) -> pa.RecordBatch:
    """The labels keep their lists and their empty cells, which have a meaning among tags."""
    columns = {}
    for name, stored in zip(rows.schema.names, rows.columns, strict=True):
        column = tags.printed(stored) if name in labels else stored
        missing = [text for text in cells.MISSING_TEXT if text or name not in labels]
        if not (pa.types.is_nested(column.type) or pa.types.is_binary(column.type)):
            columns[name] = cells.present(cells.as_text(cells.plain(column)), missing)
    return pa.RecordBatch.from_pydict(columns)
