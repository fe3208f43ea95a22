"""Turns a model's outputs into the columns that `predict` adds to its input."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.values import cells
from pipeline.serving.batch.model import VERSION_COLUMN, Model
from pipeline.workspace.records.layout import Layout
from trainer_module.metrics.base import Outputs


def with_predictions(
    rows: dict[str, pa.Array], outputs: Outputs, layout: Layout, classes: Sequence[str]
) -> pa.RecordBatch:
    """Appends the outputs to the rows. An input column of the same name gets `_input` added."""
    added = {"prediction": _in_own_spelling(_as_column(outputs["prediction"]), layout)}
    if "probabilities" in outputs:
        by_class = zip(classes, outputs["probabilities"].T, strict=True)
        added |= {f"probability_{name}": pa.array(values) for name, values in by_class}
    others = (name for name in outputs if name not in ("prediction", "probabilities"))
    added |= {name: _as_column(outputs[name]) for name in others}
    kept = {f"{name}_input" if name in added else name: column for name, column in rows.items()}
    return pa.RecordBatch.from_pydict(kept | added)


def with_version_of(model: Model, outputs: Outputs) -> Outputs:
    return outputs | {VERSION_COLUMN: np.full(len(outputs["prediction"]), model.version)}


def _as_column(values: np.ndarray) -> pa.Array:
    return pa.array(values if values.ndim == 1 else values.tolist())


def _in_own_spelling(predictions: pa.Array, layout: Layout) -> pa.Array:
    if layout.label.type == "number" or pa.types.is_nested(predictions.type):
        return predictions
    texts = predictions.cast(pa.string())
    if layout.label.spelled_as == "number":
        numbers = texts.cast(pa.float64())
        return numbers if pc.match_substring(texts, ".").true_count else numbers.cast(pa.int64())
    return cells.parse_booleans(texts) if layout.label.boolean_words == ("false", "true") else texts
