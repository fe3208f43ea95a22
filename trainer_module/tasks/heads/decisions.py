"""Chooses the cheapest threshold, and keeps a head's decision where an export can replace it."""

import hashlib
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import tensorflow as tf
from scipy import special

from trainer_module.data.dataset import Label
from trainer_module.tasks.heads.base import Scored

_MOST_PROBABILITIES = 10_000_000
_TRUST_IN_CALIBRATION = 0.5
"""The prior chance that the probabilities are right where the costs cut them."""


def decision_node(label: Label) -> str:
    """Returns the name of the graph's constant that decides this label."""
    return f"decision_{hashlib.sha256(label.name.encode()).hexdigest()[:16]}"


def decision_constant(label: Label, values: np.ndarray) -> tf.Tensor:
    """Puts the numbers in the graph, as bytes so that their count is no part of any shape."""
    stored = tf.constant(values.astype("<f8").tobytes(), name=decision_node(label))
    return tf.io.decode_raw(stored, tf.float64)


def cheapest_thresholds(
    scored: Scored,
    are_positive: Callable[[pa.RecordBatch], np.ndarray],
    columns: list[int],
    weight: str | None,
    break_even: float,
    start: float,
) -> list[float]:
    """Returns `cheapest_threshold` for some columns of `probabilities`, from held-out rows."""
    parts, size = [], 0
    for rows, outputs in scored:
        weights = rows[weight].to_numpy() if weight else np.ones(len(rows))
        parts.append((outputs["probabilities"][:, columns], are_positive(rows), weights))
        if (size := size + len(rows) * len(columns)) > _MOST_PROBABILITIES:
            break
    if not size:
        return [start] * len(columns)
    chances, truth, weights = map(np.concatenate, zip(*parts, strict=True))
    each = zip(chances.T, truth.T, strict=True)
    return [
        cheapest_threshold(own, is_positive, weights, break_even, start)
        for own, is_positive in each
    ]


def cheapest_threshold(
    probabilities: np.ndarray,
    is_positive: np.ndarray,
    weights: np.ndarray,
    break_even: float,
    start: float,
) -> float:
    """Moves the threshold that is best for calibrated probabilities as far as the rows justify.

    The cut that happens to be cheapest on a few hundred rows is mostly noise. So each cut gets a
    posterior chance, from what it saves on these rows. `start` is kept while it is more likely than
    all other cuts together, and otherwise the posterior mean is taken.

    Args:
        probabilities: The model's probability of the positive class, on held-out rows.
        is_positive: Which of the rows are positive.
        weights: The rows' weights.
        break_even: The cost of a false positive, as a share of the sum of both costs.
        start: The model's probability that should stand for a true chance of `break_even`.
    """
    if not weights.any():
        return start
    weights = weights * weights.sum() / (weights @ weights)  # Uneven weights are less evidence.
    values, places = np.unique(probabilities.astype(np.float64), return_inverse=True)
    # Cut i flags `values[i:]`. Its saving, in units of both costs' sum, is also its log-likelihood
    # if the true log-odds on its two sides differ by 1.
    savings = np.r_[
        np.bincount(places, weights * (is_positive - break_even))[::-1].cumsum()[::-1], 0
    ]
    below = np.r_[0, np.bincount(places).cumsum()]
    ranks = special.ndtri((below + 0.5) / (below[-1] + 1))  # These give the tails their due.
    own, widths = np.searchsorted(values, start), np.gradient(ranks)
    prior = (1 - _TRUST_IN_CALIBRATION) * widths / widths.sum()
    prior[own] += _TRUST_IN_CALIBRATION
    posterior = special.softmax(np.log(prior) + savings)
    cut = abs(ranks - posterior @ ranks).argmin()
    if posterior[own] > 0.5 or cut == own:
        return start
    return float(np.r_[0, values, 1][cut : cut + 2].mean())
