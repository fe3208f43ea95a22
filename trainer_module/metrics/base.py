"""The `Metric` interface, the `Mean` metric, and the `Scorecard` that combines several metrics.

A metric is a function of sums over rows, so parts of the data can be scored apart and merged.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from trainer_module.metrics.charts import Chart
from trainer_module.metrics.names import output_name
from trainer_module.metrics.sums import Sums, Totals

Outputs = dict[str, np.ndarray]
"""A model's served outputs by name. The first axis of each array is the rows."""


def count_rows(outputs: Outputs) -> int:
    return len(next(iter(outputs.values())))


class ClassScores(NamedTuple):
    """One score for each class. Higher is better."""

    metric: str
    classes: Sequence[str]
    values: np.ndarray
    support: np.ndarray
    """How many true rows, boxes or pixels each class has."""


class Metric(ABC):
    """One or several related scores, computed from sums over rows.

    A subclass sets `names` and `width`, and implements `terms` and `values`. Headrace adds up the
    terms over any set of rows, such as a split or a slice, and passes the sums to `values`. It
    multiplies each row's terms by the row's weight, so count rows with a column of ones. For a
    plain mean, use `Mean`.

    Attributes:
        names: The names of the scores, as a config refers to them.
        lower_is_better: The names of the scores that are errors.
        unbounded: The names of the scores that have no upper limit, such as PSNR. For these, as for
            errors, the gate's tolerance is a share of the live model's score.
        width: The number of sums.
        guards: With several labels, the scores by which the gate checks each label on its own.
            It maps a score's name to its label's.
        intervals: For a score that is the coverage of an interval, the quantiles at its ends.
    """

    names: tuple[str, ...]
    lower_is_better: tuple[str, ...] = ()
    unbounded: tuple[str, ...] = ()
    guards: Mapping[str, str] = MappingProxyType({})
    intervals: Mapping[str, tuple[float, float]] = MappingProxyType({})
    width: int

    @abstractmethod
    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray | sparse.sparray:
        """Computes what each row adds to each sum.

        Args:
            rows: A batch of raw rows, with the label.
            outputs: The model's served outputs for those rows.

        Returns:
            A dense or sparse array of the shape (rows, width).
        """

    @abstractmethod
    def values(self, sums: np.ndarray) -> Sequence[float]:
        """Computes the scores.

        Args:
            sums: The terms added up over the rows, with the shape (width,).

        Returns:
            The scores, in the order of `names`. Return NaN, and do not raise, for a score that
            these rows cannot give, such as an AUC of one class.
        """

    def values_of(self, totals: Totals) -> Sequence[float]:
        """Returns `values` for sums that are stored sparsely."""
        return self.values(totals.dense(self.width))

    def row_losses(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        """Measures how wrong each row is, so that the report can show the worst.

        Args:
            rows: A batch of raw rows, with the label.
            outputs: The model's served outputs for those rows.

        Returns:
            One number for each row; higher is worse. The default comes from the first score of that
            row alone.
        """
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
        """Returns each class's score for the gate to check, or None if there is none."""
        return None

    def confusion(self, totals: Totals) -> sparse.csr_array | None:
        """Returns the confusion matrix, with a row for each true class, or None."""
        return None

    def charts(self, totals: Totals) -> Sequence[Chart]:
        """Returns the charts that the report draws from these sums."""
        return ()


class SparseMetric(Metric):
    """A metric with too many sums for a dense array. It implements `values_of` instead."""

    @abstractmethod
    def values_of(self, totals: Totals) -> Sequence[float]: ...

    def values(self, sums: np.ndarray) -> Sequence[float]:
        used = np.flatnonzero(sums)
        return self.values_of(Totals(used, sums[used]))


class Mean(Metric):
    """The mean of a value that a function computes for each row.

    Args:
        name: The name of the score.
        of: A function from the raw rows and the served outputs to one number for each row.
        lower_is_better: Whether the value is an error.
    """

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


class RootMean(Mean):
    def values(self, sums: np.ndarray) -> Sequence[float]:
        return [np.sqrt(sums[0] / sums[1])]


class Scorecard:
    """Several metrics, with their sums side by side in one vector."""

    def __init__(self, metrics: Sequence[Metric], weight: str | None = None) -> None:
        self._metrics = metrics
        self._weight = weight
        self.names = [name for metric in metrics for name in metric.names]
        self.lower_is_better = {name for metric in metrics for name in metric.lower_is_better}
        self.relative = self.lower_is_better | {n for metric in metrics for n in metric.unbounded}
        self.guards = {name: label for metric in metrics for name, label in metric.guards.items()}
        self.intervals = {n: ends for metric in metrics for n, ends in metric.intervals.items()}
        self.promises = {n: round(high - low, 12) for n, (low, high) in self.intervals.items()}
        widths = (metric.width for metric in metrics)
        *starts, self._row_column = itertools.accumulate(widths, initial=0)
        self._starts = dict(zip(metrics, starts, strict=True))

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> Sums:
        """Returns a row of terms for each example. The last column counts the examples."""
        each = np.arange(len(rows))
        weights = rows[self._weight].to_numpy() if self._weight else np.ones(len(rows))
        entries = [(each, np.full(len(rows), self._row_column), np.ones(len(rows)))]
        for metric, start in self._starts.items():
            own = sparse.coo_array(metric.terms(rows, outputs))
            entries.append((own.row, own.col.astype(np.int64) + start, own.data * weights[own.row]))
        places, columns, values = map(np.concatenate, zip(*entries, strict=True))
        return Sums.of(places, columns, values, len(rows))

    def row_losses(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        """Returns each row's loss by the first metric that is an error, or else by the first.

        The loss is NaN where that metric has no value.
        """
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

    def confusion(self, totals: Totals, behind: str = "") -> sparse.csr_array | None:
        """Returns the first confusion matrix, or the one that the score `behind` is made from."""
        for metric, start in self._starts.items():
            if behind and behind not in metric.names:
                continue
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

    def label_of(self, name: str) -> str | None:
        """Returns which of several labels a score is about, or None if it is about them all."""
        labels = (label for label in self.guards.values() if name.endswith(output_name("", label)))
        return max(labels, key=len, default=None)

    def gain(self, name: str, value: float, other: float) -> float:
        """Returns by how much `value` is better than `other`."""
        return other - value if name in self.lower_is_better else value - other


def one_hot(columns: np.ndarray, width: int) -> sparse.csr_array:
    rows = len(columns)
    return sparse.csr_array((np.ones(rows), columns, np.arange(rows + 1)), shape=(rows, width))
