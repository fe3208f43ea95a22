"""Joins the learners' scores, with weights from rows that none of them has learned from."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf
from scipy import optimize

from trainer_module.data.tensors import Tensors
from trainer_module.tasks.tabular.task import TabularTask
from trainer_module.training.examples import Arrays

Scores = Callable[[Tensors], tf.Tensor]
"""From a preprocessed batch to what the task's `outputs` takes: logits, or standardised numbers."""

_LEAST_SHARE = 0.05
_DOUBT = 0.3  # How far a weight is expected to lie from its prior.


def blended(
    task: TabularTask, scores: Mapping[str, tf.Tensor], weights: Mapping[str, float]
) -> tf.Tensor:
    """Each adds what it knows beyond the constant predictor, so the weights need not sum to 1."""
    centre = tf.constant(task.constant_logits())
    return centre + sum(weight * (scores[name] - centre) for name, weight in weights.items())


def mean_loss(task: TabularTask, rows: Arrays, scores: tf.Tensor) -> tf.Tensor:
    targets: Tensors = {
        name: tf.constant(rows[name]) for name in ("label", "weight", "target") if name in rows
    }
    return tf.reduce_mean(task.loss(targets, scores))


def choose_weights(
    task: TabularTask, rows: Arrays, scores: Mapping[str, tf.Tensor], priors: Mapping[str, float]
) -> dict[str, float]:
    """The likeliest, so few rows move them little. A member that adds nothing gets none."""
    # A margin is no log-odds, so the model of text first gets a scale of its own.
    scales = dict.fromkeys(scores, 1.0)
    if "text" in scores and task.classes:
        alone = {"text": scores["text"]}
        scales["text"] = _likeliest(task, rows, alone, np.array([3.0]), np.array([10.0]), 10)[0]
    names = list(scores)
    while True:
        prior, scale = (np.array([of[name] for name in names]) for of in (priors, scales))
        own = {name: scores[name] for name in names}
        # Text and the other columns may know different things, which then add up.
        doubt_of_sum = 10 if "text" in names else 0.15 if task.classes else 0.03
        doubts = scale * (10 if names == ["text"] else _DOUBT)
        weights = _likeliest(task, rows, own, scale * prior / prior.sum(), doubts, doubt_of_sum)
        shares = weights / scale
        if len(names) == 1 or shares.min() >= _LEAST_SHARE * shares.sum() > 0:
            return dict(zip(names, weights.tolist(), strict=True))
        del names[int(shares.argmin())]


def _likeliest(
    task: TabularTask,
    rows: Arrays,
    scores: Mapping[str, tf.Tensor],
    prior: np.ndarray,
    doubts: np.ndarray,
    doubt_of_sum: float,
) -> np.ndarray:
    count = len(rows["label"])

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = tf.constant(values, tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            joint = blended(task, scores, dict(zip(scores, tf.unstack(weights), strict=True)))
            loss = mean_loss(task, rows, joint)
            # The noise in a number has an unknown scale, which the logarithm takes out.
            total = count * (loss if task.classes else tf.math.log(loss + 1e-12) / 2)
            total += tf.reduce_sum(((weights - prior) / doubts) ** 2) / 2
            total += (tf.reduce_sum(weights - prior) / doubt_of_sum) ** 2 / 2
        return float(total), tape.gradient(total, weights).numpy().astype(float)

    bounds = [(0, 50)] * len(prior)
    found = optimize.minimize(cost, prior, jac=True, bounds=bounds, options={"maxfun": 40})
    return found.x if np.isfinite(found.fun) else prior
