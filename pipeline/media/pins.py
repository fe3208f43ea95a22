"""A few drives may all hash to one split. Some are then pinned to the others."""

import dataclasses

import pyarrow as pa

from pipeline.inputs import splits
from pipeline.inputs.survey import Survey
from pipeline.media.drives import Drives
from pipeline.media.formats import importer_of
from pipeline.tables.row_keys import row_keys


def with_pins(found: Survey) -> Survey:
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
