"""Finds the pictures that an alert about a camera shows: from training, and the latest."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa

from pipeline.data.media.image_measures import thumbnail_of
from pipeline.data.media.image_samples import Images
from pipeline.data.media.images import image_in
from pipeline.data.media.importer import FaultyExampleError
from pipeline.registry.versions import Version
from pipeline.serving.image_log import PATH, THUMBNAIL, checksum_of
from pipeline.workspace.records.prediction_log import inputs_in
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.digests import value_digest
from trainer_module.data.dataset import Column

_SHOWN, _MOST_TRIED = 6, 50


def training_pictures(root: Root, live: Version) -> list[bytes]:
    """Returns thumbnails from the version's examples, or none if the root has lost those."""
    assert live.record
    digest = value_digest(live.record.stages["ExampleGen"].ingredients)
    with suppress(OSError, ValueError, FaultyExampleError, mirror.StorageError):
        mirror.fetch(folder := root.artifacts / "ExampleGen" / digest / "examples")
        if images := Images.of(folder):
            rows = islice(images.sample(images.dataset.shards_of("train"), _SHOWN), _SHOWN)
            return [thumbnail_of(row[images.column.name], images.column) for row in rows]
    return []


def logged_pictures(rows: pa.RecordBatch, column: Column) -> list[bytes]:
    """Returns the thumbnails that the log has kept, or else those of files that `predict` read."""
    inputs = inputs_in(rows)
    if THUMBNAIL in inputs and len(kept := inputs[THUMBNAIL].drop_null()[-_MOST_TRIED:]):
        return list(kept[:: -max(len(kept) // _SHOWN, 1)][:_SHOWN].to_pylist())
    if not (column.type == "image" and PATH in inputs and column.name in inputs):
        return []
    latest = (inputs[name][-_MOST_TRIED:].to_pylist()[::-3] for name in (PATH, column.name))
    return list(islice(_unchanged_files(*latest, column=column), _SHOWN))


def _unchanged_files(*logged: list[str | None], column: Column) -> Iterator[bytes]:
    for path, checksum in zip(*logged, strict=True):
        with suppress(OSError, FaultyExampleError):
            if path and Path(path).is_file():
                cell = image_in(Path(path), column.levels, column.bands)["image"]
                if checksum_of(cell) == checksum:
                    yield thumbnail_of(cell, column)
