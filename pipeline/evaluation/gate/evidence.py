"""The evidence that the gate's rules read: the candidate's scores beside those of one rival."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from pipeline.evaluation.gate.comparison import compare, compare_classes
from pipeline.evaluation.gate.constants import best_constant
from pipeline.evaluation.gate.relabelling import swapped_labels
from pipeline.evaluation.gate.slices import OVERALL, SliceKey
from pipeline.evaluation.gate.tally import CANDIDATE, LIVE, PAIRED, Tally
from pipeline.evaluation.gate.thresholds import NO_THRESHOLDS, Thresholds
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.verdict import (
    Check,
    ClassScore,
    Difference,
    Finding,
    LabelScore,
    SliceScores,
    storable,
)
from trainer_module.metrics.base import ClassScores, Scorecard
from trainer_module.metrics.names import COST

# Both are multiples of `gate.tolerance`. Classes trade rows with each other from seed to seed, so
# one class's score moves more than the overall score does.
_WIDEST_SLICE_TOLERANCE = 5
_CLASS_TOLERANCE = 5
_FEWEST_BUCKETS_OF_A_CLASS = 5


class Rival(Enum):
    """What the candidate is compared with."""

    NONE = auto()
    """Nothing, because no version is live."""
    LIVE = auto()
    """The live model or, if the live version was refitted, its judged model."""
    OUTSIDE = auto()
    """The predictions in the column that `gate.baseline` names."""
    BEST = auto()
    """The best earlier version."""
    SERVED = auto()
    """The refitted live version, as it is served."""
    ORIGINAL = auto()
    """The version that the candidate is an export of."""


@dataclass(frozen=True)
class Evidence:
    """The candidate's scores on the test split, paired with those of one rival.

    Each property is computed when a rule first reads it, and is then shared by all rules.
    """

    tally: Tally
    """The metric sums. It has the rival's under the name `LIVE`, whichever rival that is."""
    gate: Gate
    scorecard: Scorecard
    rival: Rival
    rival_name: str
    """What a reason calls the rival, such as "the live model" or "version 3"."""
    thresholds: Thresholds = NO_THRESHOLDS
    threshold_scorecard: Scorecard | None = None
    """The metrics of `tally.of_thresholds`."""
    will_refit: bool = False
    """Whether the candidate will be refitted if it passes."""

    @property
    def metric(self) -> str:
        return self.gate.metric or self.scorecard.names[0]

    @property
    def risk(self) -> float:
        """The chance that a one-sided claim may be wrong."""
        return 1 - self.gate.confidence

    @property
    def gain(self) -> float:
        """By how much the candidate beats the rival overall, or NaN if they are not compared."""
        found = self.overall.difference
        return self.scorecard.gain(self.metric, found.candidate, found.live) if found else math.nan

    @cached_property
    def overall(self) -> SliceScores:
        return self._scores_in(OVERALL, self.risk)

    @cached_property
    def slices(self) -> list[SliceScores]:
        """The scores in each slice. The slices share one risk of a false alarm (Bonferroni)."""
        keys = self.tally.slices()[1:]
        compared = sum(self.tally.rows(LIVE, key) >= self.gate.min_slice_rows for key in keys)
        return [self._scores_in(key, self.risk / max(compared, 1)) for key in keys]

    @cached_property
    def by_class(self) -> ClassScores | None:
        """The candidate's own score and support in each class, if the label has classes."""
        return self.scorecard.by_class(self.tally.sums[CANDIDATE, OVERALL].total())

    @cached_property
    def classes(self) -> list[ClassScore]:
        """The scores in each class, beside the rival's. The classes share a risk of their own."""
        tally, found, tolerance = self.tally, self.by_class, self.class_tolerance
        if found is None or not found.support.any():
            return []
        pairs = {}
        if tally.is_compared:
            pairs = compare_classes(tally, tally.served, LIVE, self.scorecard)
        judged = {name for name, own in pairs.items() if own.buckets >= _FEWEST_BUCKETS_OF_A_CLASS}
        risk, scores = self.risk / max(len(judged), 1), []
        for name, value, support in zip(found.classes, found.values, found.support, strict=True):
            is_new = name in tally.new_classes
            difference = pairs[name].as_difference(risk, tolerance) if name in pairs else None
            finding: Finding = "too small" if tally.is_compared and not is_new else ""
            if difference and name in judged:
                finding = finding_of(difference.value, difference)
            scores.append(
                ClassScore(
                    name=name,
                    metric=found.metric,
                    candidate=value if support and math.isfinite(value) else None,
                    is_new=is_new,
                    difference=difference,
                    finding=finding if self.guards_classes else "",
                )
            )
        return scores

    @cached_property
    def labels(self) -> list[LabelScore]:
        """The scores that guard each of several labels. They share a risk of their own."""
        guards, scores = self.scorecard.guards, dict[str, list[LabelScore]]()
        for metric, label in guards.items():
            own = scores.setdefault(label, [])
            own.append(self._label_score(metric, self.risk / len(guards), own[0] if own else None))
        return [score for own in scores.values() for score in own]

    @cached_property
    def label_swap(self) -> str | None:
        """The sign that labels were swapped since the live model learned them, if there is one.

        Any candidate wins against swapped labels, so a gain then says nothing.
        """
        if self.rival is not Rival.LIVE or not self.tally.is_compared:
            return None
        return swapped_labels(self.tally, self.scorecard, self.risk)

    @property
    def guards_classes(self) -> bool:
        """Whether each class's score is checked. Costs may rightly trade one class's F1 away."""
        is_traded = COST in self.scorecard.names and self.by_class and self.by_class.metric == "f1"
        return not is_traded or self.gate.class_tolerance is not None

    @property
    def class_tolerance(self) -> float:
        given = self.gate.class_tolerance
        return _CLASS_TOLERANCE * self.gate.tolerance if given is None else given

    def _label_score(self, metric: str, risk: float, first: LabelScore | None) -> LabelScore:
        tally, scorecard, label = self.tally, self.scorecard, self.scorecard.guards[metric]

        def against(model: str, other: str) -> tuple[Difference, Finding]:
            found = compare(tally, model, other, OVERALL, scorecard, metric)
            scale = abs(found.other) if metric in scorecard.relative else 1
            difference = found.as_difference(risk, self.class_tolerance * scale)
            return difference, finding_of(found.gain, difference)

        is_new, constant = label in tally.new_classes, best_constant(tally, scorecard, metric)
        to_rival = against(PAIRED, LIVE) if tally.is_compared and not is_new else None
        to_constant = against(CANDIDATE, constant) if constant else None
        finding = to_rival[1] if to_rival else ""
        if finding == "worse" and first and first.against_constant not in ("", "better"):
            finding = "inconclusive"  # The threshold of a label that was not learned is chance.
        scores = {"ours": scorecard.value(metric, tally.sums[CANDIDATE, OVERALL].total())}
        scores |= {"constant": to_constant[0].live} if to_constant else {}
        return LabelScore(
            name=label,
            metric=metric,
            candidate=storable(scores)["ours"],
            is_new=is_new,
            difference=to_rival[0] if to_rival else None,
            finding=finding,
            constant=storable(scores).get("constant"),
            against_constant=to_constant[1] if to_constant and not first else "",
        )

    def _scores_in(self, key: SliceKey, risk: float) -> SliceScores:
        tally, scorecard = self.tally, self.scorecard
        rows, compared = tally.rows(CANDIDATE, key), tally.rows(LIVE, key) * tally.is_compared
        candidate, difference = storable(tally.scores(CANDIDATE, key, scorecard)), None
        finding: Finding = "undefined" if candidate[self.metric] is None else ""
        if compared:
            found = compare(tally, PAIRED, LIVE, key, scorecard, self.metric)
            difference = found.as_difference(risk, self.tolerance_in(key, found.other))
            finding = finding_of(found.gain, difference)
        is_small = (compared if tally.is_compared else rows) < self.gate.min_slice_rows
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

    def tolerance_in(self, key: SliceKey, rival_score: float) -> float:
        """Returns the allowed loss. It is wider in a slice that adds little to an overall error."""
        tally = self.tally
        if self.metric not in self.scorecard.relative:
            return self.gate.tolerance
        scale = abs(rival_score)
        if key and self.metric in self.scorecard.lower_is_better:
            overall = self.scorecard.value(self.metric, tally.sums[LIVE, OVERALL].total())
            share = tally.rows(LIVE, key) / tally.rows(LIVE, OVERALL)
            scale = max(scale, abs(overall)) * min(share**-0.5, _WIDEST_SLICE_TOLERANCE)
        return self.gate.tolerance * scale


Rule = Callable[[Evidence], Iterable[Check]]
"""One rule of the gate. To add one, write such a function and list it in `rules.RULES`.

A rule changes nothing, reads no file, and knows no other rule's result. It writes its comparisons
so that a score of NaN gets no conclusive pass.

Args:
    evidence: The candidate's scores beside those of any one rival.

Yields:
    A check for each thing that the rule decided, with a reason for the user. It yields nothing
    where it does not apply, and raises nothing: what it cannot accept is a failed check.
"""


def finding_of(gain: float, found: Difference) -> Finding:
    """Says where the interval around `gain` lies, relative to zero and to the tolerance."""
    if math.isnan(gain):
        return "undefined"
    if gain - found.margin > 0:
        return "better"
    if gain - found.margin >= -found.tolerance:
        return "no worse"
    return "worse" if gain + found.margin < -found.tolerance else "inconclusive"
