"""Scores of predicted classes and of their probabilities."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse, special

from trainer_module.dataset import Label
from trainer_module.metrics import names
from trainer_module.metrics.base import Mean, Metric, Outputs, one_hot

_SMALLEST_PROBABILITY = 1e-7


def class_ids(values: pa.Array | np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Positions in `classes`. Any other value gets the position after the last."""
    positions = pc.index_in(pa.array(values, pa.string()), pa.array(classes, pa.string()))
    return pc.fill_null(positions, len(classes)).to_numpy()


class Ranking(Metric):
    """ROC AUC and average precision, from a histogram of each class's log-odds."""

    names = names.RANKING
    _LIMIT = 32
    _BINS = 2**15
    width = 2 * _BINS + 1  # The last counts rows whose score is NaN.

    def __init__(self, label: Label, positive: str) -> None:
        self._label = label
        self._positive = label.classes.index(positive)

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.csr_array:
        is_positive = class_ids(rows[self._label.name], self._label.classes) == self._positive
        probability = outputs["probabilities"][:, self._positive].astype(np.float64)
        position = (special.logit(np.nan_to_num(probability)) / self._LIMIT + 1) / 2
        bins = np.clip(position * self._BINS, 0, self._BINS - 1).astype(np.int64)
        cells = np.where(np.isnan(probability), self.width - 1, bins + self._BINS * is_positive)
        return one_hot(cells, self.width)

    def values(self, sums: np.ndarray) -> Sequence[float]:
        _, negatives, positives = self._highest_first(sums)
        if sums[-1] or not (negatives.any() and positives.any()):
            return [np.nan, np.nan]
        hits, false_alarms = positives.cumsum(), negatives.cumsum()
        auc = negatives @ (hits - positives / 2) / (hits[-1] * false_alarms[-1])
        return [auc, positives @ (hits / (hits + false_alarms)) / hits[-1]]

    def best_f1_threshold(self, sums: np.ndarray) -> float:
        bins, negatives, positives = self._highest_first(sums)
        if not positives.any():
            return 0.5
        hits = positives.cumsum()
        best = int(np.argmax(2 * hits / (hits + negatives.cumsum() + hits[-1])))
        # Halfway to the next score leaves the most room on both sides.
        edge = (bins[best] + bins[best + 1] + 1) / 2 if best + 1 < len(bins) else bins[best]
        return float(special.expit((2 * edge / self._BINS - 1) * self._LIMIT))

    def _highest_first(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        negatives, positives = sums[:-1].reshape(2, self._BINS)
        bins = np.flatnonzero(negatives + positives > 1e-12)[::-1]
        return bins, negatives[bins], positives[bins]


class Decisions(Metric):
    """Accuracy; and precision, recall and F1 of the positive class, or as a mean over classes."""

    names = names.DECISIONS

    def __init__(self, label: Label, positive: str | None) -> None:
        self._label = label
        self._positive = positive
        self._cells = len(label.classes) + 1
        self.width = 3 * self._cells

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.sparray:
        truth = class_ids(rows[self._label.name], self._label.classes)
        predicted = class_ids(outputs["prediction"], self._label.classes)
        is_hit = (truth == predicted) & (truth < len(self._label.classes))
        true_cells = one_hot(truth, self._cells)
        hits = true_cells.multiply(is_hit[:, None])
        return sparse.hstack([hits, true_cells, one_hot(predicted, self._cells)])

    def values(self, sums: np.ndarray) -> Sequence[float]:
        hits, true, predicted = sums.reshape(3, self._cells)
        if self._positive is None:
            averaged = np.flatnonzero(true + predicted)
        else:
            averaged = np.array([self._label.classes.index(self._positive)])
        by_class = [hits / predicted, hits / true, 2 * hits / (true + predicted)]
        means = [np.nan_to_num(score[averaged]).sum() / len(averaged) for score in by_class]
        return [hits.sum() / true.sum(), *means]


def log_loss(label: Label) -> Metric:
    def surprise(rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        probabilities = np.pad(outputs["probabilities"].astype(np.float64), [(0, 0), (0, 1)])
        given = probabilities[np.arange(len(rows)), class_ids(rows[label.name], label.classes)]
        return -np.log(np.maximum(given, _SMALLEST_PROBABILITY))

    return Mean(names.LOG_LOSS[0], surprise, lower_is_better=True)
