"""Fixes the split of examples too few for a hash to divide well: small classes, areas, drives."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from pipeline.data import splits
from pipeline.data.classes import are_labelled, rarest_classes
from pipeline.data.files import InputFile
from pipeline.data.media.drives import Drives
from pipeline.data.media.formats import importer_of
from pipeline.data.media.geotiffs import AREA, GeoTiffs
from pipeline.data.media.labels import labels_of
from pipeline.data.media.reader import label_value, read_media
from pipeline.data.small_sets import SMALL, placements
from pipeline.data.survey import Survey
from pipeline.data.tables.row_keys import row_keys
from pipeline.workspace.records.layout import Layout
from trainer_module.data.dataset import CONTENT, joined


def with_placements(found: Survey) -> Survey:
    """Divides each small class, or a few areas, exactly. They are read to find their keys."""
    layout, placed = found.layout, found.layout.placed
    if placed is None and layout.key_columns == [CONTENT]:
        by_class = defaultdict(list)
        for file, name in _classes([file for file in found.files if not file.split], layout):
            by_class[name].append(file)
        batches = [
            pa.record_batch({CONTENT: chunk.rows[CONTENT], "class": pa.repeat(n, len(chunk.rows))})
            for n, files in enumerate(by_class.values())
            if len(files) < SMALL
            for chunk in read_media(files, layout)
        ]
        if batches:
            rows = joined(batches)
            keys = row_keys(rows, [CONTENT])
            placed = placements(keys, rows["class"], layout.split, found.given_splits)
    elif placed is None and layout.key_columns == [AREA] and layout.format == GeoTiffs.name:
        importer = GeoTiffs(layout)
        areas = {name for file in found.files if not file.split for name in importer.areas(file)}
        if areas:
            keys = row_keys(pa.record_batch({AREA: sorted(areas)}), [AREA])
            placed = placements(keys, None, layout.split, found.given_splits)
    return dataclasses.replace(found, layout=layout.model_copy(update={"placed": placed or {}}))


def _classes(files: list[InputFile], layout: Layout) -> Iterator[tuple[InputFile, object]]:
    """Yields each labelled file with its class. Of several labels or tags, that is the rarest."""
    if layout.has_compound_label:
        is_labelled = are_labelled(rows := labels_of(files, layout), layout)
        if (rarest := rarest_classes(rows.filter(is_labelled), layout)) is not None:
            yield from zip(itertools.compress(files, is_labelled), rarest.to_pylist(), strict=True)
    elif layout.label.type == "category" and not layout.media.cuts:
        names = ((file, (file.facts or {}).get(layout.label.name)) for file in files)
        yield from ((f, label_value(name, layout)) for f, name in names if name not in (None, ""))


def with_pins(found: Survey) -> Survey:
    """Moves a drive or a block of frames into any split that the hash would leave empty."""
    layout = found.layout
    if layout.key_columns not in (["drive"], ["block"]):
        return found
    importer, (column,) = importer_of(layout), layout.key_columns
    if not isinstance(importer, Drives):
        return found
    shared_out = (file for file in found.files if not file.split)
    groups = sorted(
        {importer.position(f, n)[column] for f in shared_out for n in importer.frames(f)}
    )
    if not groups:
        return found
    keys = row_keys(pa.RecordBatch.from_pydict({column: groups}), [column])
    chosen = splits.by_hash(keys, layout.split, found.given_splits).tolist()
    pinned = splits.pins(dict(zip(groups, chosen, strict=True)), layout.pinned, found.given_splits)
    return dataclasses.replace(found, layout=layout.model_copy(update={"pinned": pinned}))
