"""Accumulates one version's logged predictions: its metrics in production, and its latest rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from pipeline.evaluation.gate.comparison import standard_error, within_range
from pipeline.evaluation.gate.slices import OVERALL, SliceKey, column_of, slice_name
from pipeline.evaluation.gate.tally import CANDIDATE, Tally
from pipeline.evaluation.monitoring.labels import id_keys
from pipeline.evaluation.monitoring.retries import without_retries
from pipeline.workspace.config.gate import Slicing
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.monitoring import Measured
from pipeline.workspace.records.prediction_log import ID, LABEL, TIME, inputs_in, outputs_in
from pipeline.workspace.records.verdict import storable
from trainer_module.data.dataset import ROW_KEY, as_batch
from trainer_module.metrics.base import Scorecard

_PERIOD = "__period__"
_WINDOWS_KEPT = 10
_MOST_KEPT_BYTES = 2**26


@dataclass
class Served:
    version: int
    layout: Layout
    scorecard: Scorecard
    metric: str
    window: int
    """How many of the latest rows are checked. It is 0 for a version that is only measured."""
    predictions: int = 0
    labelled: int = 0
    labelled_before: int = 0
    """How many of the labelled predictions were made before the monitor last ran."""
    earliest: pa.RecordBatch | None = None
    """The times and outputs of the first window."""
    latest: pa.RecordBatch | None = None
    """The latest rows, without retries."""
    latest_labelled: pa.RecordBatch | None = None
    tally: Tally = field(default_factory=Tally)

    @property
    def features(self) -> list[str]:
        return [column.name for column in self.layout.columns if column.role == "feature"]

    def add(
        self,
        rows: pa.RecordBatch,
        labels: pa.Array,
        slices: Sequence[Slicing],
        checked: datetime | None,
    ) -> None:
        rows = rows.append_column(LABEL, labels)
        known = rows.filter(rows[LABEL].is_valid())
        self.predictions, self.labelled = self.predictions + len(rows), self.labelled + len(known)
        if self.window:
            self._keep(rows, known)
        if not len(known):
            return
        self.labelled_before += pc.less_equal(known[TIME], checked).true_count if checked else 0
        table, outputs = self.scored(known)
        logged = [spec for spec in slices if all(column_of(p) in table.schema.names for p in spec)]
        table = table.append_column(_PERIOD, known[TIME].cast(pa.date32()).cast(pa.string()))
        self.tally.add(
            CANDIDATE, table, self.scorecard.terms(table, outputs), [*logged, (_PERIOD,)]
        )

    def scored(self, logged: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[str, np.ndarray]]:
        """Returns the logged inputs with their label and row key, and the served outputs."""
        columns = inputs_in(logged) | {
            self.layout.label.name: logged[LABEL],
            ROW_KEY: id_keys(logged[ID]),
        }
        return pa.record_batch(columns), outputs_in(logged)

    def measured(self) -> Iterator[Measured]:
        for key in self.tally.slices():
            scores, margin = self.tally.scores(CANDIDATE, key, self.scorecard), self._margin(key)
            is_period = bool(key) and key[0][0] == _PERIOD
            value, rows = scores[self.metric], self.tally.rows(CANDIDATE, key)
            yield Measured(
                version=self.version,
                period=key[0][1] if is_period else None,
                slice=slice_name(key) if key != OVERALL and not is_period else None,
                rows=rows,
                metrics=storable(scores),
                interval=within_range(value, margin, self.metric, rows)
                if math.isfinite(value + margin)
                else None,
            )

    def _margin(self, key: SliceKey) -> float:
        values = np.fromiter(
            self.tally.leaving_one_out(CANDIDATE, key, self.scorecard, self.metric), float
        )
        return float(special.stdtrit(len(values) - 1, 0.975)) * standard_error(values)

    def _keep(self, rows: pa.RecordBatch, known: pa.RecordBatch) -> None:
        """Keeps the rows that the checks look at."""
        self.latest = self._last(without_retries(_in_order(self.latest, rows), self.features))
        if len(known):
            self.latest_labelled = self._last(_in_order(self.latest_labelled, known))
        if self.earliest is None or len(self.earliest) < self.window:
            self.earliest = self.latest.select([TIME, *outputs_in(rows)])[: self.window]

    def _last(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        fitting = max(len(rows) * _MOST_KEPT_BYTES // max(rows.nbytes, 1), 1)
        return rows[max(len(rows) - min(_WINDOWS_KEPT * self.window, fitting), 0) :]


def _in_order(kept: pa.RecordBatch | None, more: pa.RecordBatch) -> pa.RecordBatch:
    tables = [pa.table(rows) for rows in (kept, more) if rows is not None]
    return as_batch(pa.concat_tables(tables, promote_options="permissive").sort_by(TIME))
