"""Surveys images or sequences: lists their files, and infers the columns from a few examples."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from headrace_common.errors import DataError, SettingError
from pipeline.data import bad_rows
from pipeline.data.bad_rows import BadRow
from pipeline.data.classes import class_counts, require_few_classes
from pipeline.data.files import InputFile, describe, input_files
from pipeline.data.media.formats import IMPORTERS, expectation, recognised
from pipeline.data.media.geotiffs import GeoTiffs
from pipeline.data.media.images import levels_for
from pipeline.data.media.importer import Example, FaultyExampleError, Importer, Listing
from pipeline.data.media.labels import compound_labels, labels_of, written
from pipeline.data.media.place import Place
from pipeline.data.media.reader import as_chunk, as_row, examples_in
from pipeline.data.media.tiles import joined_codes
from pipeline.data.source import Precedent
from pipeline.data.survey import Survey, UnknownColumnsError
from pipeline.data.tables.label_columns import notes_on_tags
from pipeline.data.tables.values import inference, numbers
from pipeline.workspace.config.columns import unknown_column
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data.dataset import CONTENT, ColumnType, Role
from trainer_module.task_settings import Needs

_SAMPLE_FILES = 12
_FILES_FOR_OPTIONS = 64
_MEASURES = ("width", "height", "brightness", "box_count")
_FEWEST_DRIVES = 3


def survey_media(data: Data, needs: Needs, precedent: Precedent) -> Survey:
    live, earlier, lister = precedent.live, precedent.latest, _Lister(data, needs, precedent.live)
    files, notes = input_files(data, lister.find)
    layout = lister.layout.model_copy(update={"codes": lister.codes})
    live = live if live and live.format == layout.format else None
    importer = IMPORTERS[layout.format](layout, data.labels)
    if data.label_order or "tags" in data.types.values():
        if not needs.label:
            raise SettingError("data.label", "this task takes neither several labels nor tags.")
        if not importer.has_named_columns:
            problem = f"{layout.format} has its own label. Several labels, or tags, need"
            raise SettingError("data.label", f"{problem} a table with a column of image paths.")
    if needs.label and data.format == "auto" and not live and (doubt := importer.doubt(files)):
        advice = f"If they are classes, set data.format to {layout.format}."
        raise DataError(f"There may be no labels in {describe(files)}: {doubt}. {advice}")
    layout, decided = _with_options(importer, files, data, live)
    importer, notes = IMPORTERS[layout.format](layout, data.labels), notes + decided
    examples = _sample(files, importer)
    notes += (lister.notes + importer.texts.notes)[:1]
    labels = [(file.facts or {}).get(importer.label) for file in files]
    labels = [label for label in labels if label not in (None, "")]
    known = live.by_name if live else {}
    compound = _compound_labels(files, importer, data, known, precedent) if labels else []
    notes += [n for own in compound for n in notes_on_tags(own, written(files, own.name), data)]
    bands = known["image"].band_levels if "image" in known else []
    if not known and any("_band_ranges" in example for example in examples):
        bands = _band_levels(files, importer, data)
    notes += [f"The model takes all {len(bands)} bands of each image."] if bands else []
    columns = list(_columns(examples, labels, importer, data, known, bands))
    columns = list(({c.name: c for c in columns} | {c.name: c for c in compound}).values())
    if needs.label and importer.label not in (column.name for column in columns):
        raise DataError(f"There are no labels in {describe(files)}. {expectation(needs.kind)}")
    names = [column.name for column in columns]
    wanted = [("data.split.time", data.split.time), ("data.weight", data.weight)]
    wanted += [("data.split.by", name) for name in data.split.by]
    if problems := [
        unknown_column(k, n, names, "the data") for k, n in wanted if n and n not in names
    ]:
        raise UnknownColumnsError(problems, names)

    earlier = earlier if earlier and earlier.format == layout.format else None
    earlier = earlier if earlier and earlier.media.area_side == layout.media.area_side else None
    keys = _key_columns(files, importer, data, earlier)
    pinned = earlier.pinned if earlier and earlier.key_columns == keys else {}
    layout = layout.model_copy(update={"columns": columns, "key_columns": keys, "pinned": pinned})
    layout = layout.model_copy(update={"placed": layout.placed_as(earlier)})
    rows = []
    for example in examples:
        with suppress(FaultyExampleError):  # The full read reports it.
            rows.append(as_row(example, layout))
    sample = as_chunk(rows, [], layout).rows
    classes = [] if compound else _classes(sample, labels, layout)
    if layout.label.tags:
        classes = sorted(class_counts(labels_of(files, layout)[0], layout))
        require_few_classes(layout.label, classes)
    return Survey(files, layout, sample, classes, notes, is_whole=False, indexes=lister.indexes)


def _compound_labels(
    files: Sequence[InputFile],
    importer: Importer,
    data: Data,
    known: dict[str, ColumnLayout],
    precedent: Precedent,
) -> list[ColumnLayout]:
    if not (importer.has_named_columns and importer.layout.needs.label):
        return []
    data = data if data.label else data.model_copy(update={"label": importer.label})
    return compound_labels(files, data, known, precedent.label_types)


class _Lister:
    """Lists each path of the config, with the importer that recognises the first one."""

    def __init__(self, data: Data, needs: Needs, live: Layout | None) -> None:
        self._data = data
        self._live_format = live.format if live else None
        self.layout = Layout(
            options=data.read_options,
            label_map=data.label_map,
            label_order=data.label_order,
            split=data.split,
            format=data.format,
            media=data.media_options,
            needs=needs,
        )
        self.codes: dict[str, int] = {}
        self.indexes: list[Path] = []
        self.notes: list[str] = []
        self._class_lists: dict[str, dict[str, int]] = {}
        if data.format != "auto" and getattr(IMPORTERS.get(data.format), "kind", "") != needs.kind:
            raise SettingError("data.format", f"this task cannot read {data.format}.")

    def find(self, pattern: str, key: str, is_span: bool) -> list[InputFile]:
        place, kind, found = Place.at(pattern), self.layout.needs.kind, Listing([])
        if self.layout.format == "auto" and (name := recognised(place, self.layout, kind)):
            # A model that was trained on GeoTIFFs as plain tiles goes on reading them so.
            if (name, self._live_format) == ("geotiff", "mask_folders"):
                name = "mask_folders"
            self.layout = self.layout.model_copy(update={"format": name})
        if self.layout.format != "auto" and place.files:
            importer = IMPORTERS[self.layout.format](self.layout, self._data.labels)
            found = importer.listing(place)
            self.notes += importer.texts.notes
        if not (found.files or is_span):
            what = "nothing that this task reads" if place.files else "no file"
            raise SettingError(key, f"there is {what} at {pattern}. {expectation(kind)}")
        if self.layout.format != "auto" and IMPORTERS[self.layout.format].labels_are_codes:
            self._class_lists[pattern] = found.codes
            joined_codes(self._class_lists)
        self.codes |= {self.layout.label_map.get(name, name): n for name, n in found.codes.items()}
        self.indexes += found.indexes
        return _with_our_splits(found.files)


def _with_our_splits(files: list[InputFile]) -> list[InputFile]:
    """Renames the data's splits. One held-out set is `test`; with two, "val" is `eval`."""
    named = {file.split for file in files}
    ours: dict[str | None, str] = {"val": "eval" if "test" in named else "test", "test": "test"}
    ours = ours if named & {"train", None} else {}
    return [replace(file, split=ours.get(file.split)) for file in files]


