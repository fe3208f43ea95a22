"""Reads `gate.baseline`, a column with the predictions of a model that Headrace does not run."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import SettingError
from pipeline.data.survey import Survey
from pipeline.data.tables.reader import convert_column
from pipeline.data.tables.values.cells import Spelling, as_text
from pipeline.workspace.config.columns import unknown_column
from pipeline.workspace.records.layout import Layout
from trainer_module.data.dataset import Label

_KEY = "gate.baseline"


def baseline_problems(name: str | None, found: Survey | None) -> Iterator[SettingError]:
    """Yields an error if the column is unknown, is a feature, or cannot hold predictions."""
    if not (name and found):
        return
    if (own := found.dataset().label).several or own.has_tags:
        problem = f"compares one class or one number, but data.label has {own.kind}."
        yield SettingError(_KEY, f"{problem} Put the other model's scores in gate.floors.")
        return
    column, label = found.layout.by_name.get(name), found.layout.label
    if column is None:
        yield unknown_column(_KEY, name, list(found.layout.by_name), "the data")
    elif column.role != "ignored" or not all(own.is_plain for own in found.layout.columns):
        yield SettingError(
            _KEY, f'"{name}" must be a column of a table that the model does not use.'
        )
    elif label.type == "number" and column.type != "number":
        yield SettingError(_KEY, f'the label is a number, but "{name}" is a {column.type}.')
    elif label.type != "number" and found.is_representative:
        values = found.sample[name].drop_null()
        is_probability = (
            column.type == "number" and len(found.classes) == 2 and _are_probabilities(values)
        )
        named = pc.is_in(_as_classes(values, found.layout), pa.array(found.classes))
        if not is_probability and named.true_count < len(values) / 2:
            wanted = "the label's classes or, for two classes, the positive one's probability"
            yield SettingError(_KEY, f'"{name}" must hold {wanted}.')


def outside_outputs(
    values: pa.Array, layout: Layout, label: Label, positive: str | None, threshold: float = 0.5
) -> tuple[np.ndarray, dict[str, np.ndarray], bool]:
    """Turns the column into model outputs.

    Returns a mask of the rows that have a prediction, the outputs for those rows, and whether they
    are real scores and not only classes.
    """
    is_given, values = values.is_valid().to_numpy(False), values.drop_null()
    if not label.classes:
        return is_given, {"prediction": values.to_numpy()}, True
    classes = np.array(label.classes, object)
    if positive is not None and values.type == pa.float64() and _are_probabilities(values):
        chance, place = values.to_numpy(), label.classes.index(positive)
        chances = np.column_stack([1 - chance, chance] if place else [chance, 1 - chance])
        chosen = classes[np.where(chance >= threshold, place, 1 - place)]
        has_scores = bool(((chance > 0) & (chance < 1)).any())
        if has_scores or layout.label.spelled_as != "number":
            return is_given, {"prediction": chosen, "probabilities": chances}, has_scores
    named = _as_classes(values, layout).fill_null("").to_numpy(False)
    return (
        is_given,
        {"prediction": named, "probabilities": 1.0 * (named[:, None] == classes)},
        False,
    )


def _are_probabilities(values: pa.Array) -> bool:
    return not len(values) or 0 <= pc.min(values).as_py() <= pc.max(values).as_py() <= 1


def _as_classes(values: pa.Array, layout: Layout) -> pa.Array:
    return convert_column(as_text(values), layout.label, layout, Spelling()).values
