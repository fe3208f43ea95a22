"""Evaluates a forest in plain TensorFlow ops, so that serving needs no boosting library.

The results of a test for 64 rows are the bits of one integer, so one AND takes 64 rows down one
branch. A tree then gives each bit of its leaf's number for all those rows at once. Time and size
follow the number of nodes, however wide the table is.
"""

import math

import numpy as np
import tensorflow as tf

from trainer_module.learners.trees.forests import BranchingTrees, Forest

_CHUNK_ROWS = 512
# Each bit of a byte, spread over the bytes of an integer.
_SPREAD = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little").view(
    np.int64
)


def constant(values: np.ndarray) -> tf.Variable:
    """Holds values in a variable, because TensorFlow copies a constant into each signature."""
    narrowed = values.astype(np.int32) if values.dtype.kind in "iu" else values
    return tf.Variable(narrowed, trainable=False)


class ForestGraph:
    def __init__(self, forest: Forest, output_size: int) -> None:
        self._output_size, self._trees = output_size, len(forest.leaf_counts)
        self._bits = max(math.ceil(math.log2(forest.leaf_counts.max())), 1)
        self._width = forest.values.shape[1]
        self._values = constant(forest.values[:, 0] if self._width == 1 else forest.values)
        self._first_leaves = constant((forest.leaf_counts.cumsum() - forest.leaf_counts)[:, None])
        self._outputs = constant(forest.outputs)
        # Trees share many tests, and each is made once. The last one never passes.
        pairs = forest.columns.astype(np.int64) << 32 | forest.thresholds.view(np.uint32)
        distinct, tests = np.unique(pairs, return_inverse=True)
        self._columns = constant(np.r_[distinct >> 32, 0])
        thresholds = distinct.astype(np.uint32).view(np.float32)
        self._thresholds = constant(np.append(thresholds, np.float32("inf"))[:, None])
        self._paths = None
        if isinstance(forest, BranchingTrees):
            self._paths = _Paths(forest, tests, len(distinct) + 1, self._bits)
        else:
            self._tests = constant(tests.reshape(self._trees, -1)[:, : self._bits].T)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """Maps float32 (rows, features), with NaN for missing, to scores (rows, outputs)."""
        is_missing, rows = tf.math.is_nan(features), tf.shape(features)[0]
        copies = [tf.where(is_missing, side * math.inf, features) for side in (-1, 1)]
        # Chunks of one size keep the memory flat, and the working set in the cache.
        count = tf.maximum((rows + _CHUNK_ROWS - 1) // _CHUNK_ROWS, 1)
        size = tf.maximum((rows + count - 1) // count, 1)  # An empty batch is padded to one row.
        padded = tf.pad(tf.concat(copies, axis=1), [[0, count * size - rows], [0, 0]])
        chunks = tf.reshape(padded, [count, size, padded.shape[1] or 2 * features.shape[1]])
        sums = tf.map_fn(
            tf.autograph.experimental.do_not_convert(self._sums), chunks, parallel_iterations=2
        )
        return tf.reshape(sums, [-1, self._output_size])[:rows]

    def _sums(self, features: tf.Tensor) -> tf.Tensor:
        rows = tf.shape(features)[0]
        by_column = tf.pad(tf.transpose(features), [[0, 0], [0, -rows % 8]])
        passed = _packed(tf.gather(by_column, self._columns) > self._thresholds)
        planes = self._paths(passed) if self._paths else tf.gather(passed, self._tests)
        leaves = self._first_leaves + _numbers(planes, self._bits, self._trees, rows)
        added = tf.gather(self._values, leaves)
        if self._width > 1:
            return tf.reduce_sum(added, axis=0)
        return tf.transpose(tf.math.unsorted_segment_sum(added, self._outputs, self._output_size))


class _Paths:
    """Takes the rows down all trees, a level at a time, and gives the bits of their leaves."""

    def __init__(
        self, forest: BranchingTrees, tests: np.ndarray, test_count: int, bits: int
    ) -> None:
        node_counts, self._shape = forest.leaf_counts - 1, (bits, len(forest.leaf_counts))
        first_nodes = node_counts.cumsum() - node_counts
        trees = np.flatnonzero(node_counts)
        nodes, parents, passed = first_nodes[trees], np.arange(0), 0
        self._levels, sources, planes = [], [np.arange(0)], [np.arange(0)]
        while len(nodes):
            # A level lists the branches where its tests fail, and then those where they pass.
            branches = np.r_[tests[nodes] + test_count, tests[nodes]]
            self._levels.append((constant(np.tile(parents, 2)), constant(branches)))
            ends, trees = forest.children[nodes].T.ravel(), np.tile(trees, 2)
            for bit in range(bits):
                has_bit = np.flatnonzero((ends < 0) & (~ends >> bit & 1 == 1))
                sources.append(passed + has_bit)
                planes.append(bit * self._shape[1] + trees[has_bit])
            parents, passed = np.flatnonzero(ends >= 0), passed + len(ends)
            trees = trees[parents]
            nodes = first_nodes[trees] + ends[parents]
        order = np.argsort(np.concatenate(planes), kind="stable")
        self._sources, self._planes = (
            constant(np.concatenate(p)[order]) for p in (sources, planes)
        )

    def __call__(self, passed: tf.Tensor) -> tf.Tensor:
        either, reached = tf.concat([passed, tf.bitwise.invert(passed)], axis=0), list[tf.Tensor]()
        for parents, branches in self._levels:
            taken = tf.gather(either, branches)
            reached.append(
                tf.bitwise.bitwise_and(taken, tf.gather(reached[-1], parents)) if reached else taken
            )
        at_leaves = tf.gather(tf.concat(reached or [passed], axis=0), self._sources)
        # A row reaches one leaf of a tree, so the sum has no carry, and is an OR.
        planes = tf.math.unsorted_segment_sum(at_leaves, self._planes, math.prod(self._shape))
        return tf.reshape(planes, [*self._shape, -1])


def _packed(passed: tf.Tensor) -> tf.Tensor:
    """Packs booleans (tests, a multiple of 8) into integers (tests, words)."""
    count = passed.shape[0]
    eights = tf.bitcast(tf.reshape(tf.cast(passed, tf.uint8), [count, -1, 8]), tf.int64)
    # The product gathers the lowest bit of each byte in the highest byte.
    packed = tf.cast(tf.bitwise.right_shift(eights * 0x0102040810204080, 56), tf.uint8)
    whole = tf.pad(packed, [[0, 0], [0, -tf.shape(packed)[1] % 8]])
    return tf.bitcast(tf.reshape(whole, [count, -1, 8]), tf.int64)


def _numbers(planes: tf.Tensor, bits: int, trees: int, rows: tf.Tensor) -> tf.Tensor:
    """Unpacks integers (bits, trees, words) into the leaves' numbers, as (trees, rows)."""
    packed = tf.reshape(tf.bitcast(planes, tf.uint8), [bits, trees, -1])[..., : (rows + 7) // 8]
    places = tf.cast(packed, tf.int32) + 256 * np.arange(bits, dtype=np.int32)[:, None, None]
    table = np.concatenate([_SPREAD[:, 0] << bit for bit in range(bits)])
    eights = tf.reduce_sum(tf.gather(table, places), axis=0)
    return tf.cast(tf.reshape(tf.bitcast(eights, tf.uint8), [trees, -1])[:, :rows], tf.int32)
