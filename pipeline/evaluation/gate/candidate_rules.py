"""The gate's rules about the candidate alone. They also apply when no version is live."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from headrace_common.errors import counted
from pipeline.evaluation.gate import reasons
from pipeline.evaluation.gate.comparison import compare
from pipeline.evaluation.gate.constants import best_constant
from pipeline.evaluation.gate.evidence import Evidence
from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tally import CANDIDATE
from pipeline.workspace.records.verdict import Check, SliceScores
from trainer_module.metrics.names import COST

_LEAST_SPREAD = 1e-3  # In standard deviations of the label.


def meets_bounds(evidence: Evidence) -> Iterator[Check]:
    """The scores on the whole test split must meet `gate.floors` and `gate.ceilings`."""
    return _bound_checks(evidence.overall, evidence.gate.floors, evidence.gate.ceilings)


def meets_slice_bounds(evidence: Evidence) -> Iterator[Check]:
    """Each slice that is large enough must meet `gate.slice_floors` and `gate.slice_ceilings`."""
    gate = evidence.gate
    large = [own for own in evidence.slices if own.rows >= gate.min_slice_rows]
    if not (large and (gate.slice_floors or gate.slice_ceilings)):
        return
    failed, fully_checked = [], 0
    for own in large:
        # A slice with one class has no AUC, which is no fault. NaN from the model fails overall.
        floors, ceilings = (
            {name: bound for name, bound in bounds.items() if own.candidate[name] is not None}
            for bounds in (gate.slice_floors, gate.slice_ceilings)
        )
        failed += [check for check in _bound_checks(own, floors, ceilings) if not check.passed]
        fully_checked += (floors, ceilings) == (gate.slice_floors, gate.slice_ceilings)
    yield from failed
    if not failed:
        reason = reasons.slice_bounds_hold(fully_checked, len(evidence.slices))
        yield Check(passed=True, reason=reason, is_conclusive=fully_checked == len(evidence.slices))


def beats_constant(evidence: Evidence) -> Iterator[Check]:
    """Where the config sets no bounds, the candidate must clearly beat the best constant.

    Bounds on other metrics say nothing about the cost, so it must still be below the constant's.
    That is also enough where a rejection would leave a clearly dearer model live.
    """
    tally, scorecard, metric = evidence.tally, evidence.scorecard, evidence.metric
    floors, ceilings = evidence.gate.floors, evidence.gate.ceilings
    is_waived = metric != COST or COST in ceilings or max(floors.values(), default=1) <= 0
    if (floors or ceilings) and is_waived:
        return
    if constant := best_constant(tally, scorecard, metric):
        found = compare(tally, CANDIDATE, constant, OVERALL, scorecard, metric)
        is_clear = found.gain > found.margin(evidence.risk)
        is_excused = floors or ceilings or (metric == COST and evidence.overall.finding == "better")
        passed = is_clear or bool(is_excused and found.gain > 0)
        reason = reasons.against_constant(evidence, found, tally.rows(constant, OVERALL), passed)
        yield Check(passed=passed, reason=reason, is_conclusive=is_clear or not found.gain > 0)


def varies_its_answer(evidence: Evidence) -> Iterator[Check]:
    """The candidate must not give every row the same answer, unless all floors are 0.

    Such a model can meet a bound, and a good ranking can hide that it always predicts one class.
    One of several labels may have a single answer if the data cannot predict it.
    """
    tally, floors, by_class = evidence.tally, evidence.gate.floors, evidence.by_class
    if floors and max(floors.values()) <= 0:
        return
    counts = evidence.scorecard.confusion(tally.sums[CANDIDATE, OVERALL].total())
    if counts is not None and by_class and np.count_nonzero(by_class.support) > 1:
        if len(predicted := np.flatnonzero(counts.sum(axis=0))) == 1:
            reason = reasons.one_class_only(evidence, by_class.classes[predicted[0]])
            yield Check(passed=False, reason=reason)
        return
    same = [name for name, (low, high) in tally.extremes.items() if high - low < _LEAST_SPREAD]
    if same and len(same) == len(tally.extremes):
        yield Check(passed=False, reason=reasons.one_answer_only(evidence))
        return
    for own in evidence.labels:
        if own.name in same and own.against_constant == "better":
            yield Check(passed=False, reason=reasons.one_answer_for(own))


def returns_finite_numbers(evidence: Evidence) -> Iterator[Check]:
    """The candidate must not return NaN or infinity for any row."""
    if rows := evidence.tally.not_finite:
        reason = f"the model returns NaN or infinity for {counted(rows, 'row')}"
        yield Check(passed=False, reason=reason)


def _bound_checks(
    scores: SliceScores, floors: Mapping[str, float], ceilings: Mapping[str, float]
) -> Iterator[Check]:
    for bounds, is_floor in ((floors, True), (ceilings, False)):
        for metric, bound in bounds.items():
            score = math.nan if (stored := scores.candidate[metric]) is None else stored
            passed = score >= bound if is_floor else score <= bound
            reason = reasons.against_bound(scores.key, metric, score, bound, is_floor, passed)
            yield Check(passed=passed, reason=reason)
