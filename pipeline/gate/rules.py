"""From a tally to a verdict. Every comparison is written so that NaN fails it."""

from collections.abc import Iterator

from pipeline.config.gate import Gate
from pipeline.gate.comparison import compare
from pipeline.gate.slices import OVERALL
from pipeline.gate.tally import CANDIDATE, CONSTANT, LIVE, RIVAL, Tally
from pipeline.gate.verdict import Check, SliceScores, Verdict, storable
from trainer_module.metrics.base import Scorecard

_RISK = 0.05


def judge(tally: Tally, gate: Gate, scorecard: Scorecard, live_version: int | None) -> Verdict:
    metric = gate.metric or scorecard.names[0]
    scores = tally.scores(CANDIDATE, OVERALL, scorecard)
    checks = list(_bounds(scores, gate)) or [_beats_constant(tally, scorecard, metric)]
    summary = f"{metric} {scores[metric]:.4g}"
    if live_version is not None:
        check, comparison = _against_live(tally, gate, scorecard, metric)
        checks, summary = [*checks, check], summary + comparison
    slices = [
        SliceScores(
            key=key,
            rows=tally.rows(CANDIDATE, key),
            compared_rows=tally.rows(LIVE, key),
            candidate=storable(tally.scores(CANDIDATE, key, scorecard)),
            live=storable(tally.scores(LIVE, key, scorecard)) if tally.rows(LIVE, key) else None,
        )
        for key in tally.slices()
    ]
    return Verdict(
        metric=metric,
        live_version=live_version,
        checks=checks,
        slices=slices,
        summary=summary,
        constant=storable(tally.scores(CONSTANT, OVERALL, scorecard))
        if tally.rows(CONSTANT, OVERALL)
        else {},
    )


def _bounds(scores: dict[str, float], gate: Gate) -> Iterator[Check]:
    for name, floor in gate.floors.items():
        passed = scores[name] >= floor
        relation = "meets" if passed else "is below"
        yield Check(
            passed=passed, reason=f"{name} {scores[name]:.4g} {relation} the floor of {floor:g}"
        )
    for name, ceiling in gate.ceilings.items():
        passed = scores[name] <= ceiling
        relation = "meets" if passed else "is above"
        yield Check(
            passed=passed, reason=f"{name} {scores[name]:.4g} {relation} the ceiling of {ceiling:g}"
        )


def _beats_constant(tally: Tally, scorecard: Scorecard, metric: str) -> Check:
    found = compare(tally, CANDIDATE, CONSTANT, OVERALL, scorecard, metric)
    passed = found.gain - found.margin(_RISK) > 0
    relation = "beats" if passed else "is not shown to beat"
    return Check(
        passed=passed,
        reason=f"{metric} {found.score:.4g} {relation} the constant predictor's {found.other:.4g} "
        f"on {tally.rows(CANDIDATE, OVERALL):,} rows",
    )


def _against_live(tally: Tally, gate: Gate, scorecard: Scorecard, metric: str) -> tuple[Check, str]:
    if tally.live_failure or not tally.rows(LIVE, OVERALL):
        cause = tally.live_failure or "it was trained on every test row"
        return Check(passed=False, reason=f"the live model cannot be scored: {cause}"), ""
    found = compare(tally, RIVAL, LIVE, OVERALL, scorecard, metric)
    tolerance = gate.tolerance * (abs(found.other) if metric in scorecard.lower_is_better else 1)
    passed = found.gain >= -tolerance
    relation = "is not worse" if passed else "is worse"
    reason = f"{metric} {found.score:.4g} {relation} than the live model's {found.other:.4g}"
    reason += f" by more than {tolerance:.2g}"
    difference, margin = found.score - found.other, found.margin(_RISK)
    interval = f"({difference - margin:+.3g} to {difference + margin:+.3g})"
    return Check(
        passed=passed, reason=reason
    ), f", live {found.other:.4g}, difference {difference:+.3g} {interval}"
