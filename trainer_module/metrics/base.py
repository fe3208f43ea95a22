"""A metric is a function of sums, so parts of the data can be scored apart and merged."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from scipy import sparse

Outputs = dict[str, np.ndarray]


class Metric(ABC):
    """One or several related scores."""

    names: tuple[str, ...]
    lower_is_better: tuple[str, ...] = ()
    width: int
    """How many sums it keeps."""

    @abstractmethod
    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray | sparse.sparray:
        """What each row adds to each sum, with shape (rows, width)."""

    @abstractmethod
    def values(self, sums: np.ndarray) -> Sequence[float]:
        """The scores, in the order of `names`. NaN where the rows cannot give one."""


class Mean(Metric):
    """The mean of a value that a function gives for each row."""

    width = 2

    def __init__(
        self,
        name: str,
        of: Callable[[pa.RecordBatch, Outputs], np.ndarray],
        lower_is_better: bool = False,
    ) -> None:
        self.names = (name,)
        self.lower_is_better = (name,) if lower_is_better else ()
        self._of = of

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        return np.column_stack([self._of(rows, outputs), np.ones(len(rows))])

    def values(self, sums: np.ndarray) -> Sequence[float]:
        return [sums[0] / sums[1]]


class Scorecard:
    """Several metrics, with their sums side by side in one vector."""

    def __init__(self, metrics: Sequence[Metric], weight: str | None = None) -> None:
        self._metrics = metrics
        self._weight = weight
        self.names = [name for metric in metrics for name in metric.names]
        self.lower_is_better = {name for metric in metrics for name in metric.lower_is_better}
        self.width = sum(metric.width for metric in metrics)

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.csr_array:
        parts = [sparse.csr_array(m.terms(rows, outputs), dtype=np.float64) for m in self._metrics]
        terms = sparse.hstack(parts, format="csr")
        if self._weight:
            terms = sparse.diags_array(rows[self._weight].to_numpy()) @ terms
        return sparse.csr_array(terms)

    def values(self, sums: np.ndarray) -> dict[str, float]:
        return {name: value for metric in self._metrics for name, value in self._of(metric, sums)}

    def value(self, name: str, sums: np.ndarray) -> float:
        metric = next(metric for metric in self._metrics if name in metric.names)
        return dict(self._of(metric, sums))[name]

    def _of(self, metric: Metric, sums: np.ndarray) -> list[tuple[str, float]]:
        start = sum(earlier.width for earlier in self._metrics[: self._metrics.index(metric)])
        with np.errstate(divide="ignore", invalid="ignore"):
            values = metric.values(sums[start : start + metric.width])
        return list(zip(metric.names, map(float, values), strict=True))

    def gain(self, name: str, value: float, other: float) -> float:
        """By how much `value` is better than `other`."""
        return other - value if name in self.lower_is_better else value - other


def one_hot(columns: np.ndarray, width: int) -> sparse.csr_array:
    rows = len(columns)
    return sparse.csr_array((np.ones(rows), columns, np.arange(rows + 1)), shape=(rows, width))
