"""Narrows rows and outputs to the classes that both models learned.

The live model is always wrong on a new class, and that gain would hide a loss on the others.
"""

import numpy as np
import pyarrow as pa

from trainer_module.data import arrays
from trainer_module.data.dataset import Dataset, Label
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.classification import class_ids

_NO_CLASS = -1
_CROWD = 4  # The index of a box's crowd flag, which keeps it out of every score.


class SharedClasses:
    def __init__(self, dataset: Dataset, live: Label) -> None:
        self._label = label = dataset.label
        self.new = [c for c, n in label.class_counts.items() if n and not live.class_counts.get(c)]
        self._type = dataset.column(label.name).type if self.new else None

    def are_known(self, rows: pa.RecordBatch) -> np.ndarray:
        """Returns a mask of the rows whose class both models know.

        An image with boxes or a mask always counts as known, and `truth` narrows what it holds.
        """
        if self._type != "category":
            return np.ones(len(rows), bool)
        return ~self._are_new(rows[self._label.name])

    def truth(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the rows without the pixels and boxes of the new classes."""
        labels = rows[self._label.name] if self.new else None
        if self._type == "array":
            return _replaced(rows, self._label.name, self._without_new(arrays.of_column(labels)))
        if self._type == "categories" and labels is not None:
            boxes = [own.copy() for own in arrays.of_column(rows["boxes"])]
            for own, classes in zip(boxes, labels, strict=True):
                own[self._are_new(classes.values), _CROWD] = 1
            return _replaced(rows, "boxes", boxes)
        return rows

    def choices(self, outputs: Outputs) -> Outputs:
        """Returns what the candidate would predict if it had only the live model's classes."""
        predictions, classes = outputs["prediction"], np.array(self._label.classes, object)
        if self._type == "array":
            return {**outputs, "prediction": arrays.stacked(self._without_new(list(predictions)))}
        if self._type != "category" or predictions.dtype != object:
            return outputs
        is_new = self._are_new(pa.array(predictions, pa.string()))
        if "probabilities" not in outputs:
            return {**outputs, "prediction": np.where(is_new, "", predictions)}
        known = (outputs["probabilities"].astype(np.float64) + 1e-30) * ~np.isin(classes, self.new)
        return {
            **outputs,
            "prediction": np.where(is_new, classes[known.argmax(axis=1)], predictions),
            "probabilities": known / known.sum(axis=1, keepdims=True),
        }

    def _are_new(self, names: pa.Array) -> np.ndarray:
        return class_ids(names, self.new) < len(self.new)

    def _without_new(self, masks: list[np.ndarray]) -> list[np.ndarray]:
        codes = [self._label.codes[name] for name in self.new]
        return [np.where(np.isin(m, codes), _NO_CLASS, m.astype(np.int32)) for m in masks]


def _replaced(rows: pa.RecordBatch, name: str, cells: list[np.ndarray]) -> pa.RecordBatch:
    column = pa.array(map(arrays.encode, cells), pa.large_binary())
    return rows.drop_columns(name).append_column(name, column)
