"""The paired difference between two models, with a jackknife interval over buckets of rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy import special

from pipeline.evaluation.gate.slices import OVERALL, SliceKey
from pipeline.evaluation.gate.tally import Tally
from pipeline.workspace.records.verdict import Difference
from trainer_module.metrics.base import ClassScores, Scorecard
from trainer_module.metrics.names import range_of
from trainer_module.metrics.sums import Sums

_MOST_CORRELATION = 0.9


@dataclass(frozen=True)
class Comparison:
    """Two models' scores on the same rows, and the standard error of their difference."""

    score: float
    other: float
    gain: float
    """Positive when the first model is the better one."""
    standard_error: float
    buckets: int

    def margin(self, risk: float) -> float:
        """Returns the one-sided margin that the error of `gain` exceeds with chance `risk`."""
        if self.buckets < 2 or math.isnan(self.standard_error):
            return math.inf
        return float(special.stdtrit(self.buckets - 1, 1 - risk)) * self.standard_error

    def as_difference(self, risk: float, tolerance: float) -> Difference:
        return Difference(
            candidate=self.score, live=self.other, margin=self.margin(risk), tolerance=tolerance
        )


def compare(
    tally: Tally, model: str, other: str, key: SliceKey, scorecard: Scorecard, metric: str
) -> Comparison:
    """Compares two models of the tally by one metric, in one slice."""
    score, other_score = (tally.scores(name, key, scorecard)[metric] for name in (model, other))
    ours, theirs = (
        np.fromiter(tally.leaving_one_out(name, key, scorecard, metric), float)
        for name in (model, other)
    )
    gain = scorecard.gain(metric, score, other_score)
    return Comparison(score, other_score, gain, standard_error(ours - theirs), len(ours))


def compare_classes(
    tally: Tally, model: str, other: str, scorecard: Scorecard
) -> dict[str, Comparison]:
    """Compares two models in each class. Only buckets that have a class count as its evidence."""
    (whole, *ours), (other_whole, *theirs) = (
        _class_scores(tally.sums[name, OVERALL], scorecard) for name in (model, other)
    )
    differences = np.array([a.values - b.values for a, b in zip(ours, theirs, strict=True)])
    buckets = sum(rest.support < whole.support * (1 - 1e-9) for rest in ours)
    scores = zip(whole.classes, whole.values.tolist(), other_whole.values.tolist(), strict=True)
    return {
        name: Comparison(a, b, a - b, standard_error(differences[:, index]), int(count))
        for index, ((name, a, b), count) in enumerate(zip(scores, np.array(buckets), strict=True))
        if count
    }


def _class_scores(sums: Sums, scorecard: Scorecard) -> Iterator[ClassScores]:
    """Yields the class scores of all buckets together, and then with each bucket left out."""
    return filter(None, map(scorecard.by_class, chain([sums.total()], sums.leaving_one_out())))


def standard_error(leaving_one_out: np.ndarray) -> float:
    """Returns the jackknife's standard error, from the estimates that each omit one bucket."""
    return math.sqrt((len(leaving_one_out) - 1) * np.var(leaving_one_out))


def interval_of(
    tally: Tally, model: str, scorecard: Scorecard, metric: str, risk: float
) -> tuple[float, float] | None:
    """Returns the interval of one model's score on new rows, or None if the rows give none."""
    score = tally.scores(model, OVERALL, scorecard)[metric]
    others = np.fromiter(tally.leaving_one_out(model, OVERALL, scorecard, metric), float)
    margin = Comparison(score, 0, 0, standard_error(others), len(others)).margin(risk)
    if not math.isfinite(score + margin):
        return None
    margin *= widening_over_time(others) if tally.has_time_blocks else 1
    return within_range(score, margin, metric, tally.rows(model, OVERALL))


def within_range(score: float, margin: float, metric: str, rows: int) -> tuple[float, float]:
    """Returns an interval around `score` that stays within the metric's range.

    For a metric from 0 to 1 this is Wilson's interval, with as many trials as would give `margin`.
    """
    least, most = range_of(metric)
    if not least <= score <= most:  # A user's task may give a familiar name to another metric.
        return score - margin, score + margin
    if (least, most) != (0, 1):
        return max(score - margin, least), min(score + margin, most)
    # Where no row is wrong, the rule of three still allows for a few.
    pull = margin**2 / (score * (1 - score)) if margin and 0 < score < 1 else 3 / rows
    centre, half = (score + pull / 2) / (1 + pull), math.hypot(margin, pull / 2) / (1 + pull)
    return max(centre - half, 0), min(centre + half, 1)


def widening_over_time(by_block: np.ndarray) -> float:
    """Returns the factor by which an interval widens when it is about the next period.

    That period has noise of its own, and consecutive blocks of time are correlated.
    """
    centred = by_block - by_block.mean()
    correlation = centred[1:] @ centred[:-1] / (centred @ centred or 1)
    # With few blocks the estimate is too low, so it is raised.
    correlation = np.clip(correlation + 2 / len(centred), 0, _MOST_CORRELATION)
    return math.sqrt(2 * (1 + correlation) / (1 - correlation))
