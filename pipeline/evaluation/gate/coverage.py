"""The gate's rule that an interval covers what it promises, and the statistics behind it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from pipeline.evaluation.gate.comparison import standard_error, widening_over_time
from pipeline.evaluation.gate.evidence import Evidence
from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tally import BUCKETS, CANDIDATE, LIVE, PAIRED
from pipeline.workspace.records.verdict import Check
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.sums import Sums

# An interval may be too narrow and too wide by these factors. With normal errors, an interval of
# 80% may then cover 77% to 90%, or 61% to 95% over time.
_FACTORS = (1.07, 1.3)
_FACTORS_OVER_TIME = (1.5, 1.5)
_SHARE_OF_THE_RISK = 0.1  # A sound model meets this check in every run, and should not fail it.


@dataclass(frozen=True)
class Share:
    """A share of rows, with its precision."""

    value: float
    error: float
    """The standard error of `arcsin(sqrt(value))`, which does not depend on the true share."""
    buckets: int

    @classmethod
    def of(
        cls, sums: Sums, scorecard: Scorecard, metric: str, calibration_rows: int, over_time: bool
    ) -> Self:
        """Measures a coverage from sums by bucket. Its error includes that of the calibration."""
        value, rows = scorecard.value(metric, sums.total()), scorecard.rows(sums.total())
        others = np.array([scorecard.value(metric, rest) for rest in sums.leaving_one_out()])
        if len(others) < 2 or not np.isfinite(others).all():
            return cls(value, math.inf, 2)
        # How many rows are worth one independent row.
        effect = max(rows * standard_error(others) ** 2 / max(value * (1 - value), 1 / rows), 1)
        if over_time:
            effect *= widening_over_time(others) ** 2 / 2
        elif len(others) < BUCKETS:  # A few groups can all be covered, or all missed, by chance.
            effect = max(effect, rows / len(others))
        error = math.sqrt(effect * (1 / rows + 1 / (calibration_rows or rows))) / 2
        return cls(value, error, len(others))

    def range(self, risk: float) -> tuple[float, float]:
        """Returns the least and the greatest true share. Each is wrong with the chance `risk`."""
        margin = float(special.stdtrit(self.buckets - 1, 1 - risk)) * self.error
        angles = math.asin(math.sqrt(min(self.value, 1))) + np.array([-margin, margin])
        least, most = np.sin(np.clip(angles, 0, math.pi / 2)) ** 2
        return float(least), float(most)


def coverage_if_scaled(promised: float, factor: float) -> float:
    """Returns what a right interval would cover at `factor` times its width, with normal errors."""
    return float(special.erf(special.erfinv(promised) * factor))


def covers_what_it_promises(evidence: Evidence) -> Iterator[Check]:
    """An interval must not clearly cover less than it promises, or far more.

    A floor or a ceiling on its coverage takes the place of this rule.
    """
    gate, promises = evidence.gate, evidence.scorecard.promises
    risk = evidence.risk * _SHARE_OF_THE_RISK / max(len(promises), 1)
    for metric, promised in promises.items():
        if metric not in gate.floors and metric not in gate.ceilings:
            yield _check(evidence, metric, promised, risk)


def _check(evidence: Evidence, metric: str, promised: float, risk: float) -> Check:
    tally, over_time = evidence.tally, evidence.tally.has_time_blocks
    # Labels that equal an end of the interval count against neither limit.
    covered, inside = (
        Share.of(tally.sums[CANDIDATE, OVERALL], evidence.scorecard, n, tally.eval_rows, over_time)
        for n in (metric, f"strict_{metric}")
    )
    if math.isnan(covered.value) or tally.not_finite:
        return Check(passed=False, reason=f"{metric} cannot be measured")
    narrow, wide = _FACTORS_OVER_TIME if over_time else _FACTORS
    least, most = coverage_if_scaled(promised, 1 / narrow), coverage_if_scaled(promised, wide)
    is_short, is_wide = covered.range(risk)[1] < least, inside.range(risk)[0] > most

    found, promise = f"{metric} {covered.value:.3g}", f"the promised {promised:g}"
    if not (is_short or is_wide):
        least, most = (coverage_if_scaled(promised, f) for f in (1 / _FACTORS[0], _FACTORS[1]))
        if covered.value >= least and inside.value <= most:
            return Check(passed=True, reason=f"{found} agrees with {promise}")
        cause = "chance and drift" if over_time else "chance"
        reason = f"{found} differs from {promise} by no more than {cause} can explain"
        reason += "; the refit is calibrated on these rows too" * evidence.will_refit
        return Check(passed=True, reason=reason, is_conclusive=False)
    reason = f"{found} is {'clearly below' if is_short else 'far above'} {promise}"
    if over_time and (excuse := _excuse_over_time(evidence, metric, is_short)):
        return Check(passed=True, reason=f"{reason}, but {excuse}", is_conclusive=False)
    reason += (
        "; the errors on the test rows are unlike those on the eval split, which calibrates the "
        f"quantiles; to accept that, set gate.floors.{metric}"
    )
    reason += ", or let train.refit learn from the latest rows" * (
        over_time and not evidence.will_refit
    )
    return Check(passed=False, reason=reason)


def _excuse_over_time(evidence: Evidence, metric: str, is_short: bool) -> str:
    """Says why a rejection would only keep an older model live, or returns "" if it would not."""
    tally, card = evidence.tally, evidence.scorecard
    scores, promised = tally.scores(CANDIDATE, OVERALL, card), card.promises[metric]
    under_top = scores[metric.replace("coverage", f"coverage_{card.intervals[metric][1]:g}", 1)]
    below, above = under_top - scores[metric], 1 - under_top
    if is_short and evidence.will_refit and min(below, above) <= 1 - promised:
        way = "fallen" if below > above else "risen"
        return f"the label has {way} since the train split, and the refit learns from these rows"
    if tally.is_compared:
        ours, theirs = (
            abs(tally.scores(m, OVERALL, card)[metric] - promised) for m in (PAIRED, LIVE)
        )
        if ours <= theirs + evidence.gate.tolerance:
            return f"{evidence.rival_name} is no closer on these rows"
    return ""
