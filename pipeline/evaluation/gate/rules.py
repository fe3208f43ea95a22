"""From a tally to a verdict. Every comparison is written so that NaN fails it."""

import math
from collections.abc import Iterator, Mapping

from headrace_common.errors import counted, listing
from pipeline.evaluation.gate.class_rules import judge_classes
from pipeline.evaluation.gate.comparison import compare, interval_of, rows_to_settle
from pipeline.evaluation.gate.constants import beats_constant, best_constant, is_no_constant
from pipeline.evaluation.gate.relabelling import swapped_labels
from pipeline.evaluation.gate.slices import OVERALL, SliceKey, slice_name
from pipeline.evaluation.gate.tally import CANDIDATE, LIVE, PAIRED, Tally
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.verdict import (
    Check,
    Difference,
    Finding,
    SliceScores,
    Verdict,
    finding_of,
    storable,
    what_was_shown,
)
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.names import DECISIONS, LOG_LOSS, RANKING

# Both are multiples of `gate.tolerance`.
_WIDEST_SLICE_TOLERANCE = 5
_WORST_CASE_OVER_TIME = 3


JUDGED = "the live version's judged model"


def judge(
    tally: Tally,
    gate: Gate,
    scorecard: Scorecard,
    live_version: int | None,
    live_is_refitted: bool = False,
) -> Verdict:
    """Of a refitted live version, the tally has the judged model's scores."""
    other = JUDGED if live_is_refitted else "the live model"
    verdict = _Judge(tally, gate, scorecard, live_version, other).verdict()
    if not tally.outside:
        return verdict
    # Classes alone rank nothing, so they are compared by what they decide.
    metric = gate.metric or scorecard.names[0]
    if not tally.outside.has_scores and metric in (*RANKING, *LOG_LOSS):
        metric = "f1" if RANKING[0] in scorecard.names else "accuracy"
    gate = gate.model_copy(update={"metric": metric})
    checks, slices = against(tally.outside, gate, scorecard, "the baseline")
    summary = verdict.summary + (f", baseline {d.live:.4g}" if (d := slices[0].difference) else "")
    update = {"checks": [*verdict.checks, *checks], "outside": slices, "summary": summary}
    return verdict.model_copy(update=update | {"outside_metric": metric})


def against(
    tally: Tally, gate: Gate, scorecard: Scorecard, other: str
) -> tuple[list[Check], list[SliceScores]]:
    """Holds the candidate against another model than the live one: overall, and then by slice."""
    unbounded = gate.model_copy(update={"slice_floors": {}, "slice_ceilings": {}})
    return _Judge(tally, unbounded, scorecard, None, other).comparison()


