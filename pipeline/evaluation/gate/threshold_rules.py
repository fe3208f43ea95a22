"""The gate's rule for the thresholds of a TFMA EvalConfig."""

import math
from collections.abc import Iterator

from headrace_common.errors import counted
from pipeline.evaluation.gate import reasons
from pipeline.evaluation.gate.comparison import compare
from pipeline.evaluation.gate.evidence import Evidence
from pipeline.evaluation.gate.slices import OVERALL, SliceKey
from pipeline.evaluation.gate.tally import CANDIDATE, LIVE, Tally
from pipeline.evaluation.gate.thresholds import Threshold
from pipeline.workspace.records.verdict import Check
from trainer_module.metrics.base import Scorecard

_MOST_SLICES_NAMED = 3
_ROUNDING = 1e-12


def meets_thresholds(evidence: Evidence) -> Iterator[Check]:
    """The candidate must meet each threshold of `task.eval_config`, in each slice that it covers.

    Unlike TFMA, the gate passes over small slices, and in a slice it rejects a change only if
    chance does not explain it. Otherwise one of many slices would fail on almost every run.
    """
    tally, scorecard = evidence.tally.of_thresholds, evidence.threshold_scorecard
    if not (tally and scorecard):
        return
    for threshold in evidence.thresholds.each:
        if threshold.of == "value" or tally.is_compared:
            yield from _checks(threshold, tally, scorecard, evidence)


def _checks(
    threshold: Threshold, tally: Tally, scorecard: Scorecard, evidence: Evidence
) -> Iterator[Check]:
    keys = [key for key in tally.slices() if any(spec.covers(key) for spec in threshold.slices)]
    model = CANDIDATE if threshold.of == "value" else LIVE
    large = [k for k in keys if tally.rows(model, k) >= _fewest_rows(threshold, k, evidence)]
    risk = evidence.risk / max(len(large), 1)
    by_key = {key: _check(threshold, key, tally, scorecard, risk) for key in large}
    judged = {key: check for key, check in by_key.items() if check}
    failed = [check for check in judged.values() if not check.passed]
    subject = f"the EvalConfig's {_described(threshold)} for {threshold.measure.name}"
    if not judged:
        cause = "no test row is in its slices"
        if keys:
            cause = "its slices have no score, or fewer rows than gate.min_slice_rows"
        yield Check(passed=False, reason=f"{subject} cannot be checked: {cause}")
    elif failed:
        yield from failed[:_MOST_SLICES_NAMED]
        if more := len(failed[_MOST_SLICES_NAMED:]):
            yield Check(passed=False, reason=f"{subject} fails in {counted(more, 'more slice')}")
    else:
        if overall := judged.pop(OVERALL, None):
            yield overall
        if count := len(keys) - (OVERALL in keys):
            reason = f"{subject} holds in {len(judged):,} of {counted(count, 'slice')}"
            reason += "; the rest are too small or have no score" * (len(judged) < count)
            is_sure = len(judged) == count and all(c.is_conclusive for c in judged.values())
            yield Check(passed=True, reason=reason, is_conclusive=is_sure)


def _fewest_rows(threshold: Threshold, key: SliceKey, evidence: Evidence) -> int:
    """A small slice is judged if the threshold is about its size, or names it by its value."""
    is_named = any(not spec.keys and spec.covers(key) for spec in threshold.slices)
    is_meant = threshold.measure.kind == "example_count" or (threshold.is_per_slice and is_named)
    return 1 if is_meant or not key else evidence.gate.min_slice_rows


def _check(
    threshold: Threshold, key: SliceKey, tally: Tally, scorecard: Scorecard, risk: float
) -> Check | None:
    """Returns None for a slice that has no score, as one with a single class has no AUC."""
    name, margin = threshold.measure.name, 0.0
    if threshold.of == "value":
        is_count = threshold.measure.kind == "example_count"
        value = (
            tally.rows(CANDIDATE, key)
            if is_count
            else tally.scores(CANDIDATE, key, scorecard)[name]
        )
        seen = f"{name} {value:.4g}"
    else:
        found = compare(tally, tally.served, LIVE, key, scorecard, name)
        value, margin = found.score - found.other, found.margin(risk) if key else 0
        if threshold.of == "relative change":
            scale = found.other or math.nan
            value, margin = value / scale, margin / abs(scale)
        seen = f"{name} went from {found.other:.4g} to {found.score:.4g}, and {value:+.3g}"
    if key and math.isnan(value):
        return None
    room = (value - threshold.bound) * (1 if threshold.is_lower else -1) + _ROUNDING
    passed = bool(room + (margin if math.isfinite(margin) else 0) >= 0)
    reason = f"{seen} {'meets' if passed else 'misses'} the EvalConfig's {_described(threshold)}"
    is_conclusive = bool(room >= 0) or not passed
    return Check(passed=passed, reason=reasons.in_slice(key, reason), is_conclusive=is_conclusive)


def _described(threshold: Threshold) -> str:
    bound = f"{'lower' if threshold.is_lower else 'upper'} bound of {threshold.bound:g}"
    return bound if threshold.of == "value" else f"{bound} on the {threshold.of}"
