"""Decides whether the metric in production has fallen clearly below the gate's score."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.evaluation.gate.comparison import standard_error
from trainer_module.metrics.base import Outputs, Scorecard

FEWEST_LABELS = 100
_BLOCKS = 64
_STANDARD_ERRORS = 2.7  # A check runs every day, so each must be surer than a single test.
_STANDARD_ERRORS_IF_CHOSEN = 6  # These rows were chosen because they look bad.
_TOLERANCES_OF_AN_ERROR = 10


@dataclass(frozen=True)
class Fall:
    score: float
    margin: float
    rows: int
    first_row: int
    """The index of the row at which the losses most likely rose."""


@dataclass(frozen=True)
class MetricWatch:
    scorecard: Scorecard
    metric: str
    expected: Mapping[str, float | None]
    test_rows: int
    tolerance: float
    window: int

    def fall(self, rows: pa.RecordBatch, outputs: Outputs) -> Fall | None:
        """Returns the fall of the metric, if there is one.

        The latest window is tested for a sudden fall, and then all rows for a small one. A collapse
        within those rows widens their standard error, and can hide itself. So the rows since the
        losses rose are tested too.
        """
        if len(rows) < FEWEST_LABELS:
            return None
        change = change_point(np.nan_to_num(self.scorecard.row_losses(rows, outputs)))
        bars = dict.fromkeys((max(len(rows) - self.window, 0), 0), _STANDARD_ERRORS)
        bars.setdefault(min(change, len(rows) - FEWEST_LABELS), _STANDARD_ERRORS_IF_CHOSEN)
        for start, errors in bars.items():
            some = {name: values[start:] for name, values in outputs.items()}
            if found := self._fall_in(rows[start:], some, errors):
                return Fall(*found, len(rows) - start, change)
        return None

    def _fall_in(
        self, rows: pa.RecordBatch, outputs: Outputs, errors: float
    ) -> tuple[float, float] | None:
        card, count, expected = self.scorecard, len(rows), self.expected.get(self.metric)
        # Rows that are close in time are correlated, so they are left out together.
        sums = card.terms(rows, outputs).grouped(np.arange(count) * _BLOCKS // count, _BLOCKS)
        scores = card.values(sums.total())
        if expected is None or math.isnan(score := scores[self.metric]):
            return None
        error = standard_error(
            np.array([card.value(self.metric, r) for r in sums.leaving_one_out()])
        )
        # The gate's score has a sampling error too, which depends on its number of rows.
        margin = errors * error * math.sqrt(1 + count / self.test_rows)
        tolerance = self.tolerance
        if self.metric in card.relative:
            tolerance *= _TOLERANCES_OF_AN_ERROR * abs(expected)
        # In a busy season, errors grow with the label while r2 holds. That is no fault.
        is_seasonal = scores.get("r2", -math.inf) >= (self.expected.get("r2") or 0) - self.tolerance
        has_fallen = (
            -card.gain(self.metric, score, expected) > max(tolerance, margin) and not is_seasonal
        )
        return (score, 2 * error) if has_fallen else None


def change_point(values: np.ndarray) -> int:
    """Returns the index at which the mean clearly rises, or 0 if it never does."""
    count, centred = len(values), values - values.mean()
    places = np.arange(1, count)
    evidence = -centred.cumsum()[:-1] / np.sqrt(places * (count - places) / count)
    is_clear = count > 1 and evidence.max() > 4 * centred.std() > 0
    return int(evidence.argmax()) + 1 if is_clear else 0
