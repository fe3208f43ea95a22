"""Scores of a label whose cells are lists of tags."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from trainer_module.data.dataset import Label
from trainer_module.metrics import names
from trainer_module.metrics.base import ClassScores, Mean, Metric, Outputs
from trainer_module.metrics.classification import SMALLEST_PROBABILITY, class_ids
from trainer_module.metrics.sums import Totals

SEPARATOR = "\n"
"""Stands between the tags of one row where they are one string, as in a model's `prediction`."""


def tag_lists(cells: pa.Array | np.ndarray) -> pa.Array:
    """Returns lists of tags, given such lists or strings that have a line for each tag."""
    if isinstance(cells, pa.Array) and pa.types.is_list(cells.type):
        return cells
    lines = pa.array(cells, pa.string())
    lists = pc.split_pattern(lines, SEPARATOR)
    return pc.if_else(pc.equal(lines, ""), pa.scalar([], lists.type), lists)


def tag_matrix(cells: pa.Array | np.ndarray, tags: Sequence[str]) -> sparse.csr_array:
    """Returns a 1 for each tag of each row. An extra last column counts the row's other tags."""
    lists = tag_lists(cells)
    places = pc.list_parent_indices(lists).to_numpy(), class_ids(lists.flatten(), tags)
    return sparse.csr_array((np.ones(len(places[0])), places), (len(lists), len(tags) + 1))


class TagDecisions(Metric):
    """F1, precision and recall over all tags of all rows; the mean of the tags' own F1; and the
    share of rows that are wholly right. A tag that the model does not know counts as missed.
    """

    names = names.TAG_DECISIONS

    def __init__(self, label: Label) -> None:
        self._label = label
        self._cells = len(label.classes) + 1
        self.width = 3 * self._cells + 2

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.sparray:
        true, predicted = (
            tag_matrix(cells, self._label.classes)
            for cells in (rows[self._label.name], outputs["prediction"])
        )
        hits = sparse.csr_array(true * predicted * (np.arange(self._cells) < self._cells - 1))
        is_exact = (true + predicted - 2 * hits).sum(axis=1) == 0
        whole_rows = sparse.csr_array(np.column_stack([is_exact, np.ones(len(rows))]))
        return sparse.hstack([hits, true, predicted, whole_rows])

    def values(self, sums: np.ndarray) -> Sequence[float]:
        hits, true, predicted = self.counts(sums)
        is_used = (true + predicted)[:-1] > 0
        each = (2 * hits / (true + predicted))[:-1][is_used]
        return [
            2 * hits.sum() / (true.sum() + predicted.sum()),
            each.sum() / np.float64(len(each)),
            np.nan_to_num(hits.sum() / predicted.sum()),
            hits.sum() / true.sum(),
            sums[-2] / sums[-1],
        ]

    def by_class(self, totals: Totals) -> ClassScores:
        hits, true, predicted = self.counts(totals.dense(self.width))[:, :-1]
        return ClassScores("f1", self._label.classes, 2 * hits / (true + predicted), true)

    def counts(self, sums: np.ndarray) -> np.ndarray:
        """Returns each tag's correct, true and predicted counts, without rounding's leftovers."""
        return np.where(sums[:-2] > 1e-12, sums[:-2], 0).reshape(3, self._cells)


def tag_metrics(label: Label) -> list[Metric]:
    def log_loss(rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        """Adds up the log loss of each tag's yes or no."""
        is_true = tag_matrix(rows[label.name], label.classes)[:, :-1].toarray() > 0
        given = np.where(is_true, outputs["probabilities"], 1 - outputs["probabilities"])
        return -np.log(np.maximum(given, SMALLEST_PROBABILITY)).sum(axis=1, dtype=np.float64)

    return [TagDecisions(label), Mean(names.LOG_LOSS[0], log_loss, lower_is_better=True)]
