"""Scores a pushed version on today's rows, so that a candidate can be compared with it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa

from headrace_common.durations import as_times
from headrace_common.locations import portable
from pipeline.data.tables.reader import convert_column
from pipeline.data.tables.row_keys import possible_keys
from pipeline.data.tables.values.cells import Spelling
from pipeline.data.validation.statistics import Statistics
from pipeline.evaluation.gate.relabelling import LabelChange, remapped_labels
from pipeline.registry.known_categories import KnownCategories
from pipeline.registry.versions import REFIT_KEYS_FILE, STATISTICS_FILE, TRAIN_KEYS_FILE, Version
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data.dataset import ARROW_TYPES, ROW_KEY, Label
from trainer_module.export.runtime import RefusedInputError
from trainer_module.export.served import ServedModel
from trainer_module.metrics.base import Outputs
from trainer_module.task import Task

_LEAST_UNSEEN_SHARE = 0.1


class Baseline:
    """A pushed version, which predicts on rows that were read and split for a later run.

    It reads each column as it did in training. With `may_have_seen_rows`, it skips the rows that it
    was trained on. If the version was refitted, its judged model predicts unless `as_served`.
    `label_change` says how today's label differs from the one that it learned.
    """

    def __init__(
        self,
        version: Version,
        may_have_seen_rows: bool,
        rows_layout: Layout | None = None,
        as_served: bool = False,
        label_change: LabelChange | None = None,
    ) -> None:
        self._folder = version.folder if as_served else version.judged_model
        self._version, self._is_refit = version, as_served and version.is_refitted
        self._may_have_seen_rows = may_have_seen_rows
        self._rows_layout, self._label_change = rows_layout, label_change or LabelChange()

    @property
    def label(self) -> Label:
        return self._model.description.dataset.label

    def score(
        self,
        rows: pa.RecordBatch,
        task: Task,
        predict: Callable[[pa.RecordBatch], Outputs] | None = None,
    ) -> tuple[np.ndarray, Outputs]:
        """Returns a mask of the rows that it was not trained on, and its outputs for those.

        `predict` stands in for the stored model, as an export of it does.
        Raises `ValueError`, with a cause that users can read, if it cannot score these rows.
        """
        layout = self._version.layout
        if layout is None:
            folder = portable(self._version.folder)
            raise ValueError(
                f"another program pushed it; make it the baseline with `headrace submit CONFIG "
                f"{folder}`, and then run again"
            )
        if self._rows_layout and (
            change := remapped_labels(layout, self.label, self._rows_layout, task.dataset.label)
        ):
            raise ValueError(change)
        if change := self._label_change.reason:
            raise ValueError(change)
        if not (is_unseen := self.are_unseen(rows)).any():
            return is_unseen, {}
        outputs = (predict or self._model.predict)(self.features_of(rows.filter(is_unseen)))
        outputs = task.comparable(outputs, self._model.description.dataset)
        if rescale := self._label_change.rescale:
            outputs = {**outputs, "prediction": rescale(outputs["prediction"])}
        return is_unseen, outputs

    def features_of(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the model's columns, typed and spelled as they were in its training."""
        assert self._version.layout
        names = [column.name for column in self._model.features]
        return self._categories.respelled(as_read_by(self._version.layout, names, rows))

    def are_unseen(self, rows: pa.RecordBatch) -> np.ndarray:
        """Returns a mask of the rows that it was not trained on."""
        is_unseen, record = np.ones(len(rows), bool), self._version.record
        if not (self._may_have_seen_rows and record):
            return is_unseen
        layout, files = record.layout, [TRAIN_KEYS_FILE]
        if self._is_refit and (time := layout.split.time):
            last = record.stages["ExampleGen"].details["periods"]["test"][1]
            return as_times(as_read_by(layout, [time], rows)[0]) > last
        if self._is_refit and not (self._version.folder / REFIT_KEYS_FILE).exists():
            return ~is_unseen  # It may have seen any of them.
        for keys in self._keys_in(layout, rows):
            for file in files + [REFIT_KEYS_FILE] * self._is_refit:
                seen = np.load(self._version.folder / file, mmap_mode="r")
                is_unseen &= seen[np.searchsorted(seen, keys) % len(seen)] != keys
        return is_unseen

    def has_seen_nearly_all(self, batches: Iterable[pa.RecordBatch], least_rows: int) -> bool:
        """Returns whether too few of these rows are new to it for a comparison on them alone."""
        try:
            is_unseen = np.concatenate([self.are_unseen(rows) for rows in batches])
        except ValueError:  # `score` reports the same cause.
            return False
        return bool(is_unseen.sum() < max(least_rows, _LEAST_UNSEEN_SHARE * len(is_unseen)))

    def are_accepted(self, rows: pa.RecordBatch, task: Task) -> np.ndarray:
        """Returns a mask that leaves out the new categories and missing values that it refuses."""
        novelties = [mask for mask in self._novelties(rows) if mask.any()]
        counts = sum(novelties, np.zeros(len(rows), int))
        for is_novel in novelties:
            with suppress(RefusedInputError):  # If it takes these rows, the cause is elsewhere.
                self.score(rows.filter(is_novel & (counts == 1)), task)
                counts -= is_novel
        return counts == 0

    def _novelties(self, rows: pa.RecordBatch) -> Iterator[np.ndarray]:
        """Yields masks of the rows that have a new category in a column, or newly lack a value."""
        layout, file = self._version.layout or Layout(), self._version.folder / STATISTICS_FILE
        known, train = KnownCategories.read(self._folder, file, layout), Statistics.read(file)
        columns = [column for column in self._model.features if column.name in train.columns]
        features = self._categories.respelled(as_read_by(layout, [c.name for c in columns], rows))
        for column, values in zip(columns, features.columns, strict=True):
            is_missing = values.is_null().to_numpy(zero_copy_only=False)
            if column.type == "category":
                yield ~(is_missing | known.are_known(column.name, values))
            if not train.missing_share(column.name):
                yield is_missing

    def _keys_in(self, layout: Layout, rows: pa.RecordBatch) -> list[np.ndarray]:
        """Returns the keys that the rows could have had when they were read with `layout`."""
        names, ours = layout.key_columns, self._rows_layout
        keys = [rows[ROW_KEY].to_numpy()] if ours and ours.key_columns == names else []
        if keys and not set(names) <= set(rows.schema.names):
            return keys
        return keys + possible_keys(as_read_by(layout, names, rows), names)

    @cached_property
    def _model(self) -> ServedModel:
        return ServedModel.at(self._folder)

    @cached_property
    def _categories(self) -> KnownCategories:
        known = KnownCategories.of(self._version)
        if self._rows_layout:
            known.expect_rows_of(self._rows_layout)
        return known


def as_read_by(layout: Layout, names: Sequence[str], rows: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the named columns with the types that `layout` gives them."""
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
    values, is_bad, _ = convert_column(rows[column.name], column, layout, spelling)
    if is_bad.true_count > len(rows) / 2:
        raise ValueError(f'it needs "{column.name}" to be a {column.type}, which it no longer is')
    return values
