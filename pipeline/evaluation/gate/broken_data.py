"""Catches faulty data that has broken the live model, and so makes a worse candidate look good.

A bad join or a change of unit can do that. Callers still send sound rows, so the candidate must
then also hold up on the rows that the live model was judged on. This check scores further rows,
which is why it runs after the rules and is not one of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from headrace_common.durations import as_times
from pipeline.data.tables.leakage.associations import bins_of, centred, likeness
from pipeline.data.validation.row_hashes import row_hashes
from pipeline.evaluation.gate.baseline import Baseline, as_read_by
from pipeline.evaluation.gate.comparison import compare
from pipeline.evaluation.gate.recorded_scores import recorded_scores
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.evaluation.gate.tally import LIVE, PAIRED
from pipeline.registry.versions import Version
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE
from pipeline.workspace.records.verdict import Check, Verdict
from trainer_module.data.dataset import ROW_KEY, Dataset, Label, Shard, joined, row_groups
from trainer_module.export.served import ServedModel
from trainer_module.metrics.tags import tag_matrix
from trainer_module.task import Task

_MOST_ROWS = 20_000
_FEWEST_NEW_ROWS = 50
_MOST_TAGS = 20
_STRONG_ASSOCIATION = 0.08
_ADVICE = "if the data is right, run again with --accept-data"


@dataclass(frozen=True)
class BrokenData:
    task: Task
    gate: Gate
    candidate: Path
    examples: Path
    live: Version
    live_examples: Path | None
    """The live model's own examples, or None if this root does not have them."""

    def checks(self, verdict: Verdict) -> Iterator[Check]:
        """Yields a failed check if the candidate owes its lead to faulty data."""
        found, interval = verdict.slices[0].difference, verdict.live_interval
        record = recorded_scores(self.live, self.task.settings, self.task.dataset.label).get(
            verdict.metric
        )
        if not (found and interval and record is not None and self.task.dataset.is_table):
            return
        scorecard, far = self.task.scorecard(), max(found.tolerance, interval[1] - found.live)
        if scorecard.gain(verdict.metric, found.live, record) >= -far:
            return
        fall = (
            f"the data may be faulty: the live model's {verdict.metric} has fallen from "
            f"{record:.4g} to {found.live:.4g}"
        )
        try:
            cause = self._cause()
            loss = cause and self._loss_on_earlier_rows(verdict.metric, found.tolerance)
        except ValueError as error:
            if scorecard.gain(verdict.metric, found.candidate, record) < -far:
                reason = (
                    f"{fall}, the candidate is far below {record:.4g} too, and {error}; {_ADVICE}"
                )
                yield Check(passed=False, reason=reason)
        else:
            if loss:
                yield Check(passed=False, reason=f"{fall}, {cause}, and {loss}; {_ADVICE}")

    def _cause(self) -> str | None:
        """Says what has happened to the data, or returns None if it has only grown and drifted."""
        today, (earlier, is_due) = self.task.dataset, self._earlier
        is_present = self._are_in(today.shards)
        if is_due.any() and is_present[is_due].mean() < 0.8:
            return "rows of its test split are missing or changed"
        now = _some_rows(self.examples, today.shards_of("test"))
        is_new = ~np.isin(self._hashes(now), self._hashes(earlier))
        now = now.filter(is_new) if is_new.sum() >= _FEWEST_NEW_ROWS else now
        for own in (label for label in today.label.each if label.name in earlier.schema.names):
            labels = [_centred(rows[own.name], own) for rows in (earlier, now)]
            for name in self._shared:
                before, after = (
                    likeness(bins_of(rows[name], 10), label)
                    for rows, label in zip((earlier, now), labels, strict=True)
                )
                if before.reaches(_STRONG_ASSOCIATION) and after.share < before.share / 5:
                    about = f'"{own.name}"' if today.label.several else "the label"
                    return f'the column "{name}" tells far less about {about} than it did'
        return None

    def _loss_on_earlier_rows(self, metric: str, tolerance: float) -> str | None:
        dataset, scorecard = self.task.dataset, self.task.scorecard()
        rows = self._earlier[0].filter(~self._are_in(dataset.shards_of("train")))
        if len(rows) < self.gate.min_slice_rows:
            return None
        model, layout = ServedModel.at(self.candidate), Layout.read(self.examples / LAYOUT_FILE)
        try:
            ours = model.predict(as_read_by(layout, [c.name for c in model.features], rows))
            as_read_by(layout, list(filter(None, [dataset.weight])), rows)
        except ValueError:
            raise ValueError("the candidate cannot read the earlier test rows") from None
        for own in dataset.label.several:
            if own.name not in rows.schema.names or rows[own.name].type != _type_of(own):
                raise ValueError(f'the earlier test rows lack the label "{own.name}"')
        live = Baseline(self.live, False)
        theirs = LiveOutputs(*live.score(rows, self.task), live.label)
        tally = Tallier(dataset, scorecard, (), Resampling()).tally(rows, ours, None, theirs)
        if not tally.is_compared:
            return None
        found = compare(tally, PAIRED, LIVE, OVERALL, scorecard, metric)
        if metric in scorecard.relative:
            tolerance = self.gate.tolerance * abs(found.other)
        if not found.gain < -max(tolerance, found.margin(1 - self.gate.confidence)):
            return None
        return (
            f"on {len(rows):,} of the earlier test rows the candidate scores {found.score:.4g} "
            f"against the live model's {found.other:.4g}"
        )

    @cached_property
    def _earlier(self) -> tuple[pa.RecordBatch, np.ndarray]:
        """The live model's test rows, and a mask of those that today's data should still have."""
        if self.live_examples is None:
            raise ValueError("the live model's test rows, which would show why, are gone")
        today, folder = self.task.dataset, self.live_examples
        shards, spans = (
            Dataset.of_examples(folder).shards_of("test"),
            {s.span for s in today.shards},
        )
        rows = _some_rows(folder, shards)
        kept = [shard for shard in shards if shard.span in spans]
        is_due = np.full(len(rows), len(kept) == len(shards))
        if kept and not is_due.all():
            groups = row_groups(folder, kept)
            keys = np.concatenate([group.load([ROW_KEY])[0].to_numpy() for group in groups])
            is_due = np.isin(rows[ROW_KEY].to_numpy(), keys)
        time = Layout.read(self.examples / LAYOUT_FILE).split.time
        if time and time in rows.schema.names and rows[time].type != pa.string():
            groups = row_groups(self.examples, today.shards_of("train"))
            is_due &= as_times(rows[time]) >= min(as_times(g.load([time])[0]).min() for g in groups)
        return rows, is_due

    @cached_property
    def _shared(self) -> list[str]:
        """The features that both models have, with the same type."""
        theirs = self.live.layout.by_name if self.live.layout else {}
        return [
            column.name
            for column in self.task.dataset.features()
            if (own := theirs.get(column.name)) and (own.role, own.type) == ("feature", column.type)
        ]

    def _hashes(self, rows: pa.RecordBatch) -> np.ndarray:
        return row_hashes(rows.select(self._shared))

    def _are_in(self, shards: list[Shard]) -> np.ndarray:
        """Returns a mask of the live model's test rows that are in these shards."""
        wanted = self._hashes(self._earlier[0])
        is_found = np.zeros(len(wanted), bool)
        for group in row_groups(self.examples, shards):
            is_found |= np.isin(wanted, self._hashes(group.load(self._shared)))
        return is_found


def _centred(cells: pa.Array, label: Label) -> np.ndarray:
    if not label.has_tags:
        return centred(cells)
    commonest = sorted(label.classes, key=lambda tag: -label.class_counts[tag])[:_MOST_TAGS]
    has_tag = tag_matrix(cells, commonest)[:, :-1].toarray()
    return has_tag - has_tag.mean(axis=0)


def _type_of(label: Label) -> pa.DataType:
    return pa.string() if label.classes else pa.float64()


def _some_rows(examples: Path, shards: list[Shard]) -> pa.RecordBatch:
    step = 1 + sum(shard.rows for shard in shards) // _MOST_ROWS
    return joined([group.load()[::step] for group in row_groups(examples, shards)])
