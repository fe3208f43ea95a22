"""Calibrates a classifier on its test split, so that its scores can be estimated without labels.

The estimate is the mean score over many sets of labels that are drawn from the calibrated
probabilities. It is then corrected by the error that the same estimate has on the test split.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import optimize, special

from pipeline.workspace.records.reference import Calibration, Correction
from trainer_module.data.dataset import ROW_KEY, Label
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.classification import SMALLEST_PROBABILITY, class_ids

FEWEST_ROWS = 100
_MOST_ROWS, _MOST_PROBABILITIES = 5_000, 2**21
_DRAWS = 200


@dataclass(frozen=True)
class Answers:
    """What a classifier answered for some rows. A class is given by its position."""

    probabilities: np.ndarray
    predicted: np.ndarray
    """The served class. With a threshold or costs, it need not be the likeliest."""

    @classmethod
    def of(cls, outputs: Outputs, label: Label) -> Self | None:
        """Returns None unless each row has one class, and a finite probability for every class."""
        chances, names = outputs.get("probabilities"), outputs.get("prediction")
        if chances is None or names is None or label.several or label.has_tags:
            return None
        has_one_class = names.ndim == 1 and names.dtype.kind in "OSU" and len(label.classes) > 1
        if not has_one_class or chances.shape != (len(names), len(label.classes)):
            return None
        return cls(chances, class_ids(names, label.classes)) if np.isfinite(chances).all() else None


@dataclass(frozen=True)
class LabelledAnswers:
    """A sample of the test rows. It has the lowest row keys, so the batches' order is no matter."""

    keys: np.ndarray
    labels: np.ndarray
    answers: Answers

    @classmethod
    def of(cls, rows: pa.RecordBatch, outputs: Outputs, label: Label) -> Self | None:
        if not (answers := Answers.of(outputs, label)):
            return None
        labels = class_ids(rows[label.name], label.classes)
        return cls.merged([cls(rows[ROW_KEY].to_numpy(), labels, answers)])

    @classmethod
    def merged(cls, samples: Iterable[Self | None]) -> Self | None:
        parts = [
            (own.keys, own.labels, own.answers.probabilities, own.answers.predicted)
            for own in samples
            if own
        ]
        if not parts:
            return None
        keys, labels, chances, predicted = map(np.concatenate, zip(*parts, strict=True))
        room = np.clip(_MOST_PROBABILITIES // chances.shape[1], FEWEST_ROWS, _MOST_ROWS)
        kept = np.argsort(keys, kind="stable")[:room]
        return cls(keys[kept], labels[kept], Answers(chances[kept], predicted[kept]))


Score = Callable[[np.ndarray, Answers, int | None], dict[str, np.ndarray]]
"""Scores the answers against each row of a matrix of labels, given the positive class if any."""


def auc_and_f1(labels: np.ndarray, answers: Answers, positive: int | None) -> dict[str, np.ndarray]:
    """Returns the gate's `auc` and `f1` for many sets of labels at once.

    Only these two are estimated, because only their estimates beat the test split's score on all
    the drifting data of `benchmarks.label_free_estimates`.
    """
    (sets, rows), cells = labels.shape, answers.probabilities.shape[1] + 1
    places = labels + cells * np.arange(sets)[:, None]
    true, hits = (
        np.bincount(own.ravel(), minlength=sets * cells).reshape(sets, cells)
        for own in (places, places[labels == answers.predicted])
    )
    both = true + np.bincount(answers.predicted, minlength=cells)
    f1 = 2 * hits / np.maximum(both, 1)
    if positive is None:
        return {"f1": f1.sum(axis=1) / (both > 0).sum(axis=1)}
    _, order, ties = np.unique(
        answers.probabilities[:, positive], return_inverse=True, return_counts=True
    )
    ranks, count = (ties.cumsum() - (ties - 1) / 2)[order], true[:, positive]
    with np.errstate(divide="ignore", invalid="ignore"):
        auc = ((labels == positive) @ ranks - count * (count + 1) / 2) / (count * (rows - count))
    return {"auc": auc, "f1": f1[:, positive]}


def calibrate(
    labels: np.ndarray, answers: Answers, positive: int | None, score: Score = auc_and_f1
) -> Calibration | None:
    """Fits a calibration to the test rows. Returns None if they are too few or of one class."""
    is_known = labels < answers.probabilities.shape[1]
    if is_known.sum() < FEWEST_ROWS or len(np.unique(labels[is_known])) < 2:
        return None
    slope, *offsets = _fitted(labels[is_known], _logs(answers)[is_known])
    fit = Calibration(slope=slope, offsets=offsets, positive=positive)
    true = score(labels[None], answers, positive)
    corrections = {
        name: Correction(shift=true[name][0] - mean, variance=variance)
        for name, (mean, variance) in _expected(fit, answers, score).items()
        if np.isfinite(true[name][0])
    }
    return fit.model_copy(update={"corrections": corrections})


def estimate(
    fit: Calibration, answers: Answers, score: Score = auc_and_f1
) -> dict[str, tuple[float, float]]:
    """Returns each metric's estimate for rows without labels, and its 95% margin.

    The margin covers the chance in the labels of these rows and of the test rows.
    """
    return {
        name: (mean + own.shift, 1.96 * (variance + own.variance) ** 0.5)
        for name, (mean, variance) in _expected(fit, answers, score).items()
        if (own := fit.corrections.get(name))
    }


def _logs(answers: Answers) -> np.ndarray:
    return np.log(np.maximum(answers.probabilities.astype(np.float64), SMALLEST_PROBABILITY))


def _fitted(labels: np.ndarray, logs: np.ndarray) -> list[float]:
    """Returns the likeliest slope and offsets, with a standard normal prior around no change."""
    each = np.arange(len(labels))

    def loss_and_gradient(change: np.ndarray) -> tuple[float, np.ndarray]:
        fitted = special.log_softmax((1 + change[0]) * logs + change[1:], axis=1)
        errors = np.exp(fitted)
        errors[each, labels] -= 1
        gradient = change + np.r_[(errors * logs).sum(), errors.sum(axis=0)]
        return change @ change / 2 - fitted[each, labels].sum(), gradient

    start = np.zeros(1 + logs.shape[1])
    change = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x.tolist()
    return [1 + change[0], *change[1:]]


def _expected(fit: Calibration, answers: Answers, score: Score) -> dict[str, tuple[float, float]]:
    """Returns each score's mean and variance over drawn labels, if most draws give it a value."""
    chances = special.softmax(fit.slope * _logs(answers) + fit.offsets, axis=1)
    draws = np.random.default_rng(0).random((len(chances), _DRAWS))
    labels = np.array(list(map(np.searchsorted, chances.cumsum(axis=1)[:, :-1], draws))).T
    return {
        name: (float(np.nanmean(values)), float(np.nanvar(values)))
        for name, values in score(labels, answers, fit.positive).items()
        if np.isfinite(values).mean() > 0.5
    }
