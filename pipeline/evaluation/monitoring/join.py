"""Joins each label to the one logged prediction that it belongs to."""

from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa

from headrace_common.errors import DataError, counted
from pipeline.evaluation.monitoring.labels import Labels
from pipeline.evaluation.monitoring.retries import TRAITS, are_same_rows, traits_of
from pipeline.workspace.config.monitor import Monitor
from pipeline.workspace.records.monitoring import LabelCounts
from pipeline.workspace.records.prediction_log import ID, TIME

_MOST_AMBIGUOUS = 0.05
"""The share of the matched labels that may be left out before the metrics are in doubt."""


class Join:
    """Chooses each label's prediction in one pass over the log, and keeps only its time.

    If the same inputs were predicted several times, the label goes to the first prediction. If an
    id was predicted with different inputs, `monitor.rescored` chooses, and without that setting the
    label is ambiguous. Inputs are compared by `features`, which all versions in the log must take.
    """

    def __init__(
        self,
        labels: Labels,
        log: Iterable[pa.RecordBatch],
        features: Collection[str],
        settings: Monitor,
    ) -> None:
        self._labels, self._features, self._settings = labels, features, settings
        count = len(labels.values)
        self._is_matched, self._is_ambiguous = np.zeros(count, bool), np.zeros(count, bool)
        self._is_elsewhere = np.zeros(count, bool)
        self._traits, self._example = np.zeros(count, TRAITS), ""
        self._times = np.full(count, np.iinfo(np.int64).max)
        for rows in log if count else ():
            self._match(rows)
        self._is_due = self._is_matched & ~self._is_ambiguous
        if self._is_ambiguous.sum() > _MOST_AMBIGUOUS * self._is_matched.sum():
            raise DataError("\n".join(self._ambiguity()))

    def labels_for(self, rows: pa.RecordBatch) -> pa.Array:
        """Returns each row's label, or null if it has none. Each label is handed out only once."""
        positions, places = self._labels.find(rows[ID])
        is_chosen = self._is_due[places] & (self._ranks(rows)[positions] == self._times[places])
        step = -1 if self._settings.rescored == "last" else 1  # Rows of one call share its time.
        positions, places = positions[is_chosen][::step], places[is_chosen][::step]
        places, first = np.unique(places, return_index=True)
        self._is_due[places] = False
        taken = np.full(len(rows), -1)
        taken[positions[first]] = places
        return self._labels.values.take(pa.array(taken, mask=taken < 0))

    def count_as_matched(self, log: Iterable[pa.RecordBatch]) -> None:
        """Notes the labels of rows that a canary answered. They belong to no version."""
        for rows in log if len(self._labels.values) else ():
            self._is_elsewhere[self._labels.find(rows[ID])[1]] = True

    def counts(self, late: int) -> LabelCounts:
        return LabelCounts(
            given=self._labels.given,
            repeated=self._labels.repeated,
            unmatched=int((~self._is_matched & ~self._is_elsewhere).sum()),
            unreadable=self._labels.unreadable,
            late=late,
        )

    def notes(self) -> list[str]:
        if not self._is_ambiguous.any():
            return []
        problem, *remedies = self._ambiguity()
        return [" ".join([problem, "They are left out.", *remedies])]

    def _match(self, rows: pa.RecordBatch) -> None:
        positions, places = self._labels.find(rows[ID])
        if not len(places):
            return
        np.minimum.at(self._times, places, self._ranks(rows)[positions])
        if not self._settings.rescored:
            traits = traits_of(rows.take(positions), self._features)
            is_new = ~self._is_matched[places]
            self._traits[places[is_new]] = traits[is_new]
            differs = ~are_same_rows(traits, self._traits[places])
            self._is_ambiguous[places[differs]] = True
            if differs.any() and not self._example:
                self._example = rows[ID][positions[differs.argmax()]].as_py()[:60]
        self._is_matched[places] = True

    def _ranks(self, rows: pa.RecordBatch) -> np.ndarray:
        """Returns the rows' times, signed so that the prediction to choose has the least."""
        times = rows[TIME].cast(pa.int64()).to_numpy()
        return -times if self._settings.rescored == "last" else times

    def _ambiguity(self) -> list[str]:
        names = ", ".join(self._settings.id or ())
        return [
            f"{counted(int(self._is_ambiguous.sum()), 'label')} of {self._is_matched.sum():,} "
            f'could belong to more than one prediction: an id such as "{self._example}" was '
            "predicted several times, with different inputs.",
            "If each prediction has its own outcome, add the column that tells them apart to the "
            f"inputs, the labels and monitor.id, as in [{names}, month].",
            "If an id has only one outcome, set monitor.rescored to first or last.",
        ]
