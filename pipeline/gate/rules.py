"""From a tally to a verdict. Every comparison is written so that NaN fails it."""

import math
from collections.abc import Iterator, Mapping

from pipeline.config.gate import Gate
from pipeline.gate.class_rules import judge_classes
from pipeline.gate.comparison import compare
from pipeline.gate.relabelling import swapped_labels
from pipeline.gate.slices import OVERALL, SliceKey, slice_name
from pipeline.gate.tally import CANDIDATE, CONSTANT, LIVE, PAIRED, Tally
from pipeline.records.verdict import (
    Check,
    Difference,
    Finding,
    SliceScores,
    Verdict,
    finding_of,
    storable,
    what_was_shown,
)
from trainer_module.errors import counted, listing
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.names import DECISIONS, LOG_LOSS, RANKING

_MOST_ROWS_WORTH_NAMING = 10**9
# Both are multiples of `gate.tolerance`.
_WIDEST_SLICE_TOLERANCE = 5
_WORST_CASE_OVER_TIME = 3


def judge(tally: Tally, gate: Gate, scorecard: Scorecard, live_version: int | None) -> Verdict:
    verdict = _Judge(tally, gate, scorecard, live_version).verdict()
    if not tally.outside:
        return verdict
    # Classes alone rank nothing, so they are compared by what they decide.
    metric = gate.metric or scorecard.names[0]
    if not tally.outside.has_scores and metric in (*RANKING, *LOG_LOSS):
        metric = "f1" if RANKING[0] in scorecard.names else "accuracy"
    unbounded = gate.model_copy(update={"metric": metric, "slice_floors": {}, "slice_ceilings": {}})
    checks, slices = _Judge(tally.outside, unbounded, scorecard, None, "the baseline").comparison()
    summary = verdict.summary + (f", baseline {d.live:.4g}" if (d := slices[0].difference) else "")
    update = {"checks": [*verdict.checks, *checks], "outside": slices, "summary": summary}
    return verdict.model_copy(update=update | {"outside_metric": metric})


class _Judge:
    def __init__(
        self,
        tally: Tally,
        gate: Gate,
        scorecard: Scorecard,
        live_version: int | None,
        other: str = "the live model",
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
        checks = list(_bounds(overall, gate.floors, gate.ceilings)) or list(self._beats_constant())
        if tally.not_finite:
            problem = f"the model returns NaN or infinity for {counted(tally.not_finite, 'row')}"
            checks.append(Check(passed=False, reason=problem))
        if self._live_version is not None:
            checks.append(self._against_live(overall))
        classes = judge_classes(tally, gate, self._scorecard)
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
            summary += f", live {overall.difference.live:.4g}, {overall.difference}"
        has_constant = tally.rows(CONSTANT, OVERALL) > 0
        constant = tally.scores(CONSTANT, OVERALL, self._scorecard) if has_constant else {}
        return Verdict(
            metric=metric,
            lower_is_better=metric in self._scorecard.lower_is_better,
            live_version=self._live_version,
            checks=checks,
            slices=[overall, *slices],
            classes=classes.scores,
            summary=summary,
            notes=[*self._notes(slices), *classes.notes],
            constant=storable(constant),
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

    def _beats_constant(self) -> Iterator[Check]:
        if rows := self._tally.rows(CONSTANT, OVERALL):
            found = compare(
                self._tally, CANDIDATE, CONSTANT, OVERALL, self._scorecard, self._metric
            )
            passed = found.gain - found.margin(self._risk) > 0
            relation = "beats" if passed else "is not shown to beat"
            baseline = f"the constant predictor's {found.other:.4g} on {counted(rows, 'row')}"
            yield Check(
                passed=passed, reason=f"{self._metric} {found.score:.4g} {relation} {baseline}"
            )

    def _against_live(self, overall: SliceScores) -> Check:
        found = overall.difference
        if found is None:
            unscored = "it was trained on every test row that it knows"
            unscored = unscored if self._live_version else "its column is empty in the test split"
            cause = self._tally.live_failure or unscored
            return Check(passed=False, reason=f"{self._other} cannot be scored: {cause}")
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
            if not self._tally.has_time_blocks:
                reason += f"; {_settling(overall.compared_rows, found.margin, room)}"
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
            f"the live model's {found.other:.4g}, {difference}",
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


def _settling(rows: int, margin: float, room: float) -> str:
    """An interval narrows with the root of the rows."""
    needed = rows * (margin / room) ** 2 if room else math.inf
    if not needed < _MOST_ROWS_WORTH_NAMING:
        return f"{counted(rows, 'row')} cannot settle it"
    digits = 1 - int(math.log10(needed))
    rounded = math.ceil(needed * 10**digits) / 10**digits
    return f"about {rounded:,.0f} test rows would settle it, and there are {rows:,}"


def _shown(score: float | None) -> str:
    return "nan" if score is None else f"{score:.4g}"
