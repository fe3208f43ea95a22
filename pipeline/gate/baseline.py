"""The version that a candidate is compared with."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from pipeline.gate.relabelling import remapped_labels
from pipeline.records.layout import ColumnLayout, Layout
from pipeline.registry.known_categories import KnownCategories
from pipeline.registry.versions import TRAIN_KEYS_FILE, Version
from pipeline.tables.cells import Spelling
from pipeline.tables.reader import convert_column
from pipeline.tables.row_keys import possible_keys
from trainer_module.dataset import ARROW_TYPES, Label
from trainer_module.metrics.base import Outputs
from trainer_module.served import ServedModel
from trainer_module.task import Task


class Baseline:
    """The live version, given rows that were read and split for the candidate."""

    def __init__(
        self,
        version: Version,
        may_have_seen_rows: bool,
        rows_layout: Layout | None = None,
        as_served: bool = False,
    ) -> None:
        """Of a refitted version, the judged model is scored unless `as_served`."""
        self._folder = version.folder if as_served else version.judged_model
        self._version = version
        self._may_have_seen_rows = may_have_seen_rows
        self._rows_layout = rows_layout

    @property
    def label(self) -> Label:
        return self._model.description.dataset.label

    def score(self, rows: pa.RecordBatch, task: Task) -> tuple[np.ndarray, Outputs]:
        """Returns which rows it was not trained on, and its outputs for those."""
        layout = self._version.layout
        if layout is None:
            raise ValueError(f"{self._version.folder} has no Headrace record")
        if self._rows_layout and (
            change := remapped_labels(layout, self.label, self._rows_layout, task.dataset.label)
        ):
            raise ValueError(change)
        is_unseen = np.ones(len(rows), bool)
        if self._may_have_seen_rows:
            hashed = _as_read_by(layout, layout.key_columns, rows)
            for keys in possible_keys(hashed, layout.key_columns):
                nearest = np.searchsorted(self._train_keys, keys) % len(self._train_keys)
                is_unseen &= self._train_keys[nearest] != keys
        if not is_unseen.any():
            return is_unseen, {}
        names = [column.name for column in self._model.features]
        features = _as_read_by(layout, names, rows.filter(is_unseen))
        outputs = self._model.predict(self._categories.respelled(features))
        return is_unseen, task.comparable(outputs, self._model.description.dataset)

    @cached_property
    def _model(self) -> ServedModel:
        return ServedModel.at(self._folder)

    @cached_property
    def _categories(self) -> KnownCategories:
        return KnownCategories.of(self._version)

    @cached_property
    def _train_keys(self) -> np.ndarray:
        return np.load(self._version.folder / TRAIN_KEYS_FILE, mmap_mode="r")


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
    values, is_bad, _ = convert_column(rows[column.name], column, layout, spelling)
    if is_bad.true_count > len(rows) / 2:
        raise ValueError(f'it needs "{column.name}" to be a {column.type}, which it no longer is')
    return values
