"""Permutation importance: how much score a model loses when a raw column is shuffled."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from pipeline.workspace.records.reference import Importance, Reference
from trainer_module.data.dataset import joined
from trainer_module.export.runtime import RefusedInputError
from trainer_module.metrics.base import Outputs, Scorecard
from trainer_module.metrics.names import without_decision

_FEWEST_ROWS, _MOST_ROWS = 300, 5_000
_COLUMNS_A_CALL = 8


def summary_of(outputs: Outputs) -> np.ndarray | None:
    """Returns one number for each prediction, by which drift is measured, or None if none fits."""
    if (chances := outputs.get("probabilities")) is not None:
        return chances[:, 1] if chances.shape[1] == 2 else chances.max(axis=1)
    predicted = outputs.get("prediction", np.zeros((0, 0)))
    return predicted if predicted.ndim == 1 and predicted.dtype.kind == "f" else None


def importances(
    predict: Callable[[pa.RecordBatch], Outputs],
    rows: pa.RecordBatch,
    columns: Sequence[str],
    scorecard: Scorecard,
    metric: str,
    most_predictions: int,
) -> Reference:
    """Returns each column's permutation importance on a sample of the rows, largest first.

    A sample's cost hangs on a few dear rows, so the probabilities are scored in its place.
    """
    metric = without_decision(metric, scorecard.names)
    random = np.random.default_rng(0)
    count = int(np.clip(most_predictions // max(len(columns), 1), _FEWEST_ROWS, _MOST_ROWS))
    rows = rows.take(random.permutation(len(rows))[:count])

    def scored(outputs: Outputs) -> tuple[float, float]:
        score = scorecard.value(metric, scorecard.terms(rows, outputs).merged().total())
        return score, float(np.nanmean(scorecard.row_losses(rows, outputs)))

    (score, loss), found = scored(predict(rows)), []
    for start in range(0, len(columns), _COLUMNS_A_CALL):
        names = columns[start : start + _COLUMNS_A_CALL]
        for name, outputs in _outputs_of(predict, {n: _shuffled(rows, n, random) for n in names}):
            other, other_loss = scored(outputs)
            lost = np.nan_to_num([scorecard.gain(metric, score, other), other_loss - loss]).tolist()
            found.append(Importance(column=name, importance=lost[0], loss=lost[1]))
    found.sort(key=lambda own: (-own.importance, -own.loss))
    return Reference(
        metric=metric, score=score if math.isfinite(score) else None, rows=len(rows), columns=found
    )


def _outputs_of(
    predict: Callable[[pa.RecordBatch], Outputs], batches: Mapping[str, pa.RecordBatch]
) -> Iterator[tuple[str, Outputs]]:
    """Predicts for batches of one size in one call, and leaves out those that the model refuses.

    A team's model may fail on rows that cannot occur, such as an end before its start.
    """
    try:
        outputs = predict(joined(list(batches.values())))
    except RefusedInputError:
        for name, rows in batches.items() if len(batches) > 1 else ():
            yield from _outputs_of(predict, {name: rows})
        return
    for index, (name, rows) in enumerate(batches.items()):
        yield name, {n: values[index * len(rows) :][: len(rows)] for n, values in outputs.items()}


def _shuffled(rows: pa.RecordBatch, name: str, random: np.random.Generator) -> pa.RecordBatch:
    values = rows[name].take(random.permutation(len(rows)))
    return rows.set_column(rows.schema.get_field_index(name), name, values)
