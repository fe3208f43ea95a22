"""Fixes the split of examples too few for a hash to divide well: small classes, and drives."""

import dataclasses
from collections import defaultdict

import pyarrow as pa

from pipeline.data import splits
from pipeline.data.media.drives import Drives
from pipeline.data.media.formats import importer_of
from pipeline.data.media.reader import CONTENT, label_value, read_media
from pipeline.data.small_sets import SMALL, placements
from pipeline.data.survey import Survey
from pipeline.data.tables.row_keys import row_keys
from trainer_module.data.dataset import joined


def with_placements(found: Survey) -> Survey:
    """Divides each small class exactly. Its images are read, as their content is their key."""
    layout, label, placed = found.layout, found.layout.label, found.layout.placed
    has_classes = label.type == "category" and not layout.media.cuts
    if placed is None and has_classes and layout.key_columns == [CONTENT]:
        by_class = defaultdict(list)
        for file in found.files:
            if not file.split and (name := (file.facts or {}).get(label.name)) is not None:
                by_class[label_value(name, layout)].append(file)
        few = [file for files in by_class.values() if len(files) < SMALL for file in files]
        chunks = read_media(few, layout)
        if batches := [chunk.rows.select([CONTENT, label.name]) for chunk in chunks]:
            rows = joined(batches)
            keys = row_keys(rows, [CONTENT])
            placed = placements(keys, rows[label.name], layout.split, found.given_splits)
    return dataclasses.replace(found, layout=layout.model_copy(update={"placed": placed or {}}))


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
