"""Watches each class: those that the live model knows against it, and new ones by themselves."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from headrace_common.errors import listing
from pipeline.evaluation.gate.comparison import compare_classes
from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tally import CANDIDATE, LIVE, Tally
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.verdict import Check, ClassScore, finding_of, what_was_shown
from trainer_module.metrics.base import ClassScores, Scorecard

# Classes trade rows with each other from seed to seed, so one class moves more than the whole.
_TOLERANCE_FACTOR = 5
_FEWEST_BUCKETS = 5


class ClassVerdict(NamedTuple):
    scores: list[ClassScore]
    checks: list[Check]
    notes: list[str]


def judge_classes(tally: Tally, gate: Gate, scorecard: Scorecard, other: str) -> ClassVerdict:
    found = scorecard.by_class(tally.sums[CANDIDATE, OVERALL].total())
    if found is None or not found.support.any():
        return ClassVerdict([], [], [])
    scores = list(_scores(found, tally, gate, scorecard))
    checks = []
    if tally.is_compared:
        checks += _against_live([own for own in scores if not own.is_new], other)
        checks += _new_classes(found, tally.new_classes, gate.min_slice_rows)
    missed = [f'"{own.name}"' for own in scores if own.candidate == 0]
    notes = [f"No test row gets the right prediction for {listing(missed)}."] if missed else []
    return ClassVerdict(scores, checks, notes)


def _scores(
    found: ClassScores, tally: Tally, gate: Gate, scorecard: Scorecard
) -> Iterator[ClassScore]:
    compared = compare_classes(tally, tally.served, LIVE, scorecard) if tally.is_compared else {}
    judged = {name for name, own in compared.items() if own.buckets >= _FEWEST_BUCKETS}
    risk = (1 - gate.confidence) / max(len(judged), 1)
    tolerance = gate.class_tolerance
    tolerance = _TOLERANCE_FACTOR * gate.tolerance if tolerance is None else tolerance
    for name, value, support in zip(found.classes, found.values, found.support, strict=True):
        is_new = name in tally.new_classes
        difference = compared[name].as_difference(risk, tolerance) if name in compared else None
        score = ClassScore(
            name=name,
            metric=found.metric,
            candidate=value if support and math.isfinite(value) else None,
            is_new=is_new,
            difference=difference,
            finding="too small" if tally.is_compared and not is_new else "",
        )
        if difference and name in judged:
            score = score.model_copy(update={"finding": finding_of(difference.value, difference)})
        yield score


def _against_live(scores: list[ClassScore], other: str) -> list[Check]:
    failed = [
        f'for the class "{own.name}", {own.metric} {found.candidate:.4g} is worse than '
        f"{other}'s {found.live:.4g} by more than {found.tolerance:.2g}, {found}"
        for own in scores
        if own.finding == "worse" and (found := own.difference)
    ]
    if failed or len(scores) < 2:
        return [Check(passed=False, reason=reason) for reason in failed]
    return [what_was_shown([own.finding for own in scores], f"{len(scores):,} classes", other)]


def _new_classes(found: ClassScores, new: list[str], fewest_rows: int) -> Iterator[Check]:
    """Together they must beat the score of a guess, which is a class's share of the truth."""
    if not new:
        return
    names = listing((f'"{name}"' for name in new), most=3)
    subject = f"the new {'class' if len(new) == 1 else 'classes'} {names}"
    is_scored = np.isin(found.classes, new) & (found.support > 0)
    if found.support[is_scored].sum() < fewest_rows:
        yield Check(passed=True, reason=f"too few test rows have {subject}", is_conclusive=False)
        return
    score = found.values[is_scored].mean()
    guess = found.support[is_scored].mean() / found.support.sum() if found.metric == "f1" else 0
    relation = "beats" if score > guess else "does not beat"
    reason = f"for {subject}, {found.metric} {score:.4g} {relation} a guess's {guess:.2g}"
    yield Check(passed=bool(score > guess), reason=reason)
