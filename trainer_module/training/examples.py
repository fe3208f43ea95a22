"""The examples of a run, read a row group at a time and put through the Transform graph."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from headrace_common.errors import SettingError
from trainer_module.data.dataset import ROW_KEY, SOURCE, Bundle, as_batch, bundles, row_groups
from trainer_module.data.tensors import Tensors, to_tensors
from trainer_module.metrics.classification import class_ids
from trainer_module.task import Task
from trainer_module.training.preprocessing import Preprocessor
from trainer_module.training.recency import Recency

Arrays = dict[str, np.ndarray]

SOURCE_ID = "__source_id__"
_CACHE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Block:
    rows: pa.RecordBatch
    preprocessed: Arrays

    def batches(self, count: int, size: int) -> Iterator[tuple[pa.RecordBatch, Arrays]]:
        """Yields the first `count` rows. Shapes are static, so the last arrays repeat a row."""
        for start in range(0, count, size):
            real = min(size, count - start)
            padded = start + np.minimum(np.arange(size), real - 1)
            yield self.rows.slice(start, real), {n: a[padded] for n, a in self.preprocessed.items()}


class Examples:
    """Reads examples and preprocesses them, with a cache of bounded size in memory.

    Transformed examples are not stored, because applying the graph costs far less than training.
    """

    def __init__(
        self, folder: Path, task: Task, preprocessor: Preprocessor, recency: Recency | None
    ) -> None:
        self._folder, self._recency = folder, recency
        self._task = task
        self._preprocessor = preprocessor
        self._prepare = tf.function(task.for_tracing(self._prepared), reduce_retracing=True)
        self._cache: dict[Bundle, Block] = {}
        self._cached_bytes = 0
        self._groups: dict[tuple[str, str | None], list[Bundle]] = {}
        self.sources = sorted({shard.source for shard in task.dataset.shards})
        train = self.groups("train")
        starts = itertools.accumulate((group.rows for group in train), initial=0)
        self._first_rows = dict(zip(train, starts, strict=False))
        self.first_row = {name: a[:1] for name, a in self.load(train[0]).preprocessed.items()}

    def size_in_memory(self, group: Bundle) -> int:
        """Estimates a bundle's bytes. Decoded images may be far larger or smaller than files."""
        dense = sum(array.nbytes for array in self.first_row.values())
        return max(group.size_bytes, group.rows * dense)

    def groups(self, split: str, source: str | None = None) -> list[Bundle]:
        """Returns a split's bundles. None mixes sources, so `source` only filters them."""
        if (split, source) not in self._groups:
            dataset = self._task.dataset
            runs = itertools.groupby(dataset.shards_of(split, source), lambda shard: shard.source)
            self._groups[split, source] = [
                bundle for _, own in runs for bundle in bundles(row_groups(self._folder, list(own)))
            ]
        return self._groups[split, source]

    def load(self, group: Bundle) -> Block:
        if group in self._cache:
            return self._cache[group]
        rows = group.load()
        tensors = self._preprocessor(to_tensors(rows, self._task.dataset.used_columns))
        arrays = {name: _dense(name, tensor) for name, tensor in tensors.items()}
        if self._recency and group in self._first_rows:
            if "weight" not in arrays:
                raise SettingError("train.half_life", "this task does not weight its rows.")
            arrays["weight"] = arrays["weight"] * self._recency.weights(rows)
        if self._task.needs_row_index:
            arrays["row_index"] = self._first_rows.get(group, 0) + np.arange(len(rows))
        block = Block(rows, {**arrays, SOURCE_ID: class_ids(rows[SOURCE], self.sources)})
        size = 2 * rows.nbytes + sum(array.nbytes for array in arrays.values())
        if self._cached_bytes + size <= _CACHE_BYTES:
            self._cache[group] = block
            self._cached_bytes += size
        return block

    def drawn(self, split: str, most: int, names: Collection[str]) -> Arrays:
        """Returns the named arrays for all rows of a split, or for about `most` random ones."""
        share, random, parts = most / self._task.dataset.rows(split), np.random.default_rng(0), []
        for block in map(self.load, self.groups(split)):
            arrays = {**block.preprocessed, ROW_KEY: block.rows[ROW_KEY].to_numpy()}
            chosen = random.random(len(block.rows)) < share
            parts.append({name: arrays[name][chosen] for name in names if name in arrays})
        return concatenated(parts)

    def first_rows(self, split: str, most: int) -> tuple[pa.RecordBatch, Arrays]:
        """Returns raw and preprocessed rows of shuffled bundles, until there are `most`."""
        return self.first_rows_in(self.groups(split), most)

    def first_rows_in(self, groups: Sequence[Bundle], most: int) -> tuple[pa.RecordBatch, Arrays]:
        blocks, count = [], 0
        for index in np.random.default_rng(0).permutation(len(groups)):
            if count < most:
                blocks.append(self.load(groups[index]))
                count += groups[index].rows
        rows = as_batch(pa.Table.from_batches([block.rows for block in blocks]))
        return rows, concatenated([block.preprocessed for block in blocks])

    def prepared(self, preprocessed: Arrays, seeds: np.ndarray | None = None) -> Tensors:
        """Returns the model's inputs: decoded, augmented if there are seeds, without strings."""
        tensors = {name: tf.constant(array) for name, array in preprocessed.items()}
        return self._prepare(tensors, None if seeds is None else tf.constant(seeds))

    def _prepared(self, batch: Tensors, seeds: tf.Tensor | None) -> Tensors:
        inputs = {name: tensor for name, tensor in batch.items() if name != SOURCE_ID}
        return {**self._task.model_inputs(inputs, seeds), SOURCE_ID: batch[SOURCE_ID]}


def concatenated(parts: Sequence[Arrays], axis: int = 0) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}


def _dense(name: str, tensor: tf.Tensor) -> np.ndarray:
    if not isinstance(tensor, tf.Tensor):
        raise TypeError(f'preprocess must pad "{name}" to a dense tensor: shapes are static.')
    return tensor.numpy()
