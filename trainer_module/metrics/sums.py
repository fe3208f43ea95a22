"""Sparse storage for the sums of metrics, which may have up to 2**63 columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

_WIDEST_TABLE = 2**20


class Totals(NamedTuple):
    """One sparse row of sums."""

    columns: np.ndarray
    """The columns that are stored, in ascending order."""
    values: np.ndarray

    def part(self, start: int, width: int) -> "Totals":
        own = slice(*np.searchsorted(self.columns, [start, start + width]))
        return Totals(self.columns[own] - start, self.values[own])

    def dense(self, width: int) -> np.ndarray:
        dense = np.zeros(width)
        dense[self.columns] = self.values
        return dense


@dataclass(frozen=True)
class Sums:
    """A row of sums for each example, or for each group of examples."""

    columns: np.ndarray
    values: sparse.csr_array

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, height: int) -> Self:
        used, positions = _distinct(columns)
        return cls(used, sparse.csr_array((values, (rows, positions)), shape=(height, len(used))))

    @classmethod
    def empty(cls, height: int = 1) -> Self:
        return cls(np.zeros(0, np.int64), sparse.csr_array((height, 0)))

    def __add__(self, other: "Sums") -> "Sums":
        columns = np.union1d(self.columns, other.columns)
        return Sums(columns, self._over(columns) + other._over(columns))

    def __getitem__(self, rows: slice | np.ndarray) -> "Sums":
        values = self.values[rows]
        used, positions = _distinct(values.indices)
        compact = (values.data, positions, values.indptr)
        return Sums(self.columns[used], sparse.csr_array(compact, (values.shape[0], len(used))))

    def grouped(self, groups: np.ndarray, count: int) -> "Sums":
        members = sparse.csr_array(
            (np.ones(len(groups)), (groups, np.arange(len(groups)))), shape=(count, len(groups))
        )
        return Sums(self.columns, members @ self.values)

    def merged(self) -> "Sums":
        return self.grouped(np.zeros(self.values.shape[0], np.int64), 1)

    def total(self) -> Totals:
        return Totals(self.columns, self.values.sum(axis=0))

    def leaving_one_out(self) -> Iterator[Totals]:
        """Yields the total without each non-empty row in turn, for the jackknife."""
        total, starts = self.total().values, self.values.indptr
        for row in np.flatnonzero(np.diff(starts)):
            rest, own = total.copy(), slice(starts[row], starts[row + 1])
            rest[self.values.indices[own]] -= self.values.data[own]
            yield Totals(self.columns, rest)

    def _over(self, columns: np.ndarray) -> sparse.csr_array:
        positions = np.searchsorted(columns, self.columns)[self.values.indices]
        spread = (self.values.data, positions, self.values.indptr)
        return sparse.csr_array(spread, shape=(self.values.shape[0], len(columns)))


def _distinct(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns what `np.unique` does with `return_inverse`, without a sort for small values."""
    if not len(columns) or columns.max() > _WIDEST_TABLE:
        return np.unique(columns, return_inverse=True)
    is_used = np.zeros(columns.max() + 1, bool)
    is_used[columns] = True
    return np.flatnonzero(is_used), (is_used.cumsum() - 1)[columns]
