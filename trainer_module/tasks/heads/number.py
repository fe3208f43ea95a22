"""The head of a label that is a number: each objective's target, loss and way back to the unit.

The first score is for the objective. The others are standardised quantiles.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import keras
import numpy as np
import tensorflow as tf

from trainer_module.data.dataset import ROW_KEY, Label
from trainer_module.data.tensors import Tensors
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.names import NON_NEGATIVE, Objective
from trainer_module.metrics.objectives import quantile_name
from trainer_module.tasks.heads import conformal
from trainer_module.tasks.heads.base import DRIFT_SHARE, PERIOD, Calibration, Goal, Head, Scored

TRUST = "trust"
"""The constant by which a prediction's distance from the label's mean is multiplied."""
_MOSTLY_SIGNAL = 0.8
_LIGHTGBM_NAMES = {"squared": "l2", "absolute": "l1", "log": "l2"}


@dataclass(frozen=True)
class NumberHead(Head):
    label: Label
    offset: float = 0.0
    """What has been subtracted from the label's column, because it is too large for float32."""
    objective: Objective | None = None
    quantiles: Sequence[float] = ()
    weight: str | None = None
    """The column with the rows' weights."""
    is_one_of_several: bool = False
    """Whether it shares its network with other labels, which decide how long that is trained."""

    def score_names(self) -> list[str]:
        return [self.label.name, *map(quantile_name, self.quantiles)]

    def targets(self, columns: Tensors) -> Tensors:
        values, label = columns[self.label.name], self.label
        targets = {"label": (values - (label.mean - self.offset)) / label.deviation}
        if self.objective == "log":
            targets["target"] = tf.math.log1p(values + self.offset) - self._typical_log
        elif self._is_exponential:
            targets["target"] = (values + self.offset) / label.mean
        return targets

    def constant_scores(self) -> list[float]:
        return [0.0, *map(NormalDist().inv_cdf, self.quantiles)]

    def loss(
        self, targets: Tensors, members: tf.Tensor, function: keras.losses.Loss | None
    ) -> tf.Tensor:
        truth, first = targets.get("target", targets["label"])[:, None], members[..., 0]
        bounded = tf.clip_by_value(first, -30.0, 30.0)
        if function and not (self.objective or self.quantiles):
            loss = function(tf.broadcast_to(truth[..., None], tf.shape(members)), members)
        elif self.objective == "poisson":
            loss = 2 * (tf.math.xlogy(truth, truth) - truth * bounded - truth + tf.exp(bounded))
        elif self.objective == "tweedie":
            loss = 4 * (tf.sqrt(truth) - tf.exp(bounded / 2)) ** 2 * tf.exp(-bounded / 2)
        else:
            loss = (tf.abs if self.objective == "absolute" else tf.square)(truth - first)
        if self.quantiles:
            misses = targets["label"][:, None, None] - members[..., 1:]
            shares = tf.constant(self.quantiles)
            loss += 2 * tf.reduce_sum(tf.maximum(shares * misses, (shares - 1) * misses), axis=-1)
        return tf.reduce_mean(loss, axis=1)

    def pooled(self, members: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(members, axis=1)

    def outputs(self, members: tf.Tensor, calibration: Calibration) -> Tensors:
        scores = tf.cast(self.pooled(members), tf.float64 if self.offset else tf.float32)
        plain = scores * self.label.deviation + self.label.mean
        bounded, prediction = tf.clip_by_value(scores[:, 0], -30.0, 30.0), plain[:, 0]
        if self.objective == "log":
            prediction = tf.math.expm1(bounded + self._typical_log)
        elif self._is_exponential:
            prediction = self.label.mean * tf.exp(bounded)
        if (trust := calibration.get(TRUST)) is not None:
            prediction = self.label.mean + trust * (prediction - self.label.mean)
        outputs = {"prediction": (prediction := self._bounded(prediction))}
        if self.quantiles:  # Sorting keeps them from crossing, and never adds to their loss.
            bands = self._bounded(tf.sort(plain[:, 1:], axis=1))
            bands = conformal.calibrated(self.quantiles, prediction, bands, calibration)
            each = tf.unstack(self._bounded(bands), len(self.quantiles), axis=1)
            outputs |= dict(zip(map(quantile_name, self.quantiles), each, strict=True))
        return outputs

    def calibrate(self, scored: Scored) -> dict[str, float]:
        may_shrink = self.is_one_of_several and self.objective in (None, "squared")
        if not ((self.quantiles or may_shrink) and (batches := list(scored))):
            return {}

        def column(name: str) -> np.ndarray:
            return np.concatenate([rows[name].to_numpy(False) for rows, _ in batches])

        def output(name: str) -> np.ndarray:
            return np.concatenate([outputs[name] for _, outputs in batches], dtype=np.float64)

        truth, given = column(self.label.name), batches[0][0].schema.names
        weights = column(self.weight) if self.weight else np.ones(len(truth))
        if not self.quantiles:
            return _trust(truth - self.label.mean, output("prediction") - self.label.mean, weights)
        rows = conformal.Rows(
            truth,
            output("prediction"),
            np.column_stack([output(quantile_name(level)) for level in self.quantiles]),
            weights,
            column(ROW_KEY) if ROW_KEY in given else np.arange(len(truth)),
            *(column(name) if name in given else None for name in (PERIOD, DRIFT_SHARE)),
        )
        return conformal.constants_for(self.quantiles, rows, self.label.deviation)

    def constant_outputs(self, count: int) -> Outputs:
        return {"prediction": np.full(count, self.label.mean)}

    def goals(self) -> list[Goal]:
        objective = self.objective or "squared"
        bands = [Goal("quantile", 1 + n, quantile=q) for n, q in enumerate(self.quantiles)]
        return [Goal(_LIGHTGBM_NAMES.get(objective, objective)), *bands]

    def linear_target(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        target = rows.get("target", rows["label"])
        return np.log((target + 0.1) / 1.1) if self._is_exponential else target

    def _bounded(self, values: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(values) if self.objective in NON_NEGATIVE else values

    @property
    def _is_exponential(self) -> bool:
        return self.objective in ("poisson", "tweedie")

    @property
    def _typical_log(self) -> float:
        """The mean that `log1p(label)` would have if it were normally distributed."""
        spread = self.label.deviation / (1 + self.label.mean)
        return math.log1p(self.label.mean) - math.log1p(spread**2) / 2


def _trust(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """Returns the factor that gives centred predictions the least error, if it is well below 1.

    While a network learns one label, it memorises another that the data cannot predict.
    """
    spread = weights @ predicted**2
    slope = weights @ (truth * predicted) / spread if spread > 0 else 1
    return {TRUST: max(float(slope), 0)} if slope < _MOSTLY_SIGNAL else {}
