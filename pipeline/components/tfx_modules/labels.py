"""Finds out what `preprocessing_fn` makes of the label, by applying the graph to each value."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from headrace_common.errors import SettingError, listing
from trainer_module.data.dataset import Dataset, Label, row_groups
from trainer_module.export.outside.class_order import numbers_of

_TRIED_NUMBERS = 64

_Outputs = Mapping[str, np.ndarray]


def rows_with_each_label(examples: Path, dataset: Dataset) -> pa.RecordBatch:
    """Returns copies of one train row, each with another class or with another label's number."""
    rows, label = next(row_groups(examples, dataset.shards_of("train"))).load(), dataset.label
    values = np.array(_trained_classes(label)) if label.classes else np.unique(rows[label.name])
    if not label.classes:
        values = np.unique(np.quantile(values, np.linspace(0, 1, _TRIED_NUMBERS), method="nearest"))
    copies = rows.take(np.zeros(len(values), int))
    return copies.set_column(rows.schema.get_field_index(label.name), label.name, pa.array(values))


def label_outputs(outputs: _Outputs, label: Label, label_key: str | None) -> dict[str, np.ndarray]:
    """Returns the outputs that may be the transformed label: those that change with the label."""
    changing = {n: own for n, own in outputs.items() if not np.allclose(own, own[0], 0, 0, True)}
    likely = re.compile(f"{re.escape(label.name)}|label|target", re.IGNORECASE)
    stated = [name for name in changing if name == label_key]
    named = [name for name in changing if likely.search(name) and "weight" not in name.lower()]
    return {name: changing[name] for name in stated or named or changing}


def class_order(outputs: _Outputs, label: Label) -> list[str] | None:
    """Returns the class that each position of the model's output stands for, or "" for none.

    It returns None if the graph leaves the classes as they are, or does not settle their order.
    """
    classes, numbers, orders = _trained_classes(label), numbers_of(label), []
    for values in outputs.values():
        positions = values[:, 0] if values.shape[1] == 1 else values.argmax(axis=1)
        if values.shape[1] == 1 and positions.tolist() == [numbers.get(own) for own in classes]:
            return None
        known = positions[positions >= 0]
        if len(set(known.tolist())) == len(known) and not (known % 1).any():
            by_position = dict(zip(positions.tolist(), classes, strict=True))
            width = int(known.max(initial=0)) + 1
            orders.append([by_position.get(n, "") for n in range(min(width, 2 * len(classes)))])
    if outputs and not orders:
        raise _needs_label_key(outputs, label)
    return orders[0] if orders and orders.count(orders[0]) == len(orders) else None


def numbered_order(label: Label) -> list[str] | None:
    """Returns the classes by number, if they are 0, 1 and so on, as Keras's losses take them."""
    numbers = numbers_of(label) if all(name.isdigit() for name in label.classes) else {}
    is_numbered = numbers and sorted(numbers.values()) == list(range(len(numbers)))
    return sorted(numbers, key=numbers.__getitem__) if is_numbered else None


def require_same_numbers(outputs: _Outputs, label: Label, numbers: np.ndarray) -> None:
    """Asks for `task.label_key` if the graph changes these `numbers` of the label."""
    singles = [values[:, 0] for values in outputs.values() if values.shape[1] == 1]
    if outputs and not any(np.allclose(values, numbers, 1e-6, 0) for values in singles):
        raise _needs_label_key(outputs, label)


def _needs_label_key(outputs: _Outputs, label: Label) -> SettingError:
    return SettingError(
        "task.label_key",
        f'preprocessing_fn makes {listing(outputs)} from "{label.name}", and the model cannot be '
        f'scored against "{label.name}" itself. Name the output that the model learns.',
    )


def _trained_classes(label: Label) -> list[str]:
    return [name for name, count in label.class_counts.items() if count]
