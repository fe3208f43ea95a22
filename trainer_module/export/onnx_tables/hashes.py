"""Finds the categories behind a vocabulary's hashes, because ONNX cannot hash a string.

A hash that is only looked up in a vocabulary matters only if the vocabulary has it. A table of
those categories therefore stands for the hash function exactly.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import tensorflow as tf

from headrace_common.errors import counted
from trainer_module.data import tokens
from trainer_module.export.onnx_tables.frozen import FrozenModel, UnconvertibleError, constant_of

HASH = "StringToHashBucketFast"
_MOVES = {"Identity", "ExpandDims", "Reshape", "StridedSlice", "ConcatV2", "Pack"}


class UnknownCategoriesError(UnconvertibleError):
    """The model knows categories by their hashes that none of the given rows has."""


def vocabulary_of(hashing: tf.Operation, model: FrozenModel) -> set[int] | None:
    """Returns the hashes that the model knows, or None if it does more than look them up."""
    if hashing.get_attr("num_buckets") != tokens.BUCKETS:
        return None
    join = hashing
    for expected in ("AsString", "StringJoin"):
        if [own.type for own in join.outputs[0].consumers()] != [expected]:
            return None
        join = join.outputs[0].consumers()[0]
    if len(join.inputs) != 2 or (start := constant_of(join.inputs[0])) is None:
        return None
    prefix, found = start.item() + join.get_attr("separator"), set[int]()
    waiting = list(join.outputs[0].consumers())
    while waiting:
        if (own := waiting.pop()).type in _MOVES:
            waiting += own.outputs[0].consumers()
        elif own.type == "LookupTableFindV2":
            ends = (key[len(prefix) :] for key in model.table_of(own)[0] if key.startswith(prefix))
            found.update(int(end) for end in ends if end.isdigit())
        elif own.type != "Shape":
            return None
    return found


class Categories:
    """The categories of each hashing operation in a model."""

    def __init__(self, model: FrozenModel) -> None:
        self._model = model
        self._hashings = [own for own in model.graph.get_operations() if own.type == HASH]
        self._lacking = {own.name: vocabulary_of(own, model) or set() for own in self._hashings}
        self.hashes: dict[str, dict[bytes, int]] = {name: {} for name in self._lacking}
        """The hash of each category that has been found, by the operation's name."""

    def find_among(self, values: Iterable[str]) -> None:
        given = np.array(list(values), object)
        for hashing in self._hashings:
            self._add(hashing, given)

    def find_in(self, batches: Iterable[Mapping[str, np.ndarray]]) -> list[str]:
        """Reads batches until all are found, and returns the columns that needed that.

        Raises:
            UnknownCategoriesError: Some are still unknown after the last batch.
        """
        needy, remaining = self._model.columns_before(self._unfinished()), iter(batches)
        while hashings := self._unfinished():
            if (columns := next(remaining, None)) is None:
                count = counted(sum(map(len, self._lacking.values())), "value")
                raise UnknownCategoriesError(count, self._model.columns_before(hashings))
            found = self._model.computed([own.inputs[0] for own in hashings], columns)
            for hashing, values in zip(hashings, found, strict=True):
                self._add(hashing, np.array(list(set(values.flat)), object))
        return needy

    def _unfinished(self) -> list[tf.Operation]:
        return [own for own in self._hashings if self._lacking[own.name]]

    def _add(self, hashing: tf.Operation, values: np.ndarray) -> None:
        encoded = tf.constant(values, tf.string)
        hashes = tf.strings.to_hash_bucket_fast(encoded, tokens.BUCKETS)
        for value, own in zip(encoded.numpy(), hashes.numpy().tolist(), strict=True):
            if own in self._lacking[hashing.name]:
                self._lacking[hashing.name].remove(own)
                self.hashes[hashing.name][value] = own
