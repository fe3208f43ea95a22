"""Two more models that a candidate must hold up against, besides the live version's judged one.

The best earlier version keeps small losses from adding up over pushes. A refitted version, as it
is served, knows more than its judged model, and is what the candidate would really replace.
"""

from dataclasses import dataclass

from pipeline.evaluation.gate.rules import against
from pipeline.evaluation.gate.tally import Tally
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.verdict import Check, Verdict
from trainer_module.metrics.base import Scorecard

BEST, SERVED_LIVE = "best", "served"


@dataclass(frozen=True)
class Rivals:
    live_model: str = ""
    """Its fingerprint."""
    best_model: str = ""
    best_version: int | None = None
    will_refit: bool = False
    live_is_flattered: bool = False
    """Whether the live model learned from rows that are related to today's test rows."""

    def added_to(self, verdict: Verdict, tally: Tally, gate: Gate, scorecard: Scorecard) -> Verdict:
        gate = gate.model_copy(update={"require": "not_worse"})
        verdict = self._with_best(verdict, tally.rivals.get(BEST), gate, scorecard)
        verdict = self._with_served(verdict, tally.rivals.get(SERVED_LIVE), gate, scorecard)
        found = verdict.slices[0].difference
        is_behind = found and scorecard.gain(verdict.metric, found.candidate, found.live) < 0
        if verdict.passed or not (self.live_is_flattered and is_behind):
            return verdict
        reason = (
            "the split has changed, and the live model learned from rows that are related to the "
            "test rows, which flatters it; if the candidate is good enough, use `headrace promote`"
        )
        checks = [*verdict.checks, Check(passed=False, reason=reason, is_conclusive=False)]
        return verdict.model_copy(update={"checks": checks})

    def _with_best(
        self, verdict: Verdict, tally: Tally | None, gate: Gate, scorecard: Scorecard
    ) -> Verdict:
        """Only a loss that is shown counts, because the best of many was also the luckiest."""
        checks, differences = [], {self.live_model: verdict.slices[0].difference}
        if tally and tally.is_compared:
            (overall, *by_slice), scores = against(
                tally, gate, scorecard, f"version {self.best_version}"
            )
            differences[self.best_model] = scores[0].difference
            failed = [overall] * (scores[0].finding == "worse")
            failed += [check for check in by_slice if not check.passed]
            cause = "small losses have added up since then, which `headrace promote` accepts"
            checks = [Check(passed=False, reason=f"{check.reason}; {cause}") for check in failed]
        gains = {
            model: scorecard.gain(verdict.metric, own.candidate, own.live)
            for model, own in differences.items()
            if own
        }
        behind = {model: gain for model, gain in gains.items() if gain < 0}
        best = min(behind, key=behind.__getitem__, default="")
        return verdict.model_copy(update={"checks": [*verdict.checks, *checks], "best_model": best})

    def _with_served(
        self, verdict: Verdict, tally: Tally | None, gate: Gate, scorecard: Scorecard
    ) -> Verdict:
        """A candidate that is yet to be refitted lacks the latest rows, so the Refitter decides."""
        if not (tally and tally.is_compared):
            return verdict
        (check, *_), (scores, *_) = against(tally, gate, scorecard, "the served live model")
        if not scores.difference:
            return verdict
        found, rows = scores.difference, f"on the {scores.compared_rows:,} rows that it never saw"
        summary = f"{verdict.summary}; live as served {found.live:.4g}"
        summary += f" against {found.candidate:.4g} {rows}"
        is_enough = scores.compared_rows >= gate.min_slice_rows
        checks = [check] if is_enough and (check.passed or not self.will_refit) else []
        update = {"summary": summary, "served": scores, "checks": [*verdict.checks, *checks]}
        return verdict.model_copy(update=update)
