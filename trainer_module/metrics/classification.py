"""Scores of predicted classes and of their probabilities."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse, special

from trainer_module.data.dataset import Label
from trainer_module.metrics import names
from trainer_module.metrics.base import ClassScores, Mean, Metric, Outputs, SparseMetric, one_hot
from trainer_module.metrics.charts import Chart, Series
from trainer_module.metrics.sums import Totals

SMALLEST_PROBABILITY = 1e-7
_MOST_CLASSES_SHOWN = 20


def class_ids(values: pa.Array | np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Returns each value's position in `classes`. Any other value gets `len(classes)`."""
    positions = pc.index_in(pa.array(values, pa.string()), pa.array(classes, pa.string()))
    return pc.fill_null(positions, len(classes)).to_numpy()


class Ranking(SparseMetric):
    """ROC AUC and average precision, from a histogram of each class's log-odds."""

    names = names.RANKING
    _LIMIT = 32
    _BINS = 2**15
    width = 2 * _BINS + 1  # Negatives and positives of each bin, then rows whose score is NaN.

    def __init__(self, label: Label, positive: str) -> None:
        self._label = label
        self._positive = label.classes.index(positive)

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.csr_array:
        is_positive = class_ids(rows[self._label.name], self._label.classes) == self._positive
        probability = outputs["probabilities"][:, self._positive].astype(np.float64)
        position = (special.logit(np.nan_to_num(probability)) / self._LIMIT + 1) / 2
        bins = np.clip(position * self._BINS, 0, self._BINS - 1).astype(np.int64)
        cells = np.where(np.isnan(probability), self.width - 1, 2 * bins + is_positive)
        return one_hot(cells, self.width)

    def values_of(self, totals: Totals) -> Sequence[float]:
        _, negatives, positives = self._highest_first(totals)
        if totals.part(self.width - 1, 1).values.any() or not (negatives.any() and positives.any()):
            return [np.nan, np.nan]
        hits, false_alarms = positives.cumsum(), negatives.cumsum()
        auc = negatives @ (hits - positives / 2) / (hits[-1] * false_alarms[-1])
        return [auc, positives @ (hits / (hits + false_alarms)) / hits[-1]]

    def charts(self, totals: Totals) -> Sequence[Chart]:
        bins, negatives, positives = self._highest_first(totals)
        if not (negatives.any() and positives.any()):
            return ()
        shown = np.linspace(0, len(bins), 200).astype(int)
        x, y = (np.r_[0, n.cumsum() / n.sum()][shown].tolist() for n in (negatives, positives))
        counts = negatives + positives
        tenth = (10 * (counts.cumsum() - counts) / counts.sum()).astype(int)
        rows, said, seen = (
            np.bincount(tenth, values)[np.unique(tenth)]
            for values in (counts, counts * self._probability(bins + 0.5), positives)
        )
        return [
            Chart(
                title="ROC",
                x_label="False positive rate",
                y_label="True positive rate",
                series=[Series(x=x, y=y)],
                has_diagonal=True,
            ),
            Chart(
                title="Calibration",
                x_label="Predicted probability",
                y_label="Observed share",
                series=[Series(x=(said / rows).tolist(), y=(seen / rows).tolist())],
                has_diagonal=True,
            ),
        ]

    def best_f1_threshold(self, totals: Totals) -> float:
        bins, negatives, positives = self._highest_first(totals)
        if not positives.any():
            return 0.5
        hits = positives.cumsum()
        best = int(np.argmax(2 * hits / (hits + negatives.cumsum() + hits[-1])))
        # Halfway to the next score leaves the most room on both sides.
        edge = (bins[best] + bins[best + 1] + 1) / 2 if best + 1 < len(bins) else bins[best]
        return float(self._probability(edge))

    def _probability(self, bins: np.ndarray) -> np.ndarray:
        return special.expit((2 * bins / self._BINS - 1) * self._LIMIT)

    def _highest_first(self, totals: Totals) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        is_used = (totals.values > 1e-12) & (totals.columns < self.width - 1)
        cells, counts = totals.columns[is_used][::-1], totals.values[is_used][::-1]
        starts = np.flatnonzero(np.diff(cells // 2, prepend=-1))
        negatives, positives = (
            np.add.reduceat(counts * (cells % 2 == side), starts) for side in (0, 1)
        )
        return cells[starts] // 2, negatives, positives


class Confusion(SparseMetric):
    """The base of metrics on a confusion matrix. One extra class stands for all unknown values."""

    def __init__(self, label: Label) -> None:
        self._label = label
        self._cells = len(label.classes) + 1
        self.width = self._cells**2

    def by_class(self, totals: Totals) -> ClassScores:
        hits, true, predicted = (counts[:-1] for counts in self._margins(totals))
        return ClassScores("f1", self._label.classes, 2 * hits / (true + predicted), true)

    def confusion(self, totals: Totals) -> sparse.csr_array:
        cells = np.divmod(totals.columns, self._cells)
        return sparse.csr_array((totals.values, cells), (self._cells, self._cells))[:-1, :-1]

    def charts(self, totals: Totals) -> Sequence[Chart]:
        _, true, _ = self._margins(totals)
        shown = np.sort(np.argsort(-true[:-1], kind="stable")[:_MOST_CLASSES_SHOWN])
        counts = dict(zip(totals.columns.tolist(), totals.values.tolist(), strict=True))
        classes = [self._label.classes[index] for index in shown]
        series = [
            Series(name=name, y=[counts.get(row * self._cells + column, 0) for column in shown])
            for row, name in zip(shown, classes, strict=True)
        ]
        labels = {"x_label": "Predicted", "y_label": "True"}
        return [Chart(title="Confusion", kind="matrix", series=series, names=classes, **labels)]

    def _margins(self, totals: Totals) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each class's correct, true and predicted counts."""
        truth, predicted = np.divmod(totals.columns, self._cells)
        counts = np.where(totals.values > 1e-12, totals.values, 0)
        is_hit = (truth == predicted) & (truth < self._cells - 1)
        return (
            np.bincount(truth, counts * is_hit, self._cells),
            np.bincount(truth, counts, self._cells),
            np.bincount(predicted, counts, self._cells),
        )

    def _averaged(self, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Returns the classes to average over. An unknown prediction is a miss, not a class."""
        return np.flatnonzero(true + np.append(predicted[:-1], 0))


class Decisions(Confusion):
    """Accuracy; and precision, recall and F1 of the positive class, or as a mean over classes."""

    names = names.DECISIONS

    def __init__(self, label: Label, positive: str | None) -> None:
        super().__init__(label)
        self._positive = positive

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.sparray:
        labels = rows[self._label.name]
        truth = class_ids(labels, self._label.classes).astype(np.int64)
        predicted = class_ids(outputs["prediction"], self._label.classes)
        cells = one_hot(truth * self._cells + predicted, self.width)
        cells.data *= labels.is_valid().to_numpy(zero_copy_only=False)
        return cells

    def values_of(self, totals: Totals) -> Sequence[float]:
        hits, true, predicted = self._margins(totals)
        if self._positive is None:
            averaged = self._averaged(true, predicted)
        else:
            averaged = np.array([self._label.classes.index(self._positive)])
        by_class = [hits / predicted, hits / true, 2 * hits / (true + predicted)]
        means = [np.nan_to_num(score[averaged]).sum() / len(averaged) for score in by_class]
        return [hits.sum() / true.sum(), *means]


def log_loss(label: Label) -> Metric:
    def row_losses(rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        probabilities = np.pad(outputs["probabilities"].astype(np.float64), [(0, 0), (0, 1)])
        given = probabilities[np.arange(len(rows)), class_ids(rows[label.name], label.classes)]
        return -np.log(np.maximum(given, SMALLEST_PROBABILITY))

    return Mean(names.LOG_LOSS[0], row_losses, lower_is_better=True)
