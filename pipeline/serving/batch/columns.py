"""Turns a model's outputs into the columns that `predict` adds to its input."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.values import cells
from pipeline.workspace.records.layout import ColumnLayout, Layout, TagSpelling
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.labels import by_label
from trainer_module.metrics.names import output_name
from trainer_module.metrics.tags import tag_lists


def with_predictions(
    rows: dict[str, pa.Array], outputs: Outputs, layout: Layout, label: Label, as_lists: bool
) -> pa.RecordBatch:
    """Appends the outputs to the rows. An input column of the same name gets `_input` added.

    Without `as_lists`, tags are joined as the training data joined them, if it did.
    """
    added: dict[str, pa.Array] = {}
    for own, answers in by_label(outputs, label):
        name = output_name("prediction", own.name) if label.several else "prediction"
        column = layout.by_name[own.name] if label.several else layout.label
        if own.has_tags:
            added[name] = _tags(answers["prediction"], None if as_lists else column.tags)
        else:
            added[name] = _in_own_spelling(_as_column(answers["prediction"]), column)
        if label.several:
            names = (output_name(name, own.name) for name in ("probability", *sorted(answers)))
            added |= {n: _as_column(outputs[n]) for n in names if n in outputs and n not in added}
        elif "probabilities" in answers:
            by_class = zip(own.classes, answers["probabilities"].T, strict=True)
            added |= {output_name("probability", n): pa.array(values) for n, values in by_class}
    others = (name for name in outputs if name not in (*added, "probabilities"))
    added |= {name: _as_column(outputs[name]) for name in others}
    kept = {f"{name}_input" if name in added else name: column for name, column in rows.items()}
    return pa.RecordBatch.from_pydict(kept | added)


def _as_column(values: np.ndarray) -> pa.Array:
    return pa.array(values if values.ndim == 1 else values.tolist())


def _tags(predictions: np.ndarray, spelling: TagSpelling | None) -> pa.Array:
    lists = tag_lists(predictions)
    if spelling and spelling.separators and not spelling.has_brackets:
        return pc.binary_join(lists, spelling.separators[0])
    return lists


def _in_own_spelling(predictions: pa.Array, column: ColumnLayout) -> pa.Array:
    if column.type == "number" or pa.types.is_nested(predictions.type):
        return predictions
    texts = predictions.cast(pa.string())
    if column.spelled_as == "number":
        numbers = texts.cast(pa.float64())
        return numbers if pc.match_substring(texts, ".").true_count else numbers.cast(pa.int64())
    return cells.parse_booleans(texts) if column.boolean_words == ("false", "true") else texts
