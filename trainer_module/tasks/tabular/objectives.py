"""The objectives of regression: each one's target, loss, and way back to the label's unit.

A model's first output is the score for the objective. The others are standardised quantiles.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import tensorflow as tf

from trainer_module.data.dataset import Label
from trainer_module.data.tensors import Tensors
from trainer_module.metrics.objectives import quantile_name
from trainer_module.tasks.tabular.settings import NON_NEGATIVE, Objective

_LIGHTGBM_NAMES = {"squared": "l2", "absolute": "l1", "log": "l2"}


@dataclass(frozen=True)
class Goal:
    """What one model of boosted trees is fitted for."""

    objective: str
    """The objective, as LightGBM names it."""
    output: int = 0
    """The first of the task's outputs that the trees add to."""
    width: int = 1
    """How many outputs they add to."""
    quantile: float = 0.5


@dataclass(frozen=True)
class NumberObjective:
    """`task.objective` and `task.quantiles`, applied to a label that is a number."""

    name: Objective
    quantiles: Sequence[float]
    label: Label

    @property
    def is_exponential(self) -> bool:
        return self.name in ("poisson", "tweedie")

    def goals(self) -> list[Goal]:
        bands = [Goal("quantile", 1 + n, quantile=q) for n, q in enumerate(self.quantiles)]
        return [Goal(_LIGHTGBM_NAMES.get(self.name, self.name)), *bands]

    def constant_scores(self) -> list[float]:
        return [0.0, *map(NormalDist().inv_cdf, self.quantiles)]

    def target(self, label: tf.Tensor) -> Tensors:
        """Returns "target", unless the objective fits the standardised label itself."""
        if self.name == "log":
            return {"target": tf.math.log1p(label) - self._typical_log}
        return {"target": label / self.label.mean} if self.is_exponential else {}

    def loss(self, batch: Tensors, scores: tf.Tensor) -> tf.Tensor:
        """Returns each row's loss, or 0 if perfect, for scores (rows, members, outputs)."""
        truth, first = batch.get("target", batch["label"])[:, None], scores[..., 0]
        bounded = tf.clip_by_value(first, -30.0, 30.0)
        if self.name == "poisson":
            loss = 2 * (tf.math.xlogy(truth, truth) - truth * bounded - truth + tf.exp(bounded))
        elif self.name == "tweedie":
            loss = 4 * (tf.sqrt(truth) - tf.exp(bounded / 2)) ** 2 * tf.exp(-bounded / 2)
        else:
            loss = tf.abs(truth - first) if self.name == "absolute" else (truth - first) ** 2
        if self.quantiles:
            misses, shares = (
                batch["label"][:, None, None] - scores[..., 1:],
                tf.constant(self.quantiles),
            )
            loss += 2 * tf.reduce_sum(tf.maximum(shares * misses, (shares - 1) * misses), axis=-1)
        return tf.reduce_mean(loss, axis=1)

    def outputs(self, scores: tf.Tensor) -> Tensors:
        """Converts scores (rows, outputs) to the label's unit, and keeps their dtype."""
        plain = scores * self.label.deviation + self.label.mean
        bounded, prediction = tf.clip_by_value(scores[:, 0], -30.0, 30.0), plain[:, 0]
        if self.name == "log":
            prediction = tf.math.expm1(bounded + self._typical_log)
        elif self.is_exponential:
            prediction = self.label.mean * tf.exp(bounded)
        outputs = {"prediction": prediction}
        if self.quantiles:  # Sorting keeps them from crossing, and never adds to their loss.
            bands = tf.unstack(tf.sort(plain[:, 1:], axis=1), len(self.quantiles), axis=1)
            outputs |= dict(zip(map(quantile_name, self.quantiles), bands, strict=True))
        is_bounded = self.name in NON_NEGATIVE
        return {name: tf.nn.relu(v) if is_bounded else v for name, v in outputs.items()}

    @property
    def _typical_log(self) -> float:
        """The mean that `log1p(label)` would have if it were normally distributed."""
        spread = self.label.deviation / (1 + self.label.mean)
        return math.log1p(self.label.mean) - math.log1p(spread**2) / 2
