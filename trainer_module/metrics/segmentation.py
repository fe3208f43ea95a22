"""Scores of a predicted class for each pixel."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy import sparse

from trainer_module.data import arrays
from trainer_module.metrics import names
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.classification import Confusion
from trainer_module.metrics.sums import Totals


class Pixels(Confusion):
    """Scores of the pixels whose class is known. F1 is weighted by each class's pixels."""

    names = names.SEGMENTATION

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> sparse.sparray:
        entries = []
        for index, mask in enumerate(arrays.of_column(rows[self._label.name])):
            predicted = outputs["prediction"][index][: mask.shape[0], : mask.shape[1]]
            pairs = self._positions(mask) * self._cells + self._positions(predicted)
            cells, counts = np.unique(pairs[mask >= 0], return_counts=True)
            entries.append((counts, np.full(len(cells), index), cells))
        counts, places, cells = map(np.concatenate, zip(*entries, strict=True))
        return sparse.coo_array((counts, (places, cells)), shape=(len(rows), self.width))

    def values_of(self, totals: Totals) -> Sequence[float]:
        hits, true, predicted = self._margins(totals)
        averaged, total = self._averaged(true, predicted), true.sum()
        hits, true, predicted = hits[averaged], true[averaged], predicted[averaged]
        accuracy, by_chance = hits.sum() / total, true @ predicted / total**2
        return [
            (hits / (true + predicted - hits)).sum() / len(averaged),
            accuracy,
            true @ (2 * hits / (true + predicted)) / total,
            (accuracy - by_chance) / (1 - by_chance),
        ]

    def _positions(self, ids: np.ndarray) -> np.ndarray:
        codes = np.array([self._label.codes[name] for name in self._label.classes])
        order = codes.argsort()
        nearest = order[np.searchsorted(codes, ids, sorter=order) % len(codes)]
        return np.where(codes[nearest] == ids, nearest, len(codes))
