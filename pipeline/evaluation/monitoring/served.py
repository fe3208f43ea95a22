"""Accumulates one version's logged predictions: its metrics in production, and its latest rows."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from headrace_common.durations import as_times
from pipeline.evaluation.gate.comparison import standard_error, within_range
from pipeline.evaluation.gate.slices import OVERALL, SliceKey, column_of, slice_name
from pipeline.evaluation.gate.tally import CANDIDATE, Tally
from pipeline.evaluation.monitoring.clock import Clock, placed
from pipeline.evaluation.monitoring.labels import id_keys
from pipeline.evaluation.monitoring.retries import without_retries
from pipeline.workspace.config.gate import Slicing
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.monitoring import LabelMeasured, Measured
from pipeline.workspace.records.prediction_log import (
    DATA_TIME,
    ID,
    LABEL,
    TIME,
    inputs_in,
    outputs_in,
)
from pipeline.workspace.records.verdict import storable
from trainer_module.data.dataset import ROW_KEY, as_batch
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.names import output_name
from trainer_module.metrics.sums import Totals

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
    clock: Clock = field(default_factory=Clock)
    predictions: int = 0
    undated: int = 0
    """How many predictions have no readable time."""
    labelled: int = 0
    labelled_before: int = 0
    """How many of the labelled predictions were made before the monitor last ran."""
    rows_by_label: Counter[str] = field(default_factory=Counter)
    """For each of several labels, how many predictions have it."""
    earliest: pa.RecordBatch | None = None
    """The first window of rows."""
    latest: pa.RecordBatch | None = None
    """The latest rows, without retries."""
    latest_labelled: pa.RecordBatch | None = None
    """The latest rows that have a label. With several, these are the latest that have each."""
    tally: Tally = field(default_factory=Tally)
    _newest: float = -math.inf
    _period_starts: dict[str, float] = field(default_factory=dict)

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
        times = self.clock.times(rows)
        order = placed(times, as_times(rows[TIME]), self._newest)
        self._newest = float(order.max(initial=self._newest))
        self.undated += int(np.isnan(times).sum())
        rows = rows.append_column(LABEL, labels).append_column(DATA_TIME, pa.array(order))
        known = rows.filter(rows[LABEL].is_valid())
        self.predictions, self.labelled = self.predictions + len(rows), self.labelled + len(known)
        if self.window:
            self._keep(rows, known)
        if not len(known):
            return
        self.labelled_before += pc.less_equal(known[TIME], checked).true_count if checked else 0
        table, outputs = self.scored(known)
        logged = [spec for spec in slices if all(column_of(p) in table.schema.names for p in spec)]
        times = times[labels.is_valid().to_numpy(zero_copy_only=False)]
        table = table.append_column(_PERIOD, periods := self.clock.periods(times))
        firsts = pa.table({"period": periods, "time": times}).drop_null().group_by("period")
        for own in firsts.aggregate([("time", "min")]).to_pylist():
            earlier = self._period_starts.get(own["period"], math.inf)
            self._period_starts[own["period"]] = min(own["time_min"], earlier)
        for name, values in self._labels_in(known).items():
            self.rows_by_label[name] += len(values) - values.null_count
        self.tally.add(
            CANDIDATE, table, self.scorecard.terms(table, outputs), [*logged, (_PERIOD,)]
        )

    def scored(self, logged: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[str, np.ndarray]]:
        """Returns the logged inputs with their label and row key, and the served outputs."""
        columns = inputs_in(logged) | self._labels_in(logged) | {ROW_KEY: id_keys(logged[ID])}
        outputs = outputs_in(logged)
        if self.layout.needs.kind == "boxes":  # The log keeps each row's boxes as one flat list.
            outputs["boxes"] = outputs["boxes"].reshape(len(logged), -1, 4)
        return pa.record_batch(columns), outputs

    def periods(self) -> list[tuple[float, Totals]]:
        """Returns each period's first labelled time and its sums, earliest first."""
        return [
            (self._period_starts[key[0][1]], self.tally.sums[CANDIDATE, key].total())
            for key in self._period_keys()
        ]

    def by_label(
        self, expected: Mapping[str, float | None], by_tag: Mapping[str, float | None]
    ) -> list[LabelMeasured]:
        """Returns the scores that guard each label, or each tag's score with the worst first."""
        if not self.labelled:
            return []
        totals = self.tally.sums[CANDIDATE, OVERALL].total()
        scores = storable(self.scorecard.values(totals))
        found = [
            LabelMeasured(
                name=name,
                metric=metric,
                rows=self.rows_by_label[name],
                score=scores[metric],
                expected=expected.get(metric),
            )
            for metric, name in self.scorecard.guards.items()
        ]
        has_tags = self.layout.label.type == "categories" and self.layout.needs.kind != "boxes"
        if has_tags and (tags := self.scorecard.by_class(totals)):
            each = zip(tags.values.tolist(), tags.classes, tags.support.tolist(), strict=True)
            found += [
                LabelMeasured(
                    name=tag,
                    metric=tags.metric,
                    rows=round(rows),
                    score=score,
                    expected=by_tag.get(tag),
                )
                for score, tag, rows in sorted(own for own in each if math.isfinite(own[0]))
            ]
        return found

    def measured(self) -> Iterator[Measured]:
        others = [key for key in self.tally.slices() if not key or key[0][0] != _PERIOD]
        for key in [*others, *self._period_keys()]:
            scores, margin = self._scores_in(key), self._margin(key)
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

    def _scores_in(self, key: SliceKey) -> dict[str, float]:
        """A mean over several labels has no value until each has a row. It would mislead."""
        scores, labels = self.tally.scores(CANDIDATE, key, self.scorecard), self.scorecard.guards
        plain = [output_name(name, own) for own in labels.values() for name in ("rmse", "accuracy")]
        if not any(math.isnan(scores.get(name, 0)) for name in plain):
            return scores
        endings = tuple(output_name("", label) for label in labels.values())
        return {name: own if name.endswith(endings) else math.nan for name, own in scores.items()}

    def _margin(self, key: SliceKey) -> float:
        values = np.fromiter(
            self.tally.leaving_one_out(CANDIDATE, key, self.scorecard, self.metric), float
        )
        return float(special.stdtrit(len(values) - 1, 0.975)) * standard_error(values)

    def _period_keys(self) -> list[SliceKey]:
        names = sorted(self._period_starts, key=self._period_starts.__getitem__)
        return [((_PERIOD, name),) for name in names]

    def _labels_in(self, logged: pa.RecordBatch) -> dict[str, pa.Array]:
        if not pa.types.is_struct((labels := logged[LABEL]).type):
            return {self.layout.label.name: labels}
        return dict(zip(labels.type.names, labels.flatten(), strict=True))

    def _keep(self, rows: pa.RecordBatch, known: pa.RecordBatch) -> None:
        """Keeps the rows that the checks look at."""
        latest = without_retries(_in_order(self.latest, rows), self.features)
        self.latest = latest[max(len(latest) - self._room(latest), 0) :]
        if len(known):
            known = _in_order(self.latest_labelled, known)
            is_kept = np.zeros(len(known), bool)
            for values in self._labels_in(known).values():  # One label may lag behind the others.
                places = np.flatnonzero(values.is_valid().to_numpy(zero_copy_only=False))
                is_kept[places[-self._room(known) :]] = True
            self.latest_labelled = known.filter(is_kept)
        first = self.earliest
        is_full = first is not None and len(first) >= min(self.window, self._room(first))
        if not (first and is_full) or pc.less(rows[DATA_TIME], first[DATA_TIME][-1]).true_count:
            first = without_retries(_in_order(first, rows), self.features)
            self.earliest = first.take(np.arange(min(len(first), self.window, self._room(first))))

    def _room(self, rows: pa.RecordBatch) -> int:
        """Returns how many such rows may be kept."""
        fitting = max(len(rows) * _MOST_KEPT_BYTES // max(rows.nbytes, 1), 1)
        return min(_WINDOWS_KEPT * self.window, fitting)


def _in_order(kept: pa.RecordBatch | None, more: pa.RecordBatch) -> pa.RecordBatch:
    tables = [pa.table(rows) for rows in (kept, more) if rows is not None]
    order = [(DATA_TIME, "ascending"), (TIME, "ascending")]
    return as_batch(pa.concat_tables(tables, promote_options="permissive").sort_by(order))
