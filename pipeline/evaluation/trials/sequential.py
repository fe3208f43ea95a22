"""The margin of a paired difference that holds however often it is looked at.

It is an asymptotic confidence sequence: Robbins's normal mixture boundary, applied to the
jackknife's standard error. It depends only on the rows so far, so no earlier look is remembered.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from pipeline.evaluation.gate.comparison import standard_error, widening_over_time

FEWEST_BLOCKS = 6
"""How many blocks of time it takes to measure how the difference swings between them."""
_MOST_BLOCKS = 32
_ASSUMED_SWING = 0.05
"""The standard deviation of the difference between blocks that is assumed while they are few."""
_MIXTURE_ROWS = 200
"""Tunes the boundary. It is narrowest near ten times as many rows, and widens slowly after that."""


@dataclass(frozen=True)
class Paired:
    """Two models' scores on the same rows, with the jackknife's estimates of their difference."""

    name: str
    metric: str
    rows: int
    candidate: float
    live: float
    gain: float
    """Positive when the candidate is the better one."""
    tolerance: float
    without_each_group: np.ndarray
    """The difference with each bucket of groups, or of single rows, left out in turn."""
    without_each_block: np.ndarray
    """The same for consecutive blocks of time."""
    scale: float = 1.0
    """The metric's unit: 1 for a score such as accuracy, and the live model's for an error."""
    telling_rows: float = math.inf
    """How many rows the score rests on, if that is fewer than `rows` because a class is rare."""

    def margin(self, risk: float, waits_for_time: bool) -> float:
        """Returns the one-sided margin that the gain's error ever exceeds with chance `risk`."""
        return self.margin_at_one_look(risk_of_one_look(risk, self.rows), waits_for_time)

    def margin_at_one_look(self, risk: float, waits_for_time: bool) -> float:
        """Takes the wider of the margins by groups and by time, or infinity if one is unknown."""
        blocks = self.without_each_block
        if len(blocks) >= FEWEST_BLOCKS:
            # The gate's factor also allows for a next period's own noise, which is not asked here.
            over_time = _margin_of(blocks, risk) * widening_over_time(blocks) / math.sqrt(2)
        else:
            error = standard_error(blocks) if len(blocks) > 1 else 0.0
            assumed = _ASSUMED_SWING * self.scale / math.sqrt(max(len(blocks), 1))
            over_time = -special.ndtri(risk) * np.fmax(error, assumed * waits_for_time)
        # The models may differ on a kind of row that is too rare to have come yet.
        unseen = -math.log(risk) * self.scale / max(min(self.rows, self.telling_rows), 1)
        seen = np.maximum(_margin_of(self.without_each_group, risk), over_time)
        return math.inf if math.isnan(seen) else math.hypot(seen, unseen)


def risk_of_one_look(risk: float, rows: int) -> float:
    """Returns the risk at which to test after this many rows, if all looks together take `risk`."""
    information = max(rows, 1) / _MIXTURE_ROWS
    squared = 2 * (1 + 1 / information) * math.log(1 + math.sqrt(1 + information) / (2 * risk))
    return max(float(special.ndtr(-math.sqrt(squared))), 1e-12)


def block_starts(times: np.ndarray) -> np.ndarray:
    """Returns where blocks of time with about equally many rows start. Equal times share one."""
    if not len(times):
        return times
    return np.unique(np.quantile(times, np.arange(_MOST_BLOCKS) / _MOST_BLOCKS, method="lower"))


def _margin_of(leaving_one_out: np.ndarray, risk: float) -> float:
    if len(leaving_one_out) < 2:
        return math.inf
    return -float(special.stdtrit(len(leaving_one_out) - 1, risk)) * standard_error(leaving_one_out)
