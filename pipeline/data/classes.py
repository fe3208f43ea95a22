"""Counts how often each class occurs in a label: in rows, in boxes or in pixels."""

from collections import Counter

import numpy as np
import pyarrow as pa

from pipeline.workspace.records.layout import Layout
from trainer_module.data import arrays


def class_counts(labels: pa.Array, layout: Layout) -> Counter[str]:
    labels = labels.drop_null()
    if layout.label.type != "array":
        values = labels.flatten() if layout.label.type == "categories" else labels
        return Counter({e["values"]: e["counts"] for e in values.value_counts().to_pylist()})
    names = {code: name for name, code in layout.codes.items()}
    counts: Counter[str] = Counter()
    for mask in arrays.of_column(labels):
        for code, count in zip(*np.unique(mask[mask >= 0], return_counts=True), strict=True):
            counts[names.get(code, str(code))] += int(count)
    return counts
