"""One pass over a version's logged predictions: its real metrics, and its latest rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from pipeline.config.gate import Slicing
from pipeline.gate.comparison import standard_error
from pipeline.gate.slices import OVERALL, SliceKey, column_of, slice_name
from pipeline.gate.tally import CANDIDATE, Tally
from pipeline.monitoring.labels import Labels, id_keys
from pipeline.records.layout import Layout
from pipeline.records.monitoring import Measured
from pipeline.records.prediction_log import ID, INPUT, TIME, outputs_in
from pipeline.records.verdict import storable
from trainer_module.dataset import ROW_KEY, as_batch
from trainer_module.metrics.base import Scorecard

LABEL = "__label__"
_PERIOD = "__period__"
_WINDOWS_KEPT = 10


@dataclass
class Served:
    version: int
    layout: Layout
    scorecard: Scorecard
    metric: str
    window: int
    predictions: int = 0
    labelled: int = 0
    labelled_before: int = 0
    """Among the predictions that the last check has seen."""
    latest: pa.RecordBatch | None = None
    latest_labelled: pa.RecordBatch | None = None
    tally: Tally = field(default_factory=Tally)

    def add(
        self,
        rows: pa.RecordBatch,
        labels: Labels,
        slices: Sequence[Slicing],
        checked: datetime | None,
    ) -> None:
        rows = rows.append_column(LABEL, labels.of(rows[ID]))
        known = rows.filter(rows[LABEL].is_valid())
        self.predictions, self.labelled = self.predictions + len(rows), self.labelled + len(known)
        self.latest = self._latest(self.latest, rows)
        if not len(known):
            return
        self.latest_labelled = self._latest(self.latest_labelled, known)
        self.labelled_before += pc.less_equal(known[TIME], checked).true_count if checked else 0
        table, outputs = self.scored(known)
        logged = [spec for spec in slices if all(column_of(p) in table.schema.names for p in spec)]
        table = table.append_column(_PERIOD, known[TIME].cast(pa.date32()).cast(pa.string()))
        self.tally.add(
            CANDIDATE, table, self.scorecard.terms(table, outputs), [*logged, (_PERIOD,)]
        )

    def scored(self, logged: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[str, np.ndarray]]:
        """The rows under their own names, with their label and key; and the served outputs."""
        columns = inputs_in(logged) | {
            self.layout.label.name: logged[LABEL],
            ROW_KEY: id_keys(logged[ID]),
        }
        return pa.record_batch(columns), outputs_in(logged.drop_columns(LABEL))

    def measured(self) -> Iterator[Measured]:
        for key in self.tally.slices():
            scores, margin = self.tally.scores(CANDIDATE, key, self.scorecard), self._margin(key)
            is_period = bool(key) and key[0][0] == _PERIOD
            value = scores[self.metric]
            yield Measured(
                version=self.version,
                period=key[0][1] if is_period else None,
                slice=slice_name(key) if key != OVERALL and not is_period else None,
                rows=self.tally.rows(CANDIDATE, key),
                metrics=storable(scores),
                interval=(value - margin, value + margin)
                if math.isfinite(value + margin)
                else None,
            )

    def _margin(self, key: SliceKey) -> float:
        values = np.fromiter(
            self.tally.leaving_one_out(CANDIDATE, key, self.scorecard, self.metric), float
        )
        return float(special.stdtrit(len(values) - 1, 0.975)) * standard_error(values)

    def _latest(self, kept: pa.RecordBatch | None, more: pa.RecordBatch) -> pa.RecordBatch:
        tables = [pa.table(rows) for rows in (kept, more) if rows is not None]
        rows = pa.concat_tables(tables, promote_options="permissive").sort_by(TIME)
        return as_batch(rows[max(len(rows) - _WINDOWS_KEPT * self.window, 0) :])


def inputs_in(logged: pa.RecordBatch) -> dict[str, pa.Array]:
    return {n.removeprefix(INPUT): logged[n] for n in logged.schema.names if n.startswith(INPUT)}
