"""Turns the paired scores of a trial into its verdict, with the reason in words."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from headrace_common.errors import counted
from pipeline.evaluation.monitoring.alerts import FEWEST_LABELS
from pipeline.evaluation.trials.sequential import FEWEST_BLOCKS, Paired
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.trial import TrialVerdict

_WAYS_TO_ERR = 3
"""A wrong promotion, a wrong withdrawal and a false alarm in any slice share the gate's risk."""


class Judged(NamedTuple):
    scores: Paired
    margin: float
    verdict: TrialVerdict

    @property
    def interval(self) -> tuple[float, float] | None:
        """The interval of the candidate's score minus the live model's."""
        difference = self.scores.candidate - self.scores.live
        is_known = math.isfinite(difference + self.margin)
        return (difference - self.margin, difference + self.margin) if is_known else None

    def __str__(self) -> str:
        own, ends = self.scores, self.interval
        interval = " ({:+.3g} to {:+.3g})".format(*ends) if ends else ""
        return (
            f"{own.metric} {own.candidate:.4g} against {own.live:.4g} on {counted(own.rows, 'row')}"
            f", difference {own.candidate - own.live:+.3g}{interval}"
        )


class Decision(NamedTuple):
    verdict: TrialVerdict
    reason: str
    overall: Judged
    slices: list[Judged]


def decide(overall: Paired, slices: Sequence[Paired], gate: Gate, waits_for_time: bool) -> Decision:
    """Judges a trial by its rows so far.

    Args:
        overall: The scores on all labelled rows.
        slices: The scores in each slice.
        gate: Gives the confidence, and the fewest rows of a slice that is judged.
        waits_for_time: Whether rows depend on each other in time, so that the first days cannot be
            taken at face value.
    """
    risk = (1 - gate.confidence) / _WAYS_TO_ERR
    count = max(sum(own.rows >= gate.min_slice_rows for own in slices), 1)
    whole = _judged(overall, risk, FEWEST_LABELS, waits_for_time)
    parts = [_judged(own, risk / count, gate.min_slice_rows, waits_for_time) for own in slices]

    def decided(verdict: TrialVerdict, reason: str) -> Decision:
        return Decision(verdict, reason, whole, parts)

    if overall.rows < FEWEST_LABELS:
        arrived = f"Labels have arrived for {overall.rows} of the trial's rows."
        return decided("undecided", f"{arrived} Judging it takes {FEWEST_LABELS}.")
    if whole.verdict == "worse":
        return decided("worse", f"The candidate is worse than the live model: {whole}.")
    if part := next((own for own in parts if own.verdict == "worse"), None):
        return decided("worse", f"The candidate is worse in {part.scores.name}: {part}.")
    if whole.verdict == "undecided":
        return decided("undecided", _why_undecided(whole, waits_for_time))
    # A slice takes longer to judge than the whole. One that the gate would reject gets that time.
    for part in (own for own in parts if math.isfinite(own.margin)):
        margin = part.scores.margin_at_one_look((1 - gate.confidence) / count, False)
        if part.scores.gain + margin < -part.scores.tolerance:
            doubt = f"it looks worse in {part.scores.name}, which more rows must settle: {part}"
            return decided("undecided", f"The candidate holds up overall, but {doubt}.")
    if whole.verdict == "better":
        return decided("better", f"The candidate is better than the live model: {whole}.")
    loss = f"the tolerance of {overall.tolerance:.3g}"
    return decided("not_worse", f"The candidate is not worse by more than {loss}: {whole}.")


def _judged(scores: Paired, risk: float, fewest_rows: int, waits_for_time: bool) -> Judged:
    margin = scores.margin(risk, waits_for_time) if scores.rows >= fewest_rows else math.inf
    if scores.gain - margin > 0:
        return Judged(scores, margin, "better")
    if scores.gain - margin >= -scores.tolerance:
        return Judged(scores, margin, "not_worse")
    is_worse = scores.gain + margin < -scores.tolerance
    return Judged(scores, margin, "worse" if is_worse else "undecided")


def _why_undecided(whole: Judged, waits_for_time: bool) -> str:
    own = whole.scores
    if math.isnan(own.gain):
        return f"The {own.rows:,} labelled rows give no {own.metric}, as when all have one class."
    if not whole.interval:
        return f"The rows are from too few groups, or a class is too rare, to judge: {whole}."
    reason = f"A loss of more than {own.tolerance:.3g} is neither shown nor ruled out: {whole}."
    if waits_for_time and (blocks := len(own.without_each_block)) < FEWEST_BLOCKS:
        return (
            f"{reason} The rows cover {counted(blocks, 'day')} or steps of time, and only a large "
            f"difference counts before they cover {FEWEST_BLOCKS}."
        )
    return reason
