"""Notices a column that gives the label away."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pipeline.records.layout import Layout
from trainer_module.durations import as_times

_FEWEST_ROWS = 50
_MOST_CLASSES = 100
_SUSPICIOUS = 0.9


def leak_warnings(sample: pa.RecordBatch, layout: Layout) -> Iterator[str]:
    label = layout.label
    sample = sample.filter(sample[label.name].is_valid())
    if len(sample) < _FEWEST_ROWS:
        return
    if label.type == "number":
        target = sample[label.name].to_numpy()[:, None]
    else:
        classes = np.minimum(_codes(sample[label.name]), _MOST_CLASSES)
        target = np.eye(classes.max() + 1, dtype=np.float32)[classes]
    for column in layout.columns:
        if column.role == "feature":
            share = _explained(_codes(sample[column.name]), target)
            if share >= _SUSPICIOUS:
                yield (
                    f'The column "{column.name}" alone predicts "{label.name}" almost perfectly. '
                    "If it is not known at prediction time, list it in data.ignore."
                )


def _codes(values: pa.Array) -> np.ndarray:
    if values.type == pa.float64() or pa.types.is_timestamp(values.type):
        numbers = as_times(values)
        edges = np.sort(numbers)[:: max(len(numbers) // 200, 5)]
        return np.searchsorted(edges, numbers) + np.searchsorted(edges, numbers, side="right")
    return values.dictionary_encode(null_encoding="encode").indices.to_numpy()


def _explained(codes: np.ndarray, target: np.ndarray) -> float:
    """The share of the label's variance that the other rows with the same code predict."""
    target = target - target.mean(axis=0)
    sums = np.stack([np.bincount(codes, column) for column in target.T], axis=1)
    others = np.bincount(codes)[codes, None] - 1
    # A number's own bin can be too small to predict from, which says nothing about the column.
    has_others = others[:, 0] > 0
    if has_others.mean() < 0.5 or not target.any():
        return 0.0
    predicted = (sums[codes] - target)[has_others] / others[has_others]
    return float(1 - np.square(target[has_others] - predicted).mean() / np.square(target).mean())
