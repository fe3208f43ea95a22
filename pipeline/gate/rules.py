"""From a tally to a verdict. Every comparison is written so that NaN fails it."""

import math
from collections.abc import Iterator, Mapping

from pipeline.config.gate import Gate
from pipeline.gate.comparison import compare
from pipeline.gate.slices import OVERALL, SliceKey, slice_name
from pipeline.gate.tally import CANDIDATE, CONSTANT, LIVE, RIVAL, Tally
from pipeline.gate.verdict import Check, Difference, Finding, SliceScores, Verdict, storable
from trainer_module.errors import counted, listing
from trainer_module.metrics.base import Scorecard

_MOST_ROWS_WORTH_NAMING = 10**9


def judge(tally: Tally, gate: Gate, scorecard: Scorecard, live_version: int | None) -> Verdict:
    return _Judge(tally, gate, scorecard, live_version).verdict()


class _Judge:
    def __init__(
        self, tally: Tally, gate: Gate, scorecard: Scorecard, live_version: int | None
    ) -> None:
        self._tally, self._gate, self._scorecard = tally, gate, scorecard
        self._live_version = live_version
        self._metric = gate.metric or scorecard.names[0]
        self._risk = 1 - gate.confidence
        self._is_compared = not tally.live_failure and tally.rows(LIVE, OVERALL) > 0

    def verdict(self) -> Verdict:
        tally, gate, metric = self._tally, self._gate, self._metric
        keys = tally.slices()[1:]
        compared = sum(tally.rows(LIVE, key) >= gate.min_slice_rows for key in keys)
        overall = self._scores(OVERALL, self._risk)
        # Bonferroni: the slices share one risk of a false alarm.
        slices = [self._scores(key, self._risk / max(compared, 1)) for key in keys]

        checks = list(_bounds(overall, gate.floors, gate.ceilings)) or list(self._beats_constant())
        if tally.not_finite:
            problem = f"the model returns NaN or infinity for {counted(tally.not_finite, 'row')}"
            checks.append(Check(passed=False, reason=problem))
        if self._live_version is not None:
            checks.append(self._against_live(overall))
        checks += self._slice_checks(slices)
        if not checks:
            advice = "set gate.floors or gate.ceilings"
            checks = [Check(passed=False, reason=f"this task has no baseline to beat; {advice}")]

        summary = f"{metric} {_shown(overall.candidate[metric])}"
        if overall.difference:
            summary += f", live {overall.difference.live:.4g}, {overall.difference}"
        has_constant = tally.rows(CONSTANT, OVERALL) > 0
        constant = tally.scores(CONSTANT, OVERALL, self._scorecard) if has_constant else {}
        return Verdict(
            metric=metric,
            lower_is_better=metric in self._scorecard.lower_is_better,
            live_version=self._live_version,
            checks=checks,
            slices=[overall, *slices],
            summary=summary,
            notes=list(self._notes(overall, slices)),
            constant=storable(constant),
        )

    def _scores(self, key: SliceKey, risk: float) -> SliceScores:
        tally, scorecard = self._tally, self._scorecard
        rows, compared = tally.rows(CANDIDATE, key), tally.rows(LIVE, key) * self._is_compared
        candidate, difference = storable(tally.scores(CANDIDATE, key, scorecard)), None
        finding: Finding = "undefined" if candidate[self._metric] is None else ""
        if compared:
            found = compare(tally, RIVAL, LIVE, key, scorecard, self._metric)
            scale = abs(found.other) if self._metric in scorecard.relative else 1
            difference = Difference(
                candidate=found.score,
                live=found.other,
                margin=found.margin(risk),
                tolerance=self._gate.tolerance * scale,
            )
            finding = _finding(found.gain, difference)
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

    def _beats_constant(self) -> Iterator[Check]:
        if rows := self._tally.rows(CONSTANT, OVERALL):
            found = compare(
                self._tally, CANDIDATE, CONSTANT, OVERALL, self._scorecard, self._metric
            )
            passed = found.gain - found.margin(self._risk) > 0
            relation = "beats" if passed else "is not shown to beat"
            rival = f"the constant predictor's {found.other:.4g} on {counted(rows, 'row')}"
            yield Check(
                passed=passed, reason=f"{self._metric} {found.score:.4g} {relation} {rival}"
            )

    def _against_live(self, overall: SliceScores) -> Check:
        found = overall.difference
        if found is None:
            cause = self._tally.live_failure or "it was trained on every test row"
            return Check(passed=False, reason=f"the live model cannot be scored: {cause}")
        gain = self._scorecard.gain(self._metric, found.candidate, found.live)
        needs_gain, finding = self._gate.require == "better", overall.finding
        passed = finding == "better" or (not needs_gain and (finding == "no worse" or gain >= 0))
        ours, theirs = f"{self._metric} {found.candidate:.4g}", f"the live model's {found.live:.4g}"
        if finding == "undefined":
            reason = f"{ours} cannot be compared with {theirs}"
        elif finding == "better":
            reason = f"{ours} is better than {theirs}, {found}"
        elif passed:
            relation = "at least as good as" if gain >= 0 else f"within {found.tolerance:.2g} of"
            reason = f"{ours} is {relation} {theirs}, {found}"
        elif finding == "worse":
            reason = f"{ours} is worse than {theirs} by more than {found.tolerance:.2g}, {found}"
        elif needs_gain and gain <= 0:
            reason = f"{ours} is not better than {theirs}, {found}"
        else:
            goal = "better than" if needs_gain else f"within {found.tolerance:.2g} of"
            room = gain if needs_gain else gain + found.tolerance
            settling = _settling(overall.compared_rows, found.margin, room)
            reason = f"inconclusive: {ours} is not shown to be {goal} {theirs}, {found}; {settling}"
        return Check(passed=passed, reason=reason)

    def _slice_checks(self, slices: list[SliceScores]) -> list[Check]:
        gate, failed = self._gate, []
        for own in slices:
            where = f"in {slice_name(own.key)}"
            if own.finding == "worse" and (found := own.difference):
                scores = f"{found.candidate:.4g} is worse than the live model's {found.live:.4g}"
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
        judged = sum(own.finding not in ("too small", "undefined") for own in slices)
        has_rule = self._is_compared or gate.slice_floors or gate.slice_ceilings
        if has_rule and judged and not failed:
            return [Check(passed=True, reason=f"no fault is shown in {counted(judged, 'slice')}")]
        return [Check(passed=False, reason=reason) for reason in failed]

    def _notes(self, overall: SliceScores, slices: list[SliceScores]) -> Iterator[str]:
        if self._is_compared and (seen := overall.rows - overall.compared_rows):
            yield f"The comparison omits {counted(seen, 'row')} that the live model trained on."
        for finding, heading in (
            ("too small", "Too small to judge"),
            ("undefined", f"Not judged, because their rows give no {self._metric}"),
        ):
            if names := [slice_name(own.key) for own in slices if own.finding == finding]:
                yield f"{heading}: {listing(names)}."


def _finding(gain: float, found: Difference) -> Finding:
    if math.isnan(gain):
        return "undefined"
    if gain - found.margin > 0:
        return "better"
    if gain - found.margin >= -found.tolerance:
        return "no worse"
    return "worse" if gain + found.margin < -found.tolerance else "inconclusive"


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
