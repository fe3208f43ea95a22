"""Fitted trees as plain arrays, read from the libraries' own formats. No TensorFlow here.

Every test is `value > threshold`. Tests read from two copies of the features, side by side: in the
first a missing value is below every threshold, and in the second it is above.
"""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

_ODD_SHARE = 0.51372
_DEFAULT_LEFT, _HAS_NAN = 2, 8  # Bits of LightGBM's `decision_type`.


@dataclass(frozen=True)
class Forest:
    """Trees whose leaves' values add up to the scores."""

    values: np.ndarray
    """What each leaf adds, with shape (leaves, width)."""
    leaf_counts: np.ndarray
    outputs: np.ndarray
    """For each tree, the first of the `width` outputs that it adds to."""
    columns: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def joined(cls, weighted: Sequence[tuple[float, Self]]) -> Self:
        parts = [replace(f, values=np.float32(weight) * f.values) for weight, f in weighted]
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def off_the_grid(self, features: np.ndarray) -> Self:
        """Moves each threshold off the midpoint of the two training values around it.

        The libraries put it halfway, just where a new value on the same grid lands. The last bit
        of that value, which may differ between two runs of a graph, would then pick its branch.
        """
        thresholds, columns = self.thresholds.copy(), self.columns % features.shape[1]
        for column in np.unique(columns):
            seen = np.unique(features[:, column])
            seen, own = seen[np.isfinite(seen)].astype(np.float64), thresholds[columns == column]
            above = np.searchsorted(seen, own, side="right")
            is_inside = (above > 0) & (above < len(seen))
            low, high = seen[above[is_inside] - 1], seen[above[is_inside]]
            moved = (low + _ODD_SHARE * (high - low)).astype(np.float32)
            own[is_inside] = np.where(moved < high, moved, low)
            thresholds[columns == column] = own
        return replace(self, thresholds=thresholds)


@dataclass(frozen=True)
class ObliviousTrees(Forest):
    """Each level of a tree has one test, which gives one bit of the leaf's number.

    `columns` and `thresholds` have shape (trees, 8), and are padded with tests that never pass.
    """

    @classmethod
    def of_catboost(cls, model: Any, output: int) -> Self:
        with tempfile.TemporaryDirectory() as scratch:
            model.save_model(path := Path(scratch, "model.json"), format="json")
            stored = json.loads(path.read_bytes())
        trees, (scale, bias) = stored["oblivious_trees"], stored["scale_and_bias"]
        columns = np.zeros((len(trees), 8), np.int32)
        thresholds = np.full((len(trees), 8), np.inf, np.float32)
        for index, tree in enumerate(trees):
            for level, test in enumerate(tree["splits"] or ()):
                columns[index, level] = test["float_feature_index"]
                thresholds[index, level] = test["border"]
        leaves = [scale * np.reshape(tree["leaf_values"], (-1, len(bias))) for tree in trees]
        leaves[0] += bias
        counts = np.array(list(map(len, leaves)))
        values = np.concatenate(leaves).astype(np.float32)
        return cls(values, counts, np.full(len(trees), output), columns, thresholds)


@dataclass(frozen=True)
class BranchingTrees(Forest):
    """Each node has its own test. A tree of n leaves has n - 1 nodes, and the root is first."""

    children: np.ndarray
    """Where each node leads if its test fails or passes: to its tree's node n, or leaf ~n."""

    @classmethod
    def of_lightgbm(cls, model: Any, output: int) -> Self:
        blocks = model.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]
        trees = [dict(line.partition("=")[::2] for line in block.splitlines()) for block in blocks]

        def each(key: str, kind: type = int) -> np.ndarray:
            return np.array(" ".join(tree[key] for tree in trees).split(), kind)

        exact, flags = each("threshold", float).clip(-3e38, 3e38), each("decision_type")
        # To LightGBM, all within 1e-35 of zero is zero.
        exact[(exact < 0) & (exact > -2e-35)] = np.nextafter(np.float32(-1e-35), np.float32(-1))
        rounded = exact.astype(np.float32)
        thresholds = np.where(rounded > exact, np.nextafter(rounded, np.float32("-inf")), rounded)
        # Where training had no missing value, LightGBM reads one as zero.
        goes_right = np.where(flags & _HAS_NAN, flags & _DEFAULT_LEFT == 0, exact < 0)
        return cls(
            values=each("leaf_value", float).astype(np.float32)[:, None],
            leaf_counts=each("num_leaves"),
            outputs=output + np.arange(len(trees)) % model.num_model_per_iteration(),
            columns=each("split_feature") + model.num_feature() * goes_right,
            thresholds=thresholds,
            children=np.column_stack([each("left_child"), each("right_child")]),
        )


def forest_of(arrays: Mapping[str, np.ndarray]) -> Forest:
    """Rebuilds a forest from its `vars`."""
    kind = BranchingTrees if "children" in arrays else ObliviousTrees
    return kind(*(arrays[field.name] for field in fields(kind)))
