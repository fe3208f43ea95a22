"""The models that a candidate is compared with, and which checks against each of them count.

The live model is the main rival. The best earlier version keeps small losses from adding up over
several pushes. A refitted live version, as it is served, has learned from more rows than its judged
model, and is what the candidate would really replace. `gate.baseline` adds an outside model.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.evaluation.gate import reasons
from pipeline.evaluation.gate.evidence import Evidence, Rival
from pipeline.evaluation.gate.rival_rules import PROBABILITY_METRICS, metric_of_predicted_classes
from pipeline.evaluation.gate.tally import Tally
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.verdict import Check
from trainer_module.metrics.base import Scorecard

BEST, SERVED_LIVE = "best", "served"
"""The keys of `Tally.rivals`."""


@dataclass(frozen=True)
class Rivals:
    """What the gate knows about the rivals, apart from their scores."""

    live_model: str = ""
    """The live model's fingerprint."""
    best_model: str = ""
    """The best earlier version's fingerprint."""
    best_version: int | None = None
    will_refit: bool = False
    """Whether the candidate will be refitted if it passes."""
    live_is_refitted: bool = False
    live_is_flattered: bool = False
    """Whether the live model learned from rows that are related to today's test rows."""
    live_knows_the_rows: bool = False
    """Whether it is compared on test rows that it learned from, for lack of others."""

    @property
    def live_advantage(self) -> str:
        """Why the live model's score is too good, or "" if it is fair."""
        if self.live_knows_the_rows:
            return reasons.LIVE_KNOWS_THE_ROWS
        return reasons.LIVE_IS_FLATTERED if self.live_is_flattered else ""

    def evidence(
        self, tally: Tally, gate: Gate, scorecard: Scorecard, has_live: bool
    ) -> Iterator[Evidence]:
        """Yields the evidence against each rival, starting with the live model or with none."""
        name = "the pre-refit live model" if self.live_is_refitted else "the live model"
        main = Evidence(tally, gate, scorecard, Rival.LIVE if has_live else Rival.NONE, name)
        yield main
        if tally.outside:
            metric = main.metric
            if not tally.outside.has_scores and metric in PROBABILITY_METRICS:
                metric = metric_of_predicted_classes(scorecard)
            by_metric = gate.model_copy(update={"metric": metric})
            yield Evidence(tally.outside, by_metric, scorecard, Rival.OUTSIDE, "the baseline")
        not_worse = gate.model_copy(update={"require": "not_worse"})
        for key, rival, name in (
            (BEST, Rival.BEST, f"version {self.best_version}"),
            (SERVED_LIVE, Rival.SERVED, "the served live model"),
        ):
            if (own := tally.rivals.get(key)) and own.is_compared:
                yield Evidence(own, not_worse, scorecard, rival, name)

    def counted(self, checks: list[Check], evidence: Evidence) -> list[Check]:
        """Returns those of the checks against one rival that go into the verdict."""
        if evidence.rival is Rival.BEST:
            # Only a clear loss counts, because the best of many versions was also the luckiest.
            losses = [check for check in checks if not check.passed and check.is_conclusive]
            cause = reasons.LOSSES_ADDED_UP
            return [Check(passed=False, reason=f"{check.reason}; {cause}") for check in losses]
        if evidence.rival is Rival.SERVED:
            if evidence.overall.compared_rows < evidence.gate.min_slice_rows:
                return []
            # Until its own refit, the candidate lacks the latest rows. The Refitter judges a loss.
            return [check for check in checks if check.passed or not self.will_refit]
        return checks

    def leader(self, evidence: list[Evidence]) -> str:
        """Returns the fingerprint of the earlier model that scored best, or "" if none won."""
        models = {Rival.LIVE: self.live_model, Rival.BEST: self.best_model}
        ahead = [own for own in evidence if own.rival in models and own.gain < 0]
        return models[min(ahead, key=lambda own: own.gain).rival] if ahead else ""