def _with_options(
    importer: Importer, files: Sequence[InputFile], data: Data, live: Layout | None
) -> tuple[Layout, list[str]]:
    """Fills the options that the config leaves open, from the live model or else the files."""
    layout, notes = importer.layout, []
    kept = ("levels", "binary_masks", "area_side")
    decided = {name: getattr(live.media, name) for name in kept if live}
    if not (live or "unknown" in data.model_fields_set):
        decided |= importer.options_for(files[:: math.ceil(len(files) / _FILES_FOR_OPTIONS)])
    decided = {name: v for name, v in decided.items() if v and getattr(data, name) is None}
    importer = type(importer)(_with_media(layout, decided), data.labels)
    if isinstance(importer, GeoTiffs):
        side = decided["area_side"] = importer.options.area_side or importer.area_side_for(files)
        importer = GeoTiffs(_with_media(layout, decided), data.labels)
        if side and not data.split.is_stated:
            notes.append(f"Tiles are split by area, in squares of ground {side:,g} m wide.")
    is_open = not (data.levels or "levels" in decided)
    if is_open and any("_range" in e for e in _sample(files, importer, 3)):
        deep = (e for e in _sample(files, importer, _FILES_FOR_OPTIONS) if "_range" in e)
        decided["levels"] = levels_for([example["_range"] for example in deep])
    if levels := decided.get("levels"):
        shown = f"{levels[0]:.6g} is black and {levels[1]:.6g} is white"
        notes.append(f"In images of over eight bits, {shown}. data.levels changes that.")
    if decided.get("binary_masks") and isinstance(importer, GeoTiffs):
        notes.append("The masks have one value besides 0, so 0 is the background's class.")
    elif decided.get("binary_masks"):
        notes.append("The masks are black and white, so 0 and 255 are the classes.")
    return _with_media(layout, decided), notes


def _with_media(layout: Layout, options: dict[str, Any]) -> Layout:
    return layout.model_copy(update={"media": layout.media.model_copy(update=options)})


