"""Scores one batch of test rows with the candidate, the constant predictor and the live model."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from pipeline.config.gate import Gate
from pipeline.data.layout import ColumnLayout, Layout
from pipeline.data.row_keys import row_keys
from pipeline.gate.sample import Sample
from pipeline.gate.tally import CANDIDATE, CONSTANT, LIVE, RIVAL, Tally
from pipeline.registry.versions import TRAIN_KEYS_FILE, Version
from pipeline.tables.cells import Spelling
from pipeline.tables.reader import convert_column
from trainer_module.dataset import ARROW_TYPES, ROW_KEY, SOURCE
from trainer_module.metrics.base import Outputs
from trainer_module.served import ServedModel
from trainer_module.task import Task


class LiveModel:
    """The live version, given rows that were read and split for the candidate."""

    def __init__(self, version: Version, may_have_seen_rows: bool) -> None:
        self._version = version
        self._may_have_seen_rows = may_have_seen_rows

    def score(self, rows: pa.RecordBatch, task: Task) -> tuple[np.ndarray, Outputs]:
        """Returns which rows it was not trained on, and its outputs for those."""
        layout = self._version.layout
        if layout is None:
            raise ValueError(f"{self._version.folder} has no Headrace record")
        is_unseen = np.ones(len(rows), bool)
        if self._may_have_seen_rows:
            own_keys = row_keys(_as_read_by(layout, layout.key_columns, rows), layout.key_columns)
            nearest = np.searchsorted(self._train_keys, own_keys) % len(self._train_keys)
            is_unseen = self._train_keys[nearest] != own_keys
        if not is_unseen.any():
            return is_unseen, {}
        names = [column.name for column in self._model.features]
        outputs = self._model.predict(_as_read_by(layout, names, rows.filter(is_unseen)))
        return is_unseen, task.comparable(outputs, self._model.description.dataset)

    @cached_property
    def _model(self) -> ServedModel:
        return ServedModel(self._version.folder)

    @cached_property
    def _train_keys(self) -> np.ndarray:
        return np.load(self._version.folder / TRAIN_KEYS_FILE, mmap_mode="r")


class Scorer:
    def __init__(self, task: Task, candidate: Path, live: LiveModel | None, gate: Gate) -> None:
        self._task = task
        self._scorecard = task.scorecard()
        self._candidate = ServedModel(candidate)
        self._live = live
        by_source = [(SOURCE,)] if len(task.dataset.sources("test")) > 1 else []
        self._slices = [*gate.slices, *by_source]
        self._groups = gate.groups

    def tally(self, rows: pa.RecordBatch) -> Tally:
        if self._groups:
            keys = pa.array(row_keys(rows, self._groups))
            rows = rows.drop_columns(ROW_KEY).append_column(ROW_KEY, keys)
        outputs = self._candidate.predict(rows)
        tally = Tally(not_finite=_count_not_finite(outputs), sample=Sample.first_of(rows, outputs))
        terms = self._scorecard.terms(rows, outputs)
        tally.add(CANDIDATE, rows, terms, self._slices)
        if (constant := self._task.constant_outputs(rows)) is not None:
            tally.add(CONSTANT, rows, self._scorecard.terms(rows, constant), ())
        if self._live:
            try:
                is_unseen, live_outputs = self._live.score(rows, self._task)
            except (ValueError, KeyError, OSError, tf.errors.OpError) as error:
                tally.live_failure = str(error).strip().splitlines()[0].rstrip(".")
                return tally
            if len(unseen := rows.filter(is_unseen)):
                tally.add(LIVE, unseen, self._scorecard.terms(unseen, live_outputs), self._slices)
                tally.add(RIVAL, unseen, terms[np.flatnonzero(is_unseen)], self._slices)
        return tally


def _count_not_finite(outputs: Outputs) -> int:
    numbers = (values for values in outputs.values() if values.dtype.kind == "f")
    by_output = [~np.isfinite(values).reshape(len(values), -1).all(axis=1) for values in numbers]
    return int(np.any(by_output, axis=0).sum())


def _as_read_by(layout: Layout, names: Sequence[str], rows: pa.RecordBatch) -> pa.RecordBatch:
    columns = layout.by_name
    return pa.RecordBatch.from_pydict(
        {name: _as_column(columns[name], layout, rows) for name in names}
    )


def _as_column(column: ColumnLayout, layout: Layout, rows: pa.RecordBatch) -> pa.Array:
    if column.name not in rows.schema.names:
        raise ValueError(f'it needs the column "{column.name}", which the data lacks')
    if rows[column.name].type == ARROW_TYPES[column.type] != pa.string():
        return rows[column.name]
    spelling = Spelling(column.decimal or ".", column.day_first)
    values, is_bad = convert_column(rows[column.name], column, layout, spelling)
    if is_bad.true_count > len(rows) / 2:
        raise ValueError(f'it needs "{column.name}" to be a {column.type}, which it no longer is')
    return values
