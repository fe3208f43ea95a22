"""The list of the gate's rules, and `judge`, which applies them to make a verdict."""

from dataclasses import replace

from pipeline.evaluation.gate import (
    candidate_rules,
    label_rules,
    reasons,
    rival_rules,
    threshold_rules,
)
from pipeline.evaluation.gate.comparison import interval_of
from pipeline.evaluation.gate.constants import best_constant
from pipeline.evaluation.gate.coverage import covers_what_it_promises
from pipeline.evaluation.gate.evidence import Evidence, Rival, Rule
from pipeline.evaluation.gate.rivals import Rivals
from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tally import CANDIDATE, LIVE, Tally
from pipeline.evaluation.gate.thresholds import NO_THRESHOLDS, Thresholds
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.verdict import Check, Verdict, storable
from trainer_module.metrics.base import Scorecard

# A rival is a model that the candidate is compared with. The main comparison is with the live
# model or, on a first run, with none, so a rule that has both of these runs exactly once.
_ONCE = {Rival.NONE, Rival.LIVE}
_IN_DETAIL = {Rival.LIVE, Rival.ORIGINAL}

RULES: dict[Rule, set[Rival]] = {
    candidate_rules.meets_bounds: _ONCE,
    threshold_rules.meets_thresholds: _ONCE,
    candidate_rules.beats_constant: _ONCE,
    label_rules.no_label_loses_to_a_constant: _ONCE,
    candidate_rules.varies_its_answer: _ONCE,
    candidate_rules.returns_finite_numbers: {*_ONCE, Rival.ORIGINAL},
    covers_what_it_promises: _ONCE,
    rival_rules.keeps_label_meaning: {Rival.LIVE},
    rival_rules.holds_up_overall: {*_IN_DETAIL, Rival.OUTSIDE, Rival.BEST, Rival.SERVED},
    rival_rules.holds_up_in_predicted_classes: _IN_DETAIL,
    rival_rules.holds_up_in_ranking: {*_IN_DETAIL, Rival.OUTSIDE},
    rival_rules.holds_up_in_each_class: _IN_DETAIL,
    label_rules.holds_up_in_each_label: {*_IN_DETAIL, Rival.BEST},
    rival_rules.learns_new_classes: {Rival.LIVE},
    candidate_rules.meets_slice_bounds: _ONCE,
    rival_rules.holds_up_in_each_slice: {*_IN_DETAIL, Rival.OUTSIDE, Rival.BEST},
}
"""Each rule, with the rivals that it is applied to. The order is only that of the reasons."""


def judge(
    tally: Tally,
    gate: Gate,
    scorecard: Scorecard,
    live_version: int | None,
    rivals: Rivals | None = None,
    thresholds: Thresholds = NO_THRESHOLDS,
    threshold_scorecard: Scorecard | None = None,
) -> Verdict:
    """Applies the rules to the candidate, against each of its rivals.

    Args:
        tally: The metric sums of all models over the whole test split.
        gate: The `gate` block of the config.
        scorecard: The task's metrics.
        live_version: The live version's number, or None if there is none to compare with.
        rivals: What is known about the live and the earlier versions.
        thresholds: The thresholds of `task.eval_config`.
        threshold_scorecard: The metrics that those name.

    Returns:
        The verdict, which passes if all its checks do.
    """
    rivals = rivals or Rivals()
    main, *others = rivals.evidence(tally, gate, scorecard, live_version is not None)
    main = replace(main, thresholds=thresholds, threshold_scorecard=threshold_scorecard)
    main = replace(main, will_refit=rivals.will_refit)
    checks = checks_of(main) or [Check(passed=False, reason=reasons.NOTHING_TO_BEAT)]
    for other in others:
        checks += rivals.counted(checks_of(other), other)
    if rivals.live_advantage and main.gain < 0 and not all(check.passed for check in checks):
        # This explains a rejection, and never causes one.
        checks.append(Check(passed=False, reason=rivals.live_advantage, is_conclusive=False))

    by_rival = {other.rival: other for other in others}
    outside, served = by_rival.get(Rival.OUTSIDE), by_rival.get(Rival.SERVED)
    constant = best_constant(tally, scorecard, main.metric)
    interval, live_interval = (
        interval_of(tally, model, scorecard, main.metric, main.risk) if is_scored else None
        for model, is_scored in ((CANDIDATE, True), (LIVE, tally.is_compared))
    )
    return Verdict(
        metric=main.metric,
        lower_is_better=main.metric in scorecard.lower_is_better,
        live_version=live_version,
        checks=checks,
        slices=[main.overall, *main.slices],
        classes=main.classes,
        labels=main.labels,
        outside=[outside.overall, *outside.slices] if outside else [],
        outside_metric=outside.metric if outside else "",
        summary=reasons.summary(main, others, rivals.live_is_refitted),
        notes=[
            *reasons.notes(main),
            *[reasons.COMPARED_ON_KNOWN_ROWS] * rivals.live_knows_the_rows,
        ],
        constant=storable(tally.scores(constant, OVERALL, scorecard)) if constant else {},
        interval=interval,
        live_interval=live_interval,
        live_is_judged_model=rivals.live_is_refitted,
        served=served.overall if served else None,
        best_model=rivals.leader([main, *others]),
    )


def checks_of(evidence: Evidence) -> list[Check]:
    """Applies the rules that hold against the evidence's rival."""
    rules = [rule for rule, rivals in RULES.items() if evidence.rival in rivals]
    return [check for rule in rules for check in rule(evidence)]
