"""Errors of a numeric prediction, in the label's own unit."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from trainer_module.dataset import Label
from trainer_module.metrics import names
from trainer_module.metrics.base import Metric, Outputs


class Errors(Metric):
    names = names.REGRESSION
    lower_is_better = ("rmse", "mae")
    width = 5

    def __init__(self, label: Label) -> None:
        self._label = label

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        truth = rows[self._label.name].to_numpy()
        error = outputs["prediction"].astype(np.float64) - truth
        centred = truth - self._label.mean  # Keeps the variance exact for labels far from zero.
        return np.column_stack([np.ones(len(rows)), error**2, abs(error), centred, centred**2])

    def values(self, sums: np.ndarray) -> Sequence[float]:
        squared, absolute, mean, mean_square = sums[1:] / sums[0]
        variance = mean_square - mean**2
        return [np.sqrt(squared), absolute, 1 - squared / variance if variance > 0 else np.nan]
