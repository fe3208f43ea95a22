"""Scores of predicted classes and of their probabilities."""

from collections.abc import Sequence
from functools import partial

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
_TOP_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5)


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
        # Rows with the same score are taken in proportion.
        reached = (np.r_[0, n.cumsum() / n.sum()] for n in (counts, positives))
        found = np.interp(_TOP_SHARES, *reached)
        return [
            Chart(
                title="ROC",
                x_label="False positive rate",
                y_label="True positive rate",
                series=[Series(x=x, y=y)],
                has_diagonal=True,
            ),
            Chart(
                title="Lift",
                kind="bars",
                x_label="Positives, as a multiple of the average",
                names=[
                    f"top {a:.0%} (finds {b:.0%})" for a, b in zip(_TOP_SHARES, found, strict=True)
                ],
                series=[Series(y=(found / _TOP_SHARES).tolist())],
            ),
            _calibration(
                counts, counts * self._probability(bins + 0.5), positives, "Predicted probability"
            ),
        ]

    def histogram(self, totals: Totals) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the probabilities, highest first, with the negatives and positives of each."""
        bins, negatives, positives = self._highest_first(totals)
        return self._probability(bins + 0.5), negatives, positives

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


class _LogLossOfMany(Mean):
    """The log loss of more than two classes. It also charts how often the likeliest is right."""

    _BINS = 200
    width = Mean.width + 3 * _BINS

    def __init__(self, label: Label) -> None:
        super().__init__(names.LOG_LOSS[0], partial(_log_losses, label), lower_is_better=True)
        self._label = label

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.sparray:
        chances = np.nan_to_num(outputs["probabilities"].astype(np.float64))
        said, truth = chances.max(axis=1), class_ids(rows[self._label.name], self._label.classes)
        bins = one_hot(np.clip(said * self._BINS, 0, self._BINS - 1).astype(np.int64), self._BINS)
        binned = (bins * values[:, None] for values in (said, chances.argmax(axis=1) == truth))
        return sparse.hstack([sparse.coo_array(super().terms(rows, outputs)), bins, *binned])

    def charts(self, totals: Totals) -> Sequence[Chart]:
        sums = totals.dense(self.width)[Mean.width :].reshape(3, self._BINS)
        counts, said, seen = sums[:, sums[0] > 1e-12]
        x_label = "Probability of the likeliest class"
        return [_calibration(counts, said, seen, x_label)] if len(counts) else []


def log_loss(label: Label) -> Metric:
    if len(label.classes) > 2:
        return _LogLossOfMany(label)
    return Mean(names.LOG_LOSS[0], partial(_log_losses, label), lower_is_better=True)


def _log_losses(label: Label, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
    probabilities = np.pad(outputs["probabilities"].astype(np.float64), [(0, 0), (0, 1)])
    given = probabilities[np.arange(len(rows)), class_ids(rows[label.name], label.classes)]
    return -np.log(np.maximum(given, SMALLEST_PROBABILITY))


def _calibration(counts: np.ndarray, said: np.ndarray, seen: np.ndarray, x_label: str) -> Chart:
    """Charts each tenth of the rows. The arguments are sums for bins, in order of probability."""
    tenth = (10 * (counts.cumsum() - counts) / counts.sum()).astype(int)
    rows, x, y = (np.bincount(tenth, values)[np.unique(tenth)] for values in (counts, said, seen))
    series = [Series(x=(x / rows).tolist(), y=(y / rows).tolist())]
    return Chart(
        title="Calibration",
        x_label=x_label,
        y_label="Observed share",
        series=series,
        has_diagonal=True,
    )
