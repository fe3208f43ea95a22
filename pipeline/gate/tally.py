"""Metric sums for each model, slice and hashed bucket of rows.

One pass over the data gives every score, and leaving out one bucket at a time gives its interval.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from scipy import sparse

from pipeline.gate.slices import SliceKey, slicings
from trainer_module.dataset import ROW_KEY
from trainer_module.metrics.base import Scorecard, one_hot

BUCKETS = 64

CANDIDATE, CONSTANT, LIVE = "candidate", "constant", "live"
RIVAL = "candidate beside live"
"""The candidate on just the rows that the live model is scored on."""


@dataclass
class Tally:
    sums: dict[tuple[str, SliceKey], sparse.csr_array] = field(default_factory=dict)
    """Each has a row for each bucket: the scorecard's sums, and last the number of rows."""
    live_failure: str | None = None

    def add(
        self, model: str, rows: pa.RecordBatch, terms: sparse.csr_array, slices: Sequence[str]
    ) -> None:
        terms = sparse.hstack([terms, sparse.csr_array(np.ones((len(rows), 1)))], format="csr")
        buckets = (rows[ROW_KEY].to_numpy() % np.uint64(BUCKETS)).astype(np.int64)
        for keys, positions in slicings(rows, slices):
            cells = one_hot(positions * BUCKETS + buckets, len(keys) * BUCKETS)
            by_cell = sparse.csr_array(cells.T @ terms)
            for index, key in enumerate(keys):
                self._add_sums((model, key), by_cell[index * BUCKETS : (index + 1) * BUCKETS])

    def slices(self) -> list[SliceKey]:
        return sorted(key for model, key in self.sums if model == CANDIDATE)

    def rows(self, model: str, key: SliceKey) -> int:
        sums = self.sums.get((model, key))
        return 0 if sums is None else round(sums[:, [-1]].sum())

    def scores(self, model: str, key: SliceKey, scorecard: Scorecard) -> dict[str, float]:
        return scorecard.values(self.sums[model, key].sum(axis=0)[:-1])

    def leaving_one_out(
        self, model: str, key: SliceKey, scorecard: Scorecard, metric: str
    ) -> Iterator[float]:
        """The score without each bucket that has rows."""
        sums = self.sums[model, key]
        total = sums.sum(axis=0)
        for bucket in np.flatnonzero(np.diff(sums.indptr)):
            rest = total.copy()
            own = slice(sums.indptr[bucket], sums.indptr[bucket + 1])
            rest[sums.indices[own]] -= sums.data[own]
            yield scorecard.value(metric, rest[:-1])

    def _add_sums(self, key: tuple[str, SliceKey], sums: sparse.csr_array) -> None:
        self.sums[key] = self.sums[key] + sums if key in self.sums else sums

    @classmethod
    def merged(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            total.live_failure = total.live_failure or tally.live_failure
            for key, sums in tally.sums.items():
                total._add_sums(key, sums)
        return total