def _sample(
    files: Sequence[InputFile], importer: Importer, most: int = _SAMPLE_FILES
) -> list[Example]:
    found = list(_some_examples(files, importer, most))
    if examples := [example for example in found if not isinstance(example, BadRow)]:
        return examples
    faults = [example for example in found if isinstance(example, BadRow)]
    raise DataError(bad_rows.describe(faults, len(faults)) or f"{files[0].path} has no examples.")


def _some_examples(
    files: Sequence[InputFile], importer: Importer, most: int
) -> Iterator[Example | BadRow]:
    chosen = files[:: math.ceil(len(files) / most)]
    for file in chosen:
        yield from itertools.islice(examples_in(file, importer), 2 * most // len(chosen))


def _columns(
    examples: list[Example],
    labels: list[Any],
    importer: Importer,
    data: Data,
    known: dict[str, ColumnLayout],
    band_levels: list[tuple[float, float]],
) -> Iterator[ColumnLayout]:
    names = dict.fromkeys(name for example in examples for name in example if name[:1] != "_")
    names |= dict.fromkeys([CONTENT, "brightness"] + [importer.label] * bool(labels))
    for name in names:
        values = [example[name] for example in examples if example.get(name) is not None]
        role: Role = "weight" if name == data.weight else "ignored"
        if values and isinstance(values[0], np.ndarray):
            yield known.get(name) or _array_column(name, values, importer)
        elif name == importer.label:
            if labels or values:
                yield _label_column(name, labels or values, importer, data)
        elif name == "image":
            levels = importer.options.levels
            yield ColumnLayout(name=name, type="image", levels=levels, band_levels=band_levels)
        elif name in _MEASURES:
            yield ColumnLayout(name=name, type="number", role="measure")
        else:
            is_number = role == "weight" or (values and not isinstance(values[0], str))
            stated = data.types.get(name) or ("number" if is_number else "category")
            kind: ColumnType = stated if stated in ("number", "datetime") else "category"
            yield ColumnLayout(name=name, type=kind, role=role)


def _band_levels(
    files: Sequence[InputFile], importer: Importer, data: Data
) -> list[tuple[float, float]]:
    """Returns black and white for each band, if most images have more than three bands."""
    found = _some_examples(files, importer, _FILES_FOR_OPTIONS)
    ranges = [e.get("_band_ranges", []) for e in found if not isinstance(e, BadRow)]
    count = statistics.mode(map(len, ranges or [[]]))
    by_band = zip(*(own for own in ranges if len(own) == count), strict=True)
    return [data.levels or levels_for([r for r in band if r]) or (0, 1) for band in by_band]


def _array_column(name: str, values: list[np.ndarray], importer: Importer) -> ColumnLayout:
    free = min(importer.free_axes.get(name, values[0].ndim), values[0].ndim)
    commonest = Counter(array.shape[free:] for array in values).most_common(1)[0][0]
    roles: dict[str, Role] = {"boxes": "target", importer.label: "label"}
    shape = [None] * free + list(commonest)
    return ColumnLayout(
        name=name,
        type="array",
        role=roles.get(name, "feature"),
        dtype=np.result_type(*(a.dtype for a in values if a.shape[free:] == commonest)).name,
        shape=shape,
    )


def _label_column(name: str, values: list[Any], importer: Importer, data: Data) -> ColumnLayout:
    kind: ColumnType = "category"
    if isinstance(values[0], list):
        kind = "categories"
    elif name in data.types and not data.cuts:
        kind = "number" if data.types[name] == "number" else "category"
    elif not (data.cuts or importer.has_numbered_classes):
        texts = pa.array([data.label_map.get(str(value), str(value)) for value in values])
        parsed = numbers.parse_numbers(texts, ".")
        is_quantity = parsed.null_count < len(parsed) / 10
        kind = "number" if is_quantity and not inference.are_numbered_classes(parsed) else kind
    return ColumnLayout(name=name, type=kind, role="label")


def _key_columns(
    files: Sequence[InputFile], importer: Importer, data: Data, earlier: Layout | None
) -> list[str]:
    if data.split.by or data.split.time:
        return sorted(data.split.by) or [CONTENT]
    if earlier and not (earlier.split.by or earlier.split.time):
        return earlier.key_columns
    drives = {(file.facts or {}).get("drive") for file in files}
    is_few = importer.group == "drive" and len(drives) < _FEWEST_DRIVES
    return ["block" if is_few else importer.group]


def _classes(sample: pa.RecordBatch, labels: list[Any], layout: Layout) -> list[str]:
    if not layout.label.name or layout.label.type == "number":
        return []
    listed = layout.media.classes or [layout.label_map.get(str(v), str(v)) for v in labels]
    return sorted({*listed, *layout.codes, *class_counts(sample[layout.label.name], layout)})
