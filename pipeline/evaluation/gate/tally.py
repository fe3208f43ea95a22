"""The tally: metric sums for each model, slice and bucket of test rows.

One pass over the data gives every score, and leaving out one bucket at a time gives its interval.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pipeline.evaluation.gate.calibration import LabelledAnswers
from pipeline.evaluation.gate.mistakes import Mistakes
from pipeline.evaluation.gate.slices import OVERALL, SliceKey, slicings
from pipeline.workspace.config.gate import Slicing
from pipeline.workspace.records.evaluated_rows import EvaluatedRows
from pipeline.workspace.records.reference import Reference
from trainer_module.data.dataset import ROW_KEY
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.sums import Sums

BUCKETS = 64

CANDIDATE, CONSTANT, LIVE = "candidate", "constant", "live"
PAIRED = "candidate beside live"
"""The candidate on the rows that the live model is scored on, choosing among the same classes."""
SERVED = "candidate as served"
"""The candidate on those rows too, but free to choose its new classes."""


@dataclass
class Tally:
    sums: dict[tuple[str, SliceKey], Sums] = field(default_factory=dict)
    """The sums by model and slice, with one row for each bucket."""
    counts: Counter[tuple[str, SliceKey]] = field(default_factory=Counter)
    live_failure: str | None = None
    """Why the live model could not be scored, if it could not."""
    has_time_blocks: bool = False
    """Whether the buckets are stretches of time."""
    eval_rows: int = 0
    """How many rows the eval split has, on which the candidate was calibrated."""
    seen_rows: int = 0
    """How many test rows the live model was trained on."""
    refused_rows: int = 0
    """How many it is not scored on, because it fails on new categories or missing values."""
    new_classes: list[str] = field(default_factory=list)
    """The classes, tags or labels that the live model never learned."""
    lost_outputs: list[str] = field(default_factory=list)
    """The live model's predictions that the candidate lacks, because `data.label` has changed."""
    part: str = "class"
    """What the gate checks one by one: each "class", "tag" or "label"."""
    not_finite: int = 0
    """For how many rows the candidate returned NaN or infinity."""
    sample: EvaluatedRows | None = None
    mistakes: Mistakes = field(default_factory=Mistakes)
    reference: Reference | None = None
    answers: LabelledAnswers | None = None
    """A sample of a classifier's answers, on which it is calibrated for the monitor."""
    outside: "Tally | None" = None
    """A tally of the same rows, with `gate.baseline` in the live model's place."""
    has_scores: bool = False
    """In an `outside` tally: whether that column holds scores, and not only classes."""
    rivals: dict[str, "Tally"] = field(default_factory=dict)
    """A tally of the same rows for each other version, which takes the live model's place."""
    of_thresholds: "Tally | None" = None
    """A tally of the same rows by the metrics that an EvalConfig's thresholds name."""
    extremes: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Each label's least and greatest prediction. A number is in the label's standard deviations,
    and any other answer is given by its checksum."""

    def add(self, model: str, rows: pa.RecordBatch, terms: Sums, slices: Sequence[Slicing]) -> None:
        buckets = (rows[ROW_KEY].to_numpy() % np.uint64(BUCKETS)).astype(np.int64)
        for keys, positions in slicings(rows, slices):
            by_cell = terms.grouped(positions * BUCKETS + buckets, len(keys) * BUCKETS)
            for index, count in enumerate(np.bincount(positions).tolist()):
                self._add_sums(
                    (model, keys[index]), by_cell[index * BUCKETS : (index + 1) * BUCKETS]
                )
                self.counts[model, keys[index]] += count

    @property
    def is_compared(self) -> bool:
        return not self.live_failure and self.rows(LIVE, OVERALL) > 0

    @property
    def served(self) -> str:
        """The name under which the candidate's served outputs are paired with the live model's."""
        return SERVED if self.rows(SERVED, OVERALL) else PAIRED

    @property
    def constants(self) -> list[str]:
        """The models that give every row the same answer. The task's own comes first."""
        return sorted(model for model, _ in self.sums if model.startswith(CONSTANT))

    def slices(self) -> list[SliceKey]:
        return sorted(key for model, key in self.sums if model == CANDIDATE)

    def rows(self, model: str, key: SliceKey) -> int:
        return self.counts[model, key]

    def scores(self, model: str, key: SliceKey, scorecard: Scorecard) -> dict[str, float]:
        return scorecard.values(self.sums[model, key].total())

    def leaving_one_out(
        self, model: str, key: SliceKey, scorecard: Scorecard, metric: str
    ) -> Iterator[float]:
        """Yields the score with each non-empty bucket left out in turn."""
        return (scorecard.value(metric, rest) for rest in self.sums[model, key].leaving_one_out())

    def _add_sums(self, key: tuple[str, SliceKey], sums: Sums) -> None:
        self.sums[key] = self.sums[key] + sums if key in self.sums else sums

    @classmethod
    def merged(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            total.live_failure = total.live_failure or tally.live_failure
            total.has_time_blocks |= tally.has_time_blocks
            total.eval_rows = total.eval_rows or tally.eval_rows
            total.seen_rows += tally.seen_rows
            total.refused_rows += tally.refused_rows
            total.new_classes = total.new_classes or tally.new_classes
            total.lost_outputs = total.lost_outputs or tally.lost_outputs
            total.part = tally.part if tally.sums else total.part
            total.not_finite += tally.not_finite
            samples = filter(None, [total.sample, tally.sample])
            total.sample = min(samples, key=lambda sample: sample.rank, default=None)
            total.reference = total.reference or tally.reference
            if tally.answers:
                total.answers = LabelledAnswers.merged([total.answers, tally.answers])
            total.has_scores |= tally.has_scores
            if tally.outside:
                total.outside = cls.merged(filter(None, [total.outside, tally.outside]))
            if own_sums := tally.of_thresholds:
                total.of_thresholds = cls.merged(filter(None, [total.of_thresholds, own_sums]))
            for name, own in tally.rivals.items():
                total.rivals[name] = cls.merged(filter(None, [total.rivals.get(name), own]))
            for name, own_ends in tally.extremes.items():
                ends = (*total.extremes.get(name, ()), *own_ends)
                total.extremes[name] = min(ends), max(ends)
            total.mistakes.add(tally.mistakes)
            total.counts += tally.counts
            for key, sums in tally.sums.items():
                total._add_sums(key, sums)
        return total
