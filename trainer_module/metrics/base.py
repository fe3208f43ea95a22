"""A metric is a function of sums, so parts of the data can be scored apart and merged."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from trainer_module.metrics.charts import Chart
from trainer_module.metrics.sums import Sums, Totals

Outputs = dict[str, np.ndarray]


class ClassScores(NamedTuple):
    """One score for each class, of which higher is better."""

    metric: str
    classes: Sequence[str]
    values: np.ndarray
    support: np.ndarray
    """How much of the truth each class is, in rows, boxes or pixels."""


class Metric(ABC):
    """One or several related scores."""

    names: tuple[str, ...]
    lower_is_better: tuple[str, ...] = ()
    unbounded: tuple[str, ...] = ()
    """Scores for which, as for errors, the gate's tolerance is a share of the live model's."""
    width: int
    """How many sums it keeps."""

    @abstractmethod
    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray | sparse.sparray:
        """What each row adds to each sum, with shape (rows, width)."""

    @abstractmethod
    def values(self, sums: np.ndarray) -> Sequence[float]:
        """The scores, in the order of `names`. NaN where the rows cannot give one."""

    def values_of(self, totals: Totals) -> Sequence[float]:
        return self.values(totals.dense(self.width))

    def row_losses(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        """How wrong each row is: by default, from the first score of that row alone."""
        terms = sparse.csr_array(self.terms(rows, outputs))
        terms.sum_duplicates()
        each = (slice(*ends) for ends in itertools.pairwise(terms.indptr))
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = [self.values_of(Totals(terms.indices[at], terms.data[at]))[0] for at in each]
        return self._as_losses(np.array(scores, float))

    def _as_losses(self, scores: np.ndarray) -> np.ndarray:
        if self.names[0] in self.lower_is_better:
            return scores
        return -scores if self.names[0] in self.unbounded else 1 - scores

    def by_class(self, totals: Totals) -> ClassScores | None:
        """The scores by which the gate watches each class."""
        return None

    def confusion(self, totals: Totals) -> sparse.csr_array | None:
        """The counts of each true class, in a row, against each predicted one."""
        return None

    def charts(self, totals: Totals) -> Sequence[Chart]:
        """What the report plots from these sums."""
        return ()


class SparseMetric(Metric):
    """A metric with so many sums that it works on just those that are not zero."""

    @abstractmethod
    def values_of(self, totals: Totals) -> Sequence[float]: ...

    def values(self, sums: np.ndarray) -> Sequence[float]:
        used = np.flatnonzero(sums)
        return self.values_of(Totals(used, sums[used]))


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

    def row_losses(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        return self._as_losses(np.asarray(self._of(rows, outputs), float))


class Scorecard:
    """Several metrics, with their sums side by side in one vector."""

    def __init__(self, metrics: Sequence[Metric], weight: str | None = None) -> None:
        self._metrics = metrics
        self._weight = weight
        self.names = [name for metric in metrics for name in metric.names]
        self.lower_is_better = {name for metric in metrics for name in metric.lower_is_better}
        self.relative = self.lower_is_better | {n for metric in metrics for n in metric.unbounded}
        widths = (metric.width for metric in metrics)
        *starts, self._row_column = itertools.accumulate(widths, initial=0)
        self._starts = dict(zip(metrics, starts, strict=True))

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> Sums:
        """A row of sums for each example. The last column counts the examples."""
        each = np.arange(len(rows))
        weights = rows[self._weight].to_numpy() if self._weight else np.ones(len(rows))
        entries = [(each, np.full(len(rows), self._row_column), np.ones(len(rows)))]
        for metric, start in self._starts.items():
            own = sparse.coo_array(metric.terms(rows, outputs))
            entries.append((own.row, own.col.astype(np.int64) + start, own.data * weights[own.row]))
        places, columns, values = map(np.concatenate, zip(*entries, strict=True))
        return Sums.of(places, columns, values, len(rows))

    def row_losses(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        """By the first metric that is an error, or else by the first. NaN where it has no value."""
        errors = (metric for metric in self._metrics if metric.names[0] in metric.lower_is_better)
        return next(errors, self._metrics[0]).row_losses(rows, outputs)

    def rows(self, totals: Totals) -> int:
        return round(totals.part(self._row_column, 1).values.sum())

    def values(self, totals: Totals) -> dict[str, float]:
        return {name: value for metric in self._metrics for name, value in self._of(metric, totals)}

    def value(self, name: str, totals: Totals) -> float:
        metric = next(metric for metric in self._metrics if name in metric.names)
        return dict(self._of(metric, totals))[name]

    def by_class(self, totals: Totals) -> ClassScores | None:
        with np.errstate(divide="ignore", invalid="ignore"):
            for metric, start in self._starts.items():
                if scores := metric.by_class(totals.part(start, metric.width)):
                    return scores
        return None

    def confusion(self, totals: Totals) -> sparse.csr_array | None:
        for metric, start in self._starts.items():
            if (counts := metric.confusion(totals.part(start, metric.width))) is not None:
                return counts
        return None

    def charts(self, totals: Totals) -> list[Chart]:
        with np.errstate(divide="ignore", invalid="ignore"):
            return [
                chart
                for metric, start in self._starts.items()
                for chart in metric.charts(totals.part(start, metric.width))
            ]

    def _of(self, metric: Metric, totals: Totals) -> list[tuple[str, float]]:
        with np.errstate(divide="ignore", invalid="ignore"):
            values = metric.values_of(totals.part(self._starts[metric], metric.width))
        return list(zip(metric.names, map(float, values), strict=True))

    def gain(self, name: str, value: float, other: float) -> float:
        """By how much `value` is better than `other`."""
        return other - value if name in self.lower_is_better else value - other


def one_hot(columns: np.ndarray, width: int) -> sparse.csr_array:
    rows = len(columns)
    return sparse.csr_array((np.ones(rows), columns, np.arange(rows + 1)), shape=(rows, width))
