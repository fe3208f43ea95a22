"""Finds each image's most similar images, from two files of embeddings, a block at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace_common.errors import ConfigError

_QUERIES_AT_ONCE, _OTHERS_AT_ONCE = 1024, 4096
_AS_NEIGHBOUR = {"file": "neighbour", "place": "neighbour_place"}


def require_embeddings(predictions: Path) -> None:
    if "embedding" not in pq.read_schema(predictions).names:
        raise ConfigError("This model makes no embeddings. Train one with task.type: embedding.")


def nearest(queries: Path, others: Path, count: int) -> Iterator[pa.RecordBatch]:
    """Yields a row for each query and each of its `count` nearest others, nearest first.

    Both are Parquet files with the columns "file", "embedding" and perhaps "place". The search is
    exact, and the similarity is the cosine. Memory does not grow with either file.
    """
    for names, vectors in _blocks(queries, _QUERIES_AT_ONCE):
        best = np.empty((len(names), 0), np.float32)
        found: dict[str, np.ndarray] = {}
        for theirs, their_vectors in _blocks(others, _OTHERS_AT_ONCE):
            similarity = vectors @ their_vectors.T
            top = np.argpartition(-similarity, min(count, len(theirs)) - 1, axis=1)[:, :count]
            top.sort(axis=1)  # Of equally near images, the earlier one comes first.
            best = np.hstack([best, np.take_along_axis(similarity, top, 1)])
            kept = np.argsort(-best, axis=1, kind="stable")[:, :count]
            best = np.take_along_axis(best, kept, 1)
            for name in theirs.schema.names:
                new = theirs[name].to_numpy(zero_copy_only=False)[top]
                joined = np.hstack([found[name], new]) if name in found else new
                found[name] = np.take_along_axis(joined, kept, 1)
        owners, ranks = np.indices(best.shape).reshape(2, -1)
        yield pa.record_batch(
            {
                **{name: names[name].take(owners) for name in names.schema.names},
                "rank": ranks + 1,
                **{
                    _AS_NEIGHBOUR[n]: pa.array(own.ravel(), pa.string()) for n, own in found.items()
                },
                "similarity": best.ravel().clip(-1, 1),
            }
        )


def _blocks(path: Path, size: int) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
    """Yields the images' names, with their vectors at unit length."""
    with pq.ParquetFile(path) as file:
        names = [name for name in _AS_NEIGHBOUR if name in file.schema_arrow.names]
        for rows in file.iter_batches(size, columns=[*names, "embedding"], use_threads=False):
            vectors = pc.list_flatten(rows["embedding"]).to_numpy().reshape(len(rows), -1)
            lengths = np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
            yield rows.select(names), (vectors / lengths).astype(np.float32)
