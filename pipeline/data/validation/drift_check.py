"""Collects the drift of a run's new data from the live model's training data, and reports it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from headrace_common.errors import listing
from pipeline.data.validation.drift import (
    Drift,
    describe,
    drifts,
    tag_drift,
    then_and_now,
    was_seen,
)
from pipeline.data.validation.profiles import Profile
from pipeline.data.validation.span_review import Review
from pipeline.data.validation.statistics import Statistics
from pipeline.workspace.config.validation import DriftMode, Validation
from trainer_module.data.dataset import Column


@dataclass
class DriftCheck:
    settings: Validation
    columns: Sequence[Column]
    version: int
    trained_on: Statistics
    seen: Sequence[Profile]
    """The profiles of the spans that went live."""
    _measured: list[Drift] = field(default_factory=list)
    _exceeding: list[tuple[str, Drift]] = field(default_factory=list)
    """The drifts that are over their thresholds, each with the name of its span."""

    def measure_span(self, statistics: Statistics, review: Review) -> None:
        span = review.profile.span
        if span.split not in (None, "eval", "test"):
            return  # A validation set is meant to differ from the training data.
        seen = [profile for profile in self.seen if profile.span.series == span.series]
        for drift, threshold in self._exceeding_drifts(statistics, [review]):
            if not was_seen(drift, threshold, review.profile, seen):
                self._exceeding.append((str(span), drift))

    def measure_train_split(self, statistics: Statistics, reviews: Sequence[Review]) -> None:
        self._exceeding += [("", drift) for drift, _ in self._exceeding_drifts(statistics, reviews)]

    def largest(self) -> list[Drift]:
        """Returns the largest drift that was measured for each column."""
        return _largest(self._measured)

    def messages(self, mode: DriftMode) -> list[str]:
        """Returns at most one line, about the drifted columns whose `drift` setting is `mode`."""
        found = [
            (span, d) for span, d in self._exceeding if self.settings.drift_of(d.column) == mode
        ]
        where = listing(dict.fromkeys(span for span, _ in found), most=3)
        return [describe(_largest([d for _, d in found]), where, self.version)] if found else []

    def _exceeding_drifts(
        self, statistics: Statistics, reviews: Sequence[Review]
    ) -> Iterator[tuple[Drift, float]]:
        moving = set().union(*(review.calendar | review.counters() for review in reviews))
        columns = [
            column
            for column in self.columns
            if self.settings.drift_of(column.name) != "off"
            and (column.name in self.settings.columns or column.name not in moving)
        ]
        now = [review.profile for review in reviews]
        of_tags = (tag_drift(c.name, self.seen, now) for c in columns if not c.is_plain)
        for drift in (*drifts(columns, self.trained_on, statistics), *filter(None, of_tags)):
            if drift.exceeds(threshold := self.settings.drift_threshold_of(drift.column)):
                if drift.column in statistics.columns:
                    picture = then_and_now(drift.column, self.trained_on, statistics)
                    drift = drift.model_copy(update={"picture": picture})
                yield drift, threshold
            self._measured.append(drift)


def _largest(found: Sequence[Drift]) -> list[Drift]:
    ordered = sorted(found, key=lambda drift: drift.distance - drift.chance)
    return list({drift.column: drift for drift in ordered}.values())
