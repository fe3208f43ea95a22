"""The paired difference between two models, with a jackknife interval over buckets of rows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from pipeline.gate.slices import SliceKey
from pipeline.gate.tally import Tally
from trainer_module.metrics.base import Scorecard


@dataclass(frozen=True)
class Comparison:
    score: float
    other: float
    gain: float
    """Positive when the first model is the better one."""
    standard_error: float
    buckets: int

    def margin(self, risk: float) -> float:
        """How far the true gain may lie from `gain` on one side, but for this risk."""
        if self.buckets < 2 or math.isnan(self.standard_error):
            return math.inf
        return float(special.stdtrit(self.buckets - 1, 1 - risk)) * self.standard_error


def compare(
    tally: Tally, model: str, other: str, key: SliceKey, scorecard: Scorecard, metric: str
) -> Comparison:
    score, other_score = (tally.scores(name, key, scorecard)[metric] for name in (model, other))
    ours, theirs = (
        np.fromiter(tally.leaving_one_out(name, key, scorecard, metric), float)
        for name in (model, other)
    )
    buckets = len(ours)
    error = math.sqrt((buckets - 1) * np.var(ours - theirs))
    return Comparison(
        score, other_score, scorecard.gain(metric, score, other_score), error, buckets
    )
