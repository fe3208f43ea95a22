"""The metrics that go with `task.objective` and `task.quantiles`, for a numeric label."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from scipy import special

from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Mean, Metric, Outputs, RootMean
from trainer_module.metrics.names import BY_OBJECTIVE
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
        return rows[label.name].to_numpy() <= _quantile(outputs, quantile)

    def own_loss(rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        truth = np.maximum(rows[label.name].to_numpy(), 0)
        predicted = np.maximum(outputs["prediction"].astype(np.float64), 1e-9 * abs(label.mean))
        if objective == "log":
            return (np.log1p(predicted) - np.log1p(truth)) ** 2
        if objective == "poisson":
            return 2 * special.kl_div(truth, predicted)
        return 4 * (np.sqrt(truth) - np.sqrt(predicted)) ** 2 / np.sqrt(predicted)  # Power 1.5.

    bands: list[Metric] = [Mean("pinball", pinball, lower_is_better=True)] if quantiles else []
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


class _AbsoluteErrors(Errors):
    names = ("mae", "rmse", "r2")

    def values(self, sums: np.ndarray) -> Sequence[float]:
        rmse, mae, r2 = super().values(sums)
        return [mae, rmse, r2]
