"""Measures how much a sample's columns tell about its label. Uses only NumPy, to be quick."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MOST_CLASSES = 20
_MOST_MODELLED_COLUMNS, _MOST_MODELLED_CATEGORIES = 30, 12
_BINS, _MOST_KNOTS = 200, 24
_LEAST_DEVIATIONS = 4.5  # Chance gives this about once in 10,000 columns.


class Likeness(NamedTuple):
    """How alike the rows of one group are."""

    share: float
    """The intraclass correlation: the share of the variance that a group's rows have in common."""
    deviations: float
    """How many standard errors that is above 0."""

    def reaches(self, least: float) -> bool:
        return self.share >= least and self.deviations >= _LEAST_DEVIATIONS


def likeness(groups: np.ndarray, values: np.ndarray) -> Likeness:
    """Measures how alike `values` are within `groups`. Each column must have a mean of about 0."""
    sizes, squares = np.bincount(groups), np.square(values).sum(axis=1)
    own, fourths = (np.bincount(groups, terms) for terms in (squares, squares**2))
    pairs = sum(np.bincount(groups, column) ** 2 for column in values.T) - own
    weights = (sizes > 1) / np.maximum(sizes - 1, 1)
    total, variance = own[sizes > 1].sum(), 2 * (weights**2 * (own**2 - fourths)).sum()
    if not (total > 0 and variance > 0):
        return Likeness(0, 0)
    return Likeness(pairs @ weights / total, pairs @ weights / variance**0.5)


def numbers_of(values: pa.Array) -> np.ndarray | None:
    """Returns numbers or datetimes as floats, with NaN for missing. Other types give None."""
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.int64()).cast(pa.float64(), safe=False)
    return values.to_numpy(zero_copy_only=False) if values.type == pa.float64() else None


def codes_of(values: pa.Array) -> np.ndarray:
    """Returns an integer code for each cell. Missing values share a code of their own."""
    return values.dictionary_encode(null_encoding="encode").indices.to_numpy().astype(np.int64)


def bins_of(values: pa.Array, most: int = _BINS) -> np.ndarray:
    """Returns codes as `codes_of` does, but puts numbers into quantile bins."""
    if (numbers := numbers_of(values)) is None:
        return codes_of(values)
    edges = np.sort(numbers)[:: max(len(numbers) // most, 5)]
    return np.searchsorted(edges, numbers) + np.searchsorted(edges, numbers, side="right")


def centred(values: pa.Array, most_categories: int = _MOST_CLASSES) -> np.ndarray:
    """Returns columns of mean 0: one for a number, or one-hot ones for the commonest categories."""
    if (numbers := numbers_of(values)) is not None:
        known = numbers[~np.isnan(numbers)]
        return np.nan_to_num(numbers - (known.mean() if len(known) else 0))[:, None]
    if pa.types.is_list(values.type):
        each = list(tag_indicators(values, most_categories).values())
        indicators = np.column_stack(each or [np.zeros(len(values))])
    else:
        codes = codes_of(values)
        commonest = np.argsort(-np.bincount(codes), kind="stable")[:most_categories]
        indicators = codes[:, None] == commonest
    return indicators - indicators.mean(axis=0)


def tag_indicators(lists: pa.Array, most: int = _MOST_CLASSES) -> dict[str, np.ndarray]:
    """Returns a mask of the rows that have each of the commonest tags."""
    tags, rows = lists.flatten().dictionary_encode(), pc.list_parent_indices(lists).to_numpy()
    codes = tags.indices.to_numpy()
    return {
        tags.dictionary[code].as_py(): np.bincount(rows[codes == code], minlength=len(lists)) > 0
        for code in np.argsort(-np.bincount(codes), kind="stable")[:most]
    }


def explained(values: pa.Array, label: np.ndarray) -> float:
    """Returns the leave-one-out R² of predicting the centred label from this column's bins."""
    codes = bins_of(values)
    others = np.bincount(codes)[codes, None] - 1
    if not label.any():
        return 0.0
    sums = np.stack([np.bincount(codes, column) for column in label.T], axis=1)
    # A number's own bin can be too small to predict from, which says nothing about the column.
    is_scored = (others[:, 0] > 0) | (numbers_of(values) is None)
    if not is_scored.any():
        return 0.0
    misses = (label - (sums[codes] - label) / np.maximum(others, 1))[is_scored]
    return float(1 - np.square(misses).mean() / np.square(label).mean())


class Associations:
    """A sample's features and label, with simple models of how they relate."""

    def __init__(self, features: dict[str, pa.Array], label: pa.Array) -> None:
        self.features, self.classes = features, None
        self.label, self.numbers = centred(label), numbers_of(label)
        if self.numbers is None and not pa.types.is_list(label.type):
            self.classes = codes_of(label)

    @cached_property
    def alone(self) -> dict[str, float]:
        """The share of the label's variance that each feature explains alone, largest first."""
        shares = {name: explained(values, self.label) for name, values in self.features.items()}
        return dict(sorted(shares.items(), key=lambda pair: (-pair[1], pair[0])))

    def residuals(self, folds: np.ndarray, without: Collection[str]) -> np.ndarray:
        """Returns the out-of-fold residuals of an additive model of all features but `without`."""
        blocks = [block for name, block in self._blocks.items() if name not in without]
        design = np.hstack([np.ones((len(folds), 1)), *blocks])
        gram, moments = design.T @ design, design.T @ self.label
        left, ridge = self.label.copy(), np.eye(len(gram))
        for is_held in (folds == fold for fold in np.unique(folds)):
            held = design[is_held]
            others = gram - held.T @ held + ridge, moments - held.T @ self.label[is_held]
            predicted = held @ np.linalg.solve(*others)
            if self.classes is not None:  # No probability is below 0 or above 1.
                predicted = predicted.clip(self.label.min(axis=0), self.label.max(axis=0))
            left[is_held] -= predicted
        return left

    @cached_property
    def _blocks(self) -> dict[str, np.ndarray]:
        names = list(self.alone)[:_MOST_MODELLED_COLUMNS]
        return {name: _basis(self.features[name]) for name in names}


def _basis(values: pa.Array) -> np.ndarray:
    """Expands a feature for the additive model. A number becomes a linear spline, with knots at its
    quartiles, or at every value if it has few, as an hour does."""
    columns = centred(values, _MOST_MODELLED_CATEGORIES)
    if numbers_of(values) is None:
        return columns
    scaled = (columns / (columns.std() or 1)).clip(-5, 5)
    knots = np.unique(scaled)[1:-1]
    if len(knots) > min(_MOST_KNOTS, len(scaled) / 100):
        knots = np.quantile(scaled, [0.25, 0.5, 0.75])
    return np.hstack([scaled, np.maximum(scaled - knots, 0)])
