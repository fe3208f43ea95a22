"""The gate's rules that compare the candidate with a rival. Each works with any rival."""

from collections.abc import Iterator, Sequence

import numpy as np

from headrace_common.errors import counted
from pipeline.evaluation.gate import reasons
from pipeline.evaluation.gate.comparison import compare
from pipeline.evaluation.gate.evidence import Evidence, Rival, finding_of
from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tally import LIVE, PAIRED
from pipeline.workspace.records.verdict import Check, Finding
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.names import (
    COST,
    DECISIONS,
    LOG_LOSS,
    RANKING,
    TOP_1_ACCURACY,
    without_decision,
)

PROBABILITY_METRICS = (*RANKING, *LOG_LOSS, TOP_1_ACCURACY)
_WORST_CASE_OVER_TIME = 3  # A multiple of the tolerance.


def keeps_label_meaning(evidence: Evidence) -> Iterator[Check]:
    """The labels must mean what they meant when the live model learned them."""
    if evidence.label_swap:
        yield Check(passed=False, reason=evidence.label_swap)


def holds_up_overall(evidence: Evidence) -> Iterator[Check]:
    """The candidate must score at least as well as the rival, or be within the tolerance of it.

    With `gate.require: better`, it must be clearly better.
    """
    found, finding, gain = evidence.overall.difference, evidence.overall.finding, evidence.gain
    if evidence.label_swap:
        return
    if found is None:
        yield Check(passed=False, reason=reasons.rival_has_no_score(evidence))
        return
    if finding == "inconclusive" and gain < 0 and _only_decides_otherwise(evidence):
        reason = reasons.of_another_decision(evidence, found)
        yield Check(passed=True, reason=reason, is_conclusive=False)
        return
    # Blocks of time give a wide interval that more rows do not narrow, so it may reach further.
    is_close_over_time = (
        evidence.tally.has_time_blocks
        and gain >= -found.tolerance
        and gain - found.margin >= -_WORST_CASE_OVER_TIME * found.tolerance
    )
    is_close = finding == "no worse" or gain >= 0 or is_close_over_time
    passed = finding == "better" or (is_close and evidence.gate.require != "better")
    reason = reasons.against_rival(evidence, found, passed)
    yield Check(passed=passed, reason=reason, is_conclusive=_is_conclusive(finding))


def holds_up_in_predicted_classes(evidence: Evidence) -> Iterator[Check]:
    """The classes that the candidate predicts must not be clearly worse than the rival's.

    A metric of probabilities can hold while a threshold, or a new class, spoils those predictions.
    """
    tally, scorecard = evidence.tally, evidence.scorecard
    if not tally.is_compared or evidence.label_swap or not set(DECISIONS) <= set(scorecard.names):
        return
    if evidence.metric in PROBABILITY_METRICS or tally.new_classes:
        metric = metric_of_predicted_classes(scorecard)
        found = compare(tally, tally.served, LIVE, OVERALL, scorecard, metric)
        difference = found.as_difference(evidence.risk, evidence.gate.tolerance)
        finding = finding_of(found.gain, difference)
        reason = reasons.of_predicted_classes(evidence, metric, difference, finding)
        yield Check(passed=finding != "worse", reason=reason, is_conclusive=_is_conclusive(finding))


def holds_up_in_ranking(evidence: Evidence) -> Iterator[Check]:
    """Where the cost decides, the probabilities behind it must not be clearly worse.

    A rival whose threshold was set for other costs is dear, and a worse model could beat it.
    """
    tally, scorecard = evidence.tally, evidence.scorecard
    metric = without_decision(evidence.metric, scorecard.names)
    lacks_scores = evidence.rival is Rival.OUTSIDE and not tally.has_scores
    if metric == evidence.metric or not tally.is_compared or evidence.label_swap or lacks_scores:
        return
    found = compare(tally, PAIRED, LIVE, OVERALL, scorecard, metric)
    is_error = metric in scorecard.relative
    tolerance = evidence.class_tolerance * abs(found.other) if is_error else evidence.gate.tolerance
    difference = found.as_difference(evidence.risk, tolerance)
    finding = finding_of(found.gain, difference)
    reason = reasons.of_probabilities(evidence, metric, difference, finding)
    yield Check(passed=finding != "worse", reason=reason, is_conclusive=_is_conclusive(finding))


