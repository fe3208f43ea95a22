"""Errors of a numeric prediction, in the label's own unit."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy import sparse

from trainer_module.data.dataset import Label
from trainer_module.metrics import names
from trainer_module.metrics.base import Metric, Outputs, one_hot
from trainer_module.metrics.charts import Chart, Series
from trainer_module.metrics.sums import Totals


class Errors(Metric):
    names = names.REGRESSION
    lower_is_better = ("rmse", "mae")
    _EDGES = np.linspace(-3, 3, 121)  # Of the residuals' histogram, in the label's deviations.
    width = 5 + len(_EDGES) - 1

    def __init__(self, label: Label) -> None:
        self._label = label

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.sparray:
        truth = rows[self._label.name].to_numpy()
        error = outputs["prediction"].astype(np.float64) - truth
        centred = truth - self._label.mean  # Keeps the variance exact for labels far from zero.
        moments = np.column_stack([np.ones(len(rows)), error**2, abs(error), centred, centred**2])
        bins = np.searchsorted(self._EDGES[1:-1], error / self._label.deviation)
        return sparse.hstack([sparse.csr_array(moments), one_hot(bins, self.width - 5)])

    def values(self, sums: np.ndarray) -> Sequence[float]:
        squared, absolute, mean, mean_square = sums[1:5] / sums[0]
        variance = mean_square - mean**2
        return [np.sqrt(squared), absolute, 1 - squared / variance if variance > 0 else np.nan]

    def row_losses(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        return abs(outputs["prediction"].astype(np.float64) - rows[self._label.name].to_numpy())

    def charts(self, totals: Totals) -> Sequence[Chart]:
        counts = totals.dense(self.width)[5:]
        centres = (self._EDGES[1:] + self._EDGES[:-1]) / 2 * self._label.deviation
        used = slice(counts.astype(bool).argmax(), len(counts) - counts[::-1].astype(bool).argmax())
        series = [Series(x=centres[used].tolist(), y=counts[used].tolist())]
        return [
            Chart(
                title="Residuals", x_label="Prediction minus label", y_label="Rows", series=series
            )
        ]
