"""The metrics that go with `task.objective` and `task.quantiles`, for a numeric label."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from scipy import special

from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Mean, Metric, Outputs, RootMean
from trainer_module.metrics.names import BY_OBJECTIVE, INTERVAL
from trainer_module.metrics.regression import Errors


def quantile_name(quantile: float) -> str:
    return f"quantile_{quantile:g}"


def metrics_for(label: Label, objective: str | None, quantiles: Sequence[float]) -> list[Metric]:
    def pinball(rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        misses = [rows[label.name].to_numpy() - _quantile(outputs, q) for q in quantiles]
        return np.mean(
            [np.maximum(q * m, (q - 1) * m) for q, m in zip(quantiles, misses, strict=True)], 0
        )

    def covered(quantile: float, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        bound = _quantile(outputs, quantile)
        return _as_precise_as(bound, rows[label.name].to_numpy()) <= bound

    def own_loss(rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        truth = np.maximum(rows[label.name].to_numpy(), 0)
        predicted = np.maximum(outputs["prediction"].astype(np.float64), 1e-9 * abs(label.mean))
        if objective == "log":
            return (np.log1p(predicted) - np.log1p(truth)) ** 2
        if objective == "poisson":
            return 2 * special.kl_div(truth, predicted)
        return 4 * (np.sqrt(truth) - np.sqrt(predicted)) ** 2 / np.sqrt(predicted)  # Power 1.5.

    bands: list[Metric] = [Mean("pinball", pinball, lower_is_better=True)] if quantiles else []
    bands += [Coverage(label, quantiles[0], quantiles[-1])] if quantiles[1:] else []
    bands += [Mean(f"coverage_{q:g}", partial(covered, q)) for q in quantiles]
    if objective is None:
        return [*bands, Errors(label)]
    if objective in ("squared", "absolute"):
        return [(Errors if objective == "squared" else _AbsoluteErrors)(label), *bands]
    own = (RootMean if objective == "log" else Mean)(BY_OBJECTIVE[objective], own_loss, True)
    return [own, Errors(label), *bands]


def _quantile(outputs: Outputs, quantile: float) -> np.ndarray:
    """Returns the predicted quantile, or the prediction of a model that has no quantiles."""
    return outputs.get(quantile_name(quantile), outputs["prediction"])


def _as_precise_as(bound: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Rounds the label to the bound's type, so that a float32 bound of 0.1 includes 0.1."""
    return truth.astype(bound.dtype) if bound.dtype.kind == "f" else truth


class Coverage(Metric):
    """The share of rows between the lowest and the highest quantile, and the mean width.

    `coverage` counts a label that equals an end, and `strict_coverage` does not. For a label with
    ties, such as a count, a right interval promises a share that lies between the two. A model
    without these quantiles has no scores.
    """

    names = INTERVAL
    lower_is_better = INTERVAL[2:]
    width = 4

    def __init__(self, label: Label, lowest: float, highest: float) -> None:
        self._label, self._ends = label, (quantile_name(lowest), quantile_name(highest))
        self.intervals = {INTERVAL[0]: (lowest, highest)}

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        if not outputs.keys() >= set(self._ends):
            return np.zeros((len(rows), self.width))
        low, high = (outputs[name] for name in self._ends)
        truth = _as_precise_as(low, rows[self._label.name].to_numpy())
        inside = [(low <= truth) & (truth <= high), (low < truth) & (truth < high)]
        return np.column_stack([*inside, high - low, np.ones(len(rows))])

    def values(self, sums: np.ndarray) -> Sequence[float]:
        return list(sums[:3] / sums[3])


class _AbsoluteErrors(Errors):
    names = ("mae", "rmse", "r2")

    def values(self, sums: np.ndarray) -> Sequence[float]:
        rmse, mae, r2 = super().values(sums)
        return [mae, rmse, r2]
