"""Counts how often each class occurs in a label: in rows, in boxes or in pixels."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data import arrays

MOST_CLASSES, MOST_TAGS = 10_000, 1_000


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


def require_few_classes(label: ColumnLayout, classes: Collection[str]) -> None:
    if label.tags and len(classes) > MOST_TAGS:
        raise DataError(
            f'The label "{label.name}" has over {MOST_TAGS:,} tags, which is the limit. Keep only '
            "the commonest ones, or merge some with data.label_map."
        )
    if len(classes) > MOST_CLASSES:
        raise DataError(
            f'The label "{label.name}" has over {MOST_CLASSES:,} classes. '
            "If it is a quantity, make it a number in data.types."
        )


def are_labelled(rows: pa.RecordBatch, layout: Layout) -> np.ndarray:
    """Marks the rows that have a value in every label."""
    is_labelled = np.ones(len(rows), bool)
    for label in layout.labels:
        is_labelled &= rows[label.name].is_valid().to_numpy(False)
    return is_labelled


def rarest_classes(rows: pa.RecordBatch, layout: Layout) -> pa.Array | None:
    """Returns a code for each labelled row's rarest class, among all its labels or tags.

    Returns None if no label has classes.
    """
    owners, codes, used = [], [], 0
    for label in (label for label in layout.labels if label.type != "number"):
        values = rows[label.name]
        owners.append(pc.list_parent_indices(values) if label.tags else np.arange(len(rows)))
        values = values.flatten() if label.tags else values
        names = values.unique().sort()
        codes.append(used + pc.index_in(values, names).to_numpy())
        used += len(names)
    if not codes:
        return None
    found = np.concatenate(codes)
    ranks = np.argsort(np.argsort(np.bincount(found, minlength=used), kind="stable"))
    rarest = np.full(len(rows), used)
    np.minimum.at(rarest, np.concatenate(owners), ranks[found])
    return pa.array(rarest)
