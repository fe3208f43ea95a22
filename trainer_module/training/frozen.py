"""Examples that have been through the frozen start of the model, which runs once for each."""

import tempfile
import threading
import weakref
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from headrace_common.progress import watcher
from trainer_module.data.dataset import Bundle
from trainer_module.data.tensors import Tensors
from trainer_module.training.examples import Arrays, Block, Examples


class FrozenExamples:
    """Stands in for `Examples`. The features wait in a temporary file, so they need no memory.

    They are computed when they are first asked for, and so with the weights that the model has by
    then. `compute_all` must come before any other thread asks, because the workers of a cluster
    compute them together.

    Args:
        examples: The plain examples.
        features_of: Maps a prepared batch to the batch that the rest of the model takes.
        batch_size: The rows that `features_of` takes at once.
    """

    def __init__(
        self, examples: Examples, features_of: Callable[[Tensors], Tensors], batch_size: int
    ) -> None:
        self.groups = examples.groups
        self._examples, self._features_of, self._batch_size = examples, features_of, batch_size
        self._places: dict[Bundle, tuple[int, int]] = {}
        self._names: list[str] = []
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._file.close)

    def compute_all(self, split: str) -> None:
        done, total = 0, sum(group.rows for group in self.groups(split))
        for group in self.groups(split):
            watcher().advanced(done, total, f"features of {done:,} examples")
            self._place_of(group)
            done += group.rows

    def size_in_memory(self, group: Bundle) -> int:
        start, end = self._place_of(group)
        return end - start

    def load(self, group: Bundle) -> Block:
        start, _ = self._place_of(group)
        with self._lock:
            self._file.seek(start)
            arrays = {name: np.load(self._file) for name in self._names}
        return Block(group.load(), arrays)

    def prepared(self, features: Arrays, seeds: np.ndarray | None = None) -> Tensors:
        return {name: tf.constant(array) for name, array in features.items()}

    def _place_of(self, group: Bundle) -> tuple[int, int]:
        """Returns where a bundle's features start and end in the file."""
        with self._lock:
            if group not in self._places:
                features, start = self._computed(group), self._file.seek(0, 2)
                self._names = sorted(features)
                for name in self._names:
                    np.save(self._file, features[name], allow_pickle=False)
                self._places[group] = start, self._file.tell()
            return self._places[group]

    def _computed(self, group: Bundle) -> Arrays:
        batches = self._examples.load(group).batches(group.rows, self._batch_size)
        found = [self._features_of(self._examples.prepared(batch)) for _, batch in batches]
        return {
            name: np.concatenate([own[name] for own in found])[: group.rows] for name in found[0]
        }
