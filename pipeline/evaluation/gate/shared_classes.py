"""Narrows rows and outputs to the classes, tags or labels that both models learned.

The live model is always wrong on a new class, and that gain would hide a loss on the others.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer_module.data import arrays
from trainer_module.data.dataset import Dataset, Label
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.classification import class_ids
from trainer_module.metrics.labels import by_label, named_for, unanswered
from trainer_module.metrics.tags import SEPARATOR, tag_lists

_NO_CLASS = -1
_CROWD = 4  # The index of a box's crowd flag, which keeps it out of every score.


def shared_with(dataset: Dataset, live: Label) -> "SharedClasses":
    """Returns what narrows this kind of label, for a rival that learned it as `live`."""
    if dataset.label.several:
        return _SharedLabels(dataset, live)
    return (_SharedTags if dataset.label.has_tags else SharedClasses)(dataset, live)


class SharedClasses:
    def __init__(self, dataset: Dataset, live: Label) -> None:
        self._label = label = dataset.label
        self.new = [c for c, n in label.class_counts.items() if n and not live.class_counts.get(c)]
        self._type = dataset.column(label.name).type if self.new else None

    @property
    def narrows(self) -> bool:
        """Whether anything must be left out of the comparison."""
        return bool(self.new)

    def rival_choices(self, outputs: Outputs) -> Outputs:
        """Returns what is scored of the rival's outputs."""
        return outputs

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


class _SharedTags(SharedClasses):
    """Leaves out the new tags, and those that are gone, which only the rival would get wrong."""

    def __init__(self, dataset: Dataset, live: Label) -> None:
        super().__init__(dataset, live)
        self._left_out = [*self.new, *(set(live.classes) - set(self._label.classes))]

    @property
    def narrows(self) -> bool:
        return bool(self._left_out)

    def truth(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        name = self._label.name
        return rows.drop_columns(name).append_column(name, self._narrowed(rows[name]))

    def choices(self, outputs: Outputs) -> Outputs:
        lines = pc.binary_join(self._narrowed(outputs["prediction"]), SEPARATOR)
        chances = outputs["probabilities"] * ~np.isin(self._label.classes, self.new)
        return {**outputs, "prediction": lines.to_numpy(False), "probabilities": chances}

    def rival_choices(self, outputs: Outputs) -> Outputs:
        return self.choices(outputs)

    def _narrowed(self, cells: pa.Array | np.ndarray) -> pa.Array:
        lists = tag_lists(cells)
        is_kept = class_ids(lists.flatten(), self._left_out) == len(self._left_out)
        counts = np.bincount(pc.list_parent_indices(lists).to_numpy()[is_kept], None, len(lists))
        ends = pa.array(np.r_[0, counts.cumsum()], pa.int32())
        return pa.ListArray.from_arrays(ends, lists.flatten().filter(is_kept))


class _SharedLabels(SharedClasses):
    """Leaves a label that the rival lacks out of the means over the labels."""

    def __init__(self, dataset: Dataset, live: Label) -> None:
        super().__init__(dataset, live)
        learned = {own.name for own in live.each}
        self.new = [own.name for own in self._label.several if own.name not in learned]

    def truth(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return rows

    def choices(self, outputs: Outputs) -> Outputs:
        narrowed: Outputs = {}
        for label, own in by_label(outputs, self._label):
            kept = unanswered(label, len(own["prediction"])) if label.name in self.new else own
            narrowed |= named_for(kept, label)
        return narrowed


def _replaced(rows: pa.RecordBatch, name: str, cells: list[np.ndarray]) -> pa.RecordBatch:
    column = pa.array(map(arrays.encode, cells), pa.large_binary())
    return rows.drop_columns(name).append_column(name, column)