def holds_up_in_each_class(evidence: Evidence) -> Iterator[Check]:
    """No class or tag that both models know may be clearly worse by over `class_tolerance`."""
    if not evidence.tally.is_compared or evidence.label_swap or not evidence.guards_classes:
        return
    known = [own for own in evidence.classes if not own.is_new]
    findings = [own.finding for own in known]
    for own in known:
        if own.finding == "worse" and own.difference:
            loss = reasons.is_worse(evidence, own.metric, own.difference)
            yield Check(passed=False, reason=f'for the {evidence.tally.part} "{own.name}", {loss}')
    if "worse" not in findings and len(known) > 1:
        yield _none_is_worse(evidence, findings, f"{len(known):,} {reasons.parts_of(evidence)}")


def learns_new_classes(evidence: Evidence) -> Iterator[Check]:
    """The classes that the rival never learned must, taken together, beat random guessing."""
    new, found = evidence.tally.new_classes, evidence.by_class
    if not (new and found and evidence.classes and evidence.tally.is_compared):
        return
    if COST in evidence.scorecard.names:  # It may be cheapest never to predict such a class.
        return
    is_scored = np.isin(found.classes, new) & (found.support > 0)
    if found.support[is_scored].sum() < evidence.gate.min_slice_rows:
        yield Check(passed=True, reason=reasons.new_classes_are_rare(evidence), is_conclusive=False)
        return
    score = found.values[is_scored].mean()
    # The F1 of random guessing is the class's share of the labels.
    guess = found.support[is_scored].mean() / found.support.sum() if found.metric == "f1" else 0
    passed = bool(score > guess)
    reason = reasons.against_guessing(evidence, found.metric, score, guess, passed)
    yield Check(passed=passed, reason=reason)


def holds_up_in_each_slice(evidence: Evidence) -> Iterator[Check]:
    """No slice may be clearly worse than the rival by more than that slice's tolerance."""
    findings = [own.finding for own in evidence.slices]
    for own in evidence.slices:
        if own.finding == "worse" and own.difference:
            loss = reasons.is_worse(evidence, evidence.metric, own.difference)
            yield Check(passed=False, reason=reasons.in_slice(own.key, loss))
    if findings and "worse" not in findings and evidence.tally.is_compared:
        yield _none_is_worse(evidence, findings, counted(len(findings), "slice"))


def metric_of_predicted_classes(scorecard: Scorecard) -> str:
    """Returns `cost` if there are costs, `f1` for a label with two classes, and else `accuracy`."""
    if COST in scorecard.names:
        return COST
    return "f1" if RANKING[0] in scorecard.names else "accuracy"


def _only_decides_otherwise(evidence: Evidence) -> bool:
    """Returns whether the cost is all that tells the candidate from a rival with its probabilities.

    New costs move the threshold past a few test rows, whose luck must not keep the old one live.
    """
    if evidence.metric != COST or evidence.gate.require == "better":
        return False
    found = compare(evidence.tally, PAIRED, LIVE, OVERALL, evidence.scorecard, LOG_LOSS[0])
    return abs(found.gain) + found.standard_error < 1e-7 * found.other


def _is_conclusive(finding: Finding) -> bool:
    return finding in ("better", "no worse", "worse")


def _none_is_worse(evidence: Evidence, findings: Sequence[Finding], parts: str) -> Check:
    reason = reasons.none_is_worse(evidence, findings, parts)
    return Check(passed=True, reason=reason, is_conclusive=all(map(_is_conclusive, findings)))
