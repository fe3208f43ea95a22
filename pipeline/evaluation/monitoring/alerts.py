"""Decides whether a watched score has fallen clearly below its value at the gate.

The watched scores share one risk of a false alert, so that it does not grow with their number.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import special

from pipeline.evaluation.gate.comparison import standard_error
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Outputs, Scorecard
from trainer_module.metrics.names import COST, SAVINGS, output_name
from trainer_module.metrics.sums import Totals
from trainer_module.metrics.tags import tag_matrix

FEWEST_LABELS = 100
_FEWEST_OF_A_TAG = 10
_BLOCKS = 64
_STANDARD_ERRORS = 2.7  # A check runs every day, so each must be surer than a single test.
_STANDARD_ERRORS_IF_CHOSEN = 6  # These rows were chosen because they look bad.
_TOLERANCES_OF_AN_ERROR = 10


class Watched(NamedTuple):
    """A score that raises an alert if it falls."""

    metric: str
    expected: float
    """Its value on the test split."""
    label: str | None = None
    """Which of several labels it is about. It is judged on the rows that have this label."""
    tag: str | None = None
    """The tag whose own score it is."""

    @property
    def name(self) -> str:
        return f'{self.metric} of the tag "{self.tag}"' if self.tag else self.metric


@dataclass(frozen=True)
class Fall:
    watched: Watched
    score: float
    margin: float
    rows: int
    first_row: int
    """The index of the row at which the losses most likely rose, or 0 if they never did."""


class Estimates(NamedTuple):
    """Some watched scores on the same rows."""

    totals: Totals
    scores: np.ndarray
    leaving_one_out: np.ndarray
    """The scores without each block of time in turn, with a row for each block."""


@dataclass(frozen=True)
class MetricWatch:
    scorecard: Scorecard
    metric: str
    expected: Mapping[str, float | None]
    test_rows: int
    tolerance: float
    window: int
    label: Label = field(default_factory=Label)
    expected_by_tag: Mapping[str, float | None] = field(default_factory=dict)

    @cached_property
    def watched(self) -> list[Watched]:
        """The gate's metric, the scores that guard each of several labels, and each tag's F1."""
        card = self.scorecard
        metrics = dict.fromkeys([self.metric, *card.guards])
        return [
            Watched(name, value, card.label_of(name))
            for name in metrics
            if (value := self.expected.get(name)) is not None
        ] + [
            Watched(SAVINGS if COST in card.names else "f1", value, tag=tag)
            for tag, value in self.expected_by_tag.items()
            if value and self._tested_rows_of(tag) >= _FEWEST_OF_A_TAG
        ]

    def falls(self, rows: pa.RecordBatch, outputs: Outputs) -> list[Fall]:
        """Returns the watched scores that have fallen. The rows are in the order of time.

        The latest window is tested for a sudden fall, and then all rows for a small one. A collapse
        within those rows widens their standard error, and can hide itself. So the rows since the
        losses rose are tested too.
        """
        found: dict[Watched, Fall] = {}
        for group, places in self.groups(rows):
            if len(places) < FEWEST_LABELS:
                continue
            own = self.taken(rows, outputs, places, group[0].label)
            change = change_point(np.nan_to_num(self.scorecard.row_losses(*own)))
            bars = dict.fromkeys((max(len(places) - self.window, 0), 0), _STANDARD_ERRORS)
            bars.setdefault(min(change, len(places) - FEWEST_LABELS), _STANDARD_ERRORS_IF_CHOSEN)
            for start, errors in bars.items():
                if not (left := [watched for watched in group if watched not in found]):
                    break
                some = self.taken(*own, np.arange(start, len(places)))
                for watched, score, error in self._fallen(left, *some, self._shared(errors)):
                    first = self._change_in(watched.tag, *own) if watched.tag else change
                    first = first and int(places[min(first, len(places) - FEWEST_LABELS)])
                    found[watched] = Fall(watched, score, 2 * error, len(places) - start, first)
        return [found[watched] for watched in self.watched if watched in found]

    def groups(self, rows: pa.RecordBatch) -> Iterator[tuple[list[Watched], np.ndarray]]:
        """Yields the watched scores of each label, and the indices of the rows that have it.

        A score of all labels needs rows that have them all.
        """
        for label in dict.fromkeys(watched.label for watched in self.watched):
            is_known = np.ones(len(rows), bool)
            for name in [label] if label else [own.name for own in self.label.several]:
                is_known &= rows[name].is_valid().to_numpy(zero_copy_only=False)
            yield [own for own in self.watched if own.label == label], np.flatnonzero(is_known)

    def taken(
        self, rows: pa.RecordBatch, outputs: Outputs, places: np.ndarray, label: str | None = None
    ) -> tuple[pa.RecordBatch, Outputs]:
        """Returns some rows and their outputs. With a `label`, the other labels are blanked."""
        rows = rows.take(places)
        for name in (own.name for own in self.label.several if label and own.name != label):
            blank = pa.nulls(len(rows), rows[name].type)
            rows = rows.set_column(rows.schema.get_field_index(name), name, blank)
        return rows, {name: values[places] for name, values in outputs.items()}

    def estimates(
        self, group: Sequence[Watched], rows: pa.RecordBatch, outputs: Outputs
    ) -> Estimates:
        # Rows that are close in time are correlated, so they are left out together.
        blocks = np.arange(len(rows)) * _BLOCKS // len(rows)
        sums = self.scorecard.terms(rows, outputs).grouped(blocks, _BLOCKS)
        each = itertools.chain([total := sums.total()], sums.leaving_one_out())
        scores = np.array([self.scores(group, totals) for totals in each])
        return Estimates(total, scores[0], scores[1:])

    def scores(self, group: Sequence[Watched], totals: Totals) -> list[float]:
        found = self.scorecard.by_class(totals) if any(own.tag for own in group) else None
        by_tag = dict(zip(found.classes, found.values.tolist(), strict=True)) if found else {}
        return [by_tag[w.tag] if w.tag else self.scorecard.value(w.metric, totals) for w in group]

    def tolerance_of(self, watched: Watched) -> float:
        is_relative = watched.metric in self.scorecard.relative
        scale = _TOLERANCES_OF_AN_ERROR * abs(watched.expected) if is_relative else 1
        return self.tolerance * scale

    def _shared(self, errors: float) -> float:
        """Returns the bar at which all watched scores together have the risk of one at `errors`."""
        risk = special.stdtr(_BLOCKS - 1, -errors) / len(self.watched)
        return -float(special.stdtrit(_BLOCKS - 1, risk))

    def _fallen(
        self, group: Sequence[Watched], rows: pa.RecordBatch, outputs: Outputs, errors: float
    ) -> Iterator[tuple[Watched, float, float]]:
        """Yields each score that has fallen on these rows, with its value and standard error."""
        found = self.estimates(group, rows, outputs)
        for watched, score, others in zip(
            group, found.scores.tolist(), found.leaving_one_out.T, strict=True
        ):
            loss = -self.scorecard.gain(watched.metric, score, watched.expected)
            if not loss > self.tolerance_of(watched) or self._is_seasonal(watched, found.totals):
                continue
            error = standard_error(others)
            # The gate's score has a sampling error too, which depends on its number of rows.
            both = error * math.sqrt(1 + len(rows) / self.test_rows)
            if watched.tag:
                both = float(np.fmax(both, self._least_error(watched, score, rows, outputs)))
            if not loss <= errors * both:  # A rare class can leave the error without a value.
                yield watched, score, error

    def _is_seasonal(self, watched: Watched, totals: Totals) -> bool:
        """In a busy season, errors grow with the label while r2 holds. That is no fault."""
        card, r2 = self.scorecard, output_name("r2", watched.label) if watched.label else "r2"
        if not (r2 in card.names and watched.metric in card.relative):
            return False
        return card.value(r2, totals) >= (self.expected.get(r2) or 0) - self.tolerance

    def _least_error(
        self, watched: Watched, score: float, rows: pa.RecordBatch, outputs: Outputs
    ) -> float:
        """Returns a binomial error for a rare tag, whose few rows may agree by chance."""
        assert watched.tag
        now = int(self._marks(watched.tag, rows, outputs).sum(axis=1).max())
        if now < _FEWEST_OF_A_TAG:
            return math.inf
        then = self._tested_rows_of(watched.tag)
        pooled = (now * score + then * watched.expected) / (now + then)
        return math.sqrt(max(pooled * (1 - pooled), 0) * (1 / now + 1 / then))

    def _tested_rows_of(self, tag: str) -> float:
        return self.test_rows * self.label.class_counts.get(tag, 0) / max(self.label.rows, 1)

    def _change_in(self, tag: str, rows: pa.RecordBatch, outputs: Outputs) -> int:
        true, predicted = self._marks(tag, rows, outputs)
        return change_point(abs(true - predicted))

    def _marks(self, tag: str, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        """Returns a 1 for each row that has the tag, and below that for each that was given it."""
        both = rows[self.label.name], outputs["prediction"]
        return np.array([tag_matrix(cells, [tag]).toarray()[:, 0] for cells in both])


def change_point(values: np.ndarray) -> int:
    """Returns the index at which the mean clearly rises, or 0 if it never does."""
    count, centred = len(values), values - values.mean()
    places = np.arange(1, count)
    evidence = -centred.cumsum()[:-1] / np.sqrt(places * (count - places) / count)
    is_clear = count > 1 and evidence.max() > 4 * centred.std() > 0
    return int(evidence.argmax()) + 1 if is_clear else 0