class _Judge:
    def __init__(
        self,
        tally: Tally,
        gate: Gate,
        scorecard: Scorecard,
        live_version: int | None,
        other: str,
    ) -> None:
        self._other = other
        self._tally, self._gate, self._scorecard = tally, gate, scorecard
        self._live_version = live_version
        self._metric = gate.metric or scorecard.names[0]
        self._risk = 1 - gate.confidence
        self._is_compared = tally.is_compared

    def verdict(self) -> Verdict:
        tally, gate, metric = self._tally, self._gate, self._metric
        overall, *slices = self._all_scores()
        checks = list(_bounds(overall, gate.floors, gate.ceilings))
        checks = checks or list(beats_constant(tally, self._scorecard, metric, self._risk))
        checks += is_no_constant(tally, gate, self._scorecard)
        if tally.not_finite:
            problem = f"the model returns NaN or infinity for {counted(tally.not_finite, 'row')}"
            checks.append(Check(passed=False, reason=problem))
        if self._live_version is not None:
            checks.append(self._against_live(overall))
        classes = judge_classes(tally, gate, self._scorecard, self._other)
        if self._is_compared and (swap := swapped_labels(tally, self._scorecard, self._risk)):
            checks[-1] = Check(passed=False, reason=swap)  # The gain would be no gain.
        else:
            checks += [*self._served_predictions(), *classes.checks]
        checks += self._slice_checks(slices)
        if not checks:
            advice = "set gate.floors or gate.ceilings"
            checks = [Check(passed=False, reason=f"this task has no baseline to beat; {advice}")]

        summary = f"{metric} {_shown(overall.candidate[metric])}"
        if overall.difference:
            shared = f"; {overall.difference.candidate:.4g} on the classes that both know"
            summary += shared * bool(tally.new_classes)
            live = "live before its refit" if self._other == JUDGED else "live"
            summary += f", {live} {overall.difference.live:.4g}, {overall.difference}"
        constant = best_constant(tally, self._scorecard, metric)
        interval, live_interval = (
            interval_of(tally, model, self._scorecard, metric, self._risk) if is_scored else None
            for model, is_scored in ((CANDIDATE, True), (LIVE, self._is_compared))
        )
        return Verdict(
            metric=metric,
            lower_is_better=metric in self._scorecard.lower_is_better,
            live_version=self._live_version,
            checks=checks,
            slices=[overall, *slices],
            classes=classes.scores,
            summary=summary,
            notes=[*self._notes(slices), *classes.notes],
            constant=storable(tally.scores(constant, OVERALL, self._scorecard)) if constant else {},
            interval=interval,
            live_interval=live_interval,
            live_is_judged_model=self._other == JUDGED,
        )

    def comparison(self) -> tuple[list[Check], list[SliceScores]]:
        overall, *slices = scores = self._all_scores()
        return [self._against_live(overall), *self._slice_checks(slices)], scores

    def _all_scores(self) -> list[SliceScores]:
        keys = self._tally.slices()[1:]
        compared = sum(self._tally.rows(LIVE, key) >= self._gate.min_slice_rows for key in keys)
        # Bonferroni: the slices share one risk of a false alarm.
        slices = [self._scores(key, self._risk / max(compared, 1)) for key in keys]
        return [self._scores(OVERALL, self._risk), *slices]

    def _scores(self, key: SliceKey, risk: float) -> SliceScores:
        tally, scorecard = self._tally, self._scorecard
        rows, compared = tally.rows(CANDIDATE, key), tally.rows(LIVE, key) * self._is_compared
        candidate, difference = storable(tally.scores(CANDIDATE, key, scorecard)), None
        finding: Finding = "undefined" if candidate[self._metric] is None else ""
        if compared:
            found = compare(tally, PAIRED, LIVE, key, scorecard, self._metric)
            difference = found.as_difference(risk, self._tolerance(key, found.other))
            finding = finding_of(found.gain, difference)
        is_small = (compared if self._is_compared else rows) < self._gate.min_slice_rows
        lacks_interval = finding == "inconclusive" and difference and math.isinf(difference.margin)
        return SliceScores(
            key=key,
            rows=rows,
            compared_rows=compared,
            candidate=candidate,
            live=storable(tally.scores(LIVE, key, scorecard)) if compared else None,
            difference=difference,
            finding="too small" if key and (is_small or lacks_interval) else finding,
        )

    def _tolerance(self, key: SliceKey, live_score: float) -> float:
        """An error may rise by more in a slice that adds little to the overall error."""
        tally = self._tally
        if self._metric not in self._scorecard.relative:
            return self._gate.tolerance
        scale = abs(live_score)
        if key and self._metric in self._scorecard.lower_is_better:
            overall = self._scorecard.value(self._metric, tally.sums[LIVE, OVERALL].total())
            share = tally.rows(LIVE, key) / tally.rows(LIVE, OVERALL)
            scale = max(scale, abs(overall)) * min(share**-0.5, _WIDEST_SLICE_TOLERANCE)
        return self._gate.tolerance * scale

    def _against_live(self, overall: SliceScores) -> Check:
        found = overall.difference
        if found is None:
            unscored = "it was trained on every test row that it knows"
            unscored = unscored if self._live_version else "its column is empty in the test split"
            cause = self._tally.live_failure or unscored
            remedy = "" if "headrace promote" in cause else "; `headrace promote` overrides this"
            return Check(passed=False, reason=f"{self._other} cannot be scored: {cause}{remedy}")
        gain = self._scorecard.gain(self._metric, found.candidate, found.live)
        needs_gain, finding = self._gate.require == "better", overall.finding
        is_close = finding == "no worse" or gain >= 0 or self._is_close_over_time(gain, found)
        passed = finding == "better" or (is_close and not needs_gain)
        ours, theirs = f"{self._metric} {found.candidate:.4g}", f"{self._other}'s {found.live:.4g}"
        if self._tally.new_classes:
            ours = f"on the classes that both know, {ours}"
        if finding == "undefined":
            reason = f"{ours} cannot be compared with {theirs}"
        elif finding == "better":
            reason = f"{ours} is better than {theirs}, {found}"
        elif passed:
            relation = "at least as good as" if gain >= 0 else f"within {found.tolerance:.2g} of"
            reason = f"{ours} is {relation} {theirs}, {found}"
            if finding == "inconclusive":
                reason += f"; the rows do not rule out a loss of {found.tolerance:.2g}"
        elif finding == "worse":
            reason = f"{ours} is worse than {theirs} by more than {found.tolerance:.2g}, {found}"
        elif needs_gain and gain <= 0:
            reason = f"{ours} is not better than {theirs}, {found}"
        else:
            goal = "better than" if needs_gain else f"within {found.tolerance:.2g} of"
            room = gain if needs_gain else gain + found.tolerance
            reason = f"inconclusive: {ours} is not shown to be {goal} {theirs}, {found}"
            if self._tally.has_time_blocks:
                reason += "; a longer data.split.test may settle it"
            else:
                reason += f"; {rows_to_settle(overall.compared_rows, found.margin, room)}"
        return Check(passed=passed, reason=reason, is_conclusive=finding != "inconclusive")

    def _is_close_over_time(self, gain: float, found: Difference) -> bool:
        """Blocks of time give a wide interval that more rows do not narrow, so it may reach on."""
        is_bounded = gain - found.margin >= -_WORST_CASE_OVER_TIME * found.tolerance
        return self._tally.has_time_blocks and gain >= -found.tolerance and is_bounded

    def _served_predictions(self) -> Iterator[Check]:
        """A ranking can hold while its threshold, or a new class, spoils the predicted classes."""
        tally, names = self._tally, self._scorecard.names
        is_judged = self._metric not in (*RANKING, *LOG_LOSS) and not tally.new_classes
        if is_judged or not self._is_compared or not set(DECISIONS) <= set(names):
            return
        metric = "f1" if RANKING[0] in names else "accuracy"
        found = compare(tally, tally.served, LIVE, OVERALL, self._scorecard, metric)
        difference = found.as_difference(self._risk, self._gate.tolerance)
        finding = finding_of(found.gain, difference)
        relation = {
            "better": "is better than",
            "no worse": "is no worse than",
            "worse": "is worse than",
        }.get(finding, "is not shown to differ from")
        yield Check(
            passed=finding != "worse",
            reason=f"the served prediction's {metric} {found.score:.4g} {relation} "
            f"{self._other}'s {found.other:.4g}, {difference}",
            is_conclusive=finding in ("better", "no worse", "worse"),
        )

    def _slice_checks(self, slices: list[SliceScores]) -> list[Check]:
        gate, failed = self._gate, []
        for own in slices:
            where = f"in {slice_name(own.key)}"
            if own.finding == "worse" and (found := own.difference):
                scores = f"{found.candidate:.4g} is worse than {self._other}'s {found.live:.4g}"
                failed.append(f"{where}, {self._metric} {scores}, {found}")
            if own.rows >= gate.min_slice_rows:
                # A slice with one class has no AUC. NaN from the model fails overall.
                floors, ceilings = (
                    {name: b for name, b in bounds.items() if own.candidate[name] is not None}
                    for bounds in (gate.slice_floors, gate.slice_ceilings)
                )
                failed += [
                    f"{where}, {c.reason}" for c in _bounds(own, floors, ceilings) if not c.passed
                ]
        if failed:
            return [Check(passed=False, reason=reason) for reason in failed]
        passed = []
        bounded = sum(own.rows >= gate.min_slice_rows for own in slices)
        if bounded and (gate.slice_floors or gate.slice_ceilings):
            reason = f"the bounds hold in {bounded:,} of {counted(len(slices), 'slice')}"
            passed.append(Check(passed=True, reason=reason, is_conclusive=bounded == len(slices)))
        if self._is_compared and slices:
            passed.append(
                what_was_shown(
                    [s.finding for s in slices], counted(len(slices), "slice"), self._other
                )
            )
        return passed

    def _notes(self, slices: list[SliceScores]) -> Iterator[str]:
        if self._is_compared and (seen := self._tally.seen_rows):
            yield f"The comparison omits {counted(seen, 'row')} that the live model trained on."
        for finding, heading in (
            ("too small", "Too small to judge"),
            ("undefined", f"Not judged, because their rows give no {self._metric}"),
        ):
            if names := [slice_name(own.key) for own in slices if own.finding == finding]:
                yield f"{heading}: {listing(names)}."


def _bounds(
    scores: SliceScores, floors: Mapping[str, float], ceilings: Mapping[str, float]
) -> Iterator[Check]:
    for bounds, sign, kind, miss in (
        (floors, 1, "floor", "below"),
        (ceilings, -1, "ceiling", "above"),
    ):
        for name, bound in bounds.items():
            score = scores.candidate[name]
            passed = score is not None and sign * score >= sign * bound
            relation = "meets" if passed else "does not meet" if score is None else f"is {miss}"
            reason = f"{name} {_shown(score)} {relation} the {kind} of {bound:g}"
            yield Check(passed=passed, reason=reason)


def _shown(score: float | None) -> str:
    return "nan" if score is None else f"{score:.4g}"
