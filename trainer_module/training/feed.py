"""Makes each training batch from its step number, so that resuming needs no stored position."""

import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from trainer_module.data.dataset import Bundle
from trainer_module.data.tensors import Tensors
from trainer_module.training.examples import Arrays, Examples, concatenated
from trainer_module.training.frozen import FrozenExamples

WINDOW_ROWS = 2**18
_WINDOW_BYTES = 192 * 2**20


class RowStream:
    """An endless shuffled sequence of rows that can be entered at any position.

    Each pass puts the row groups in a new order, then shuffles windows of them in memory.
    """

    def __init__(self, examples: Examples | FrozenExamples, source: str | None, seed: int) -> None:
        self._examples = examples
        self._groups = examples.groups("train", source)
        self._rows = sum(group.rows for group in self._groups)
        self._seed = [seed, zlib.crc32((source or "").encode())]
        self._loaded: tuple[list[Bundle], Arrays] = ([], {})

    def take(self, start: int, count: int) -> Arrays:
        parts = []
        while count:
            epoch, offset = divmod(start, self._rows)
            first_row, window = self._window_at(epoch, offset)
            rows = sum(group.rows for group in window)
            order = np.random.default_rng([*self._seed, epoch, first_row, 1]).permutation(rows)
            chosen = order[offset - first_row :][:count]
            parts.append({name: array[chosen] for name, array in self._load(window).items()})
            start, count = start + len(chosen), count - len(chosen)
        return concatenated(parts)

    def _window_at(self, epoch: int, offset: int) -> tuple[int, list[Bundle]]:
        order = np.random.default_rng([*self._seed, epoch]).permutation(len(self._groups))
        first_row = rows = size = 0
        window: list[int] = []
        for index in order:
            if rows >= WINDOW_ROWS or size >= _WINDOW_BYTES:
                if offset < first_row + rows:
                    break
                first_row, rows, size, window = first_row + rows, 0, 0, []
            window.append(index)
            rows += self._groups[index].rows
            size += self._examples.size_in_memory(self._groups[index])
        return first_row, [self._groups[index] for index in sorted(window)]

    def _load(self, window: list[Bundle]) -> Arrays:
        if self._loaded[0] != window:
            self._loaded = ([], {})  # Frees the old window first.
            blocks = [self._examples.load(group).preprocessed for group in window]
            self._loaded = (window, concatenated(blocks))
        return self._loaded[1]


class Feed:
    """Makes this worker's part of each training batch, from the data sources in their shares."""

    def __init__(
        self,
        examples: Examples | FrozenExamples,
        rows_a_batch: dict[str | None, int],
        seed: int,
        own_rows: slice,
    ) -> None:
        self._examples = examples
        self._streams = [(RowStream(examples, name, seed), n) for name, n in rows_a_batch.items()]
        self._batch_size = sum(rows_a_batch.values())
        self._seed = seed
        self._own_rows = own_rows

    def batches(self, steps: range, augmented: bool = True, rows: slice | None = None) -> Tensors:
        """Returns the batches of these steps, stacked to the shape (steps, rows, ...)."""
        rows = rows or self._own_rows
        by_source = [
            {
                name: array.reshape(len(steps), count, *array.shape[1:])
                for name, array in stream.take(steps.start * count, len(steps) * count).items()
            }
            for stream, count in self._streams
        ]
        flat = {
            name: array[:, rows].reshape(-1, *array.shape[2:])
            for name, array in concatenated(by_source, axis=1).items()
        }
        places = np.arange(self._batch_size)[rows]
        positions = (np.array(steps)[:, None] * self._batch_size + places).ravel()
        seeds = np.column_stack([np.full_like(positions, self._seed), positions])
        return {
            name: tf.reshape(tensor, [len(steps), len(places), *tensor.shape[1:]])
            for name, tensor in self._examples.prepared(flat, seeds if augmented else None).items()
        }

    def ahead(self, stretches: Iterable[range]) -> Iterator[tuple[range, Tensors]]:
        """Prepares the next stretch of steps while the caller trains on this one."""
        with ThreadPoolExecutor(max_workers=1) as pool:
            waiting = None
            for steps in stretches:
                ready, waiting = waiting, (steps, pool.submit(self.batches, steps))
                if ready:
                    yield ready[0], ready[1].result()
            if waiting:
                yield waiting[0], waiting[1].result()
