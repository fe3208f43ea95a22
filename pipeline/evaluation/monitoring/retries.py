"""Tells a retry, which sends the same row again, from a new prediction for the same id."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from pandas.util import hash_array

from pipeline.evaluation.gate.importance import summary_of
from pipeline.evaluation.monitoring.labels import id_keys
from pipeline.workspace.records.prediction_log import ID, VERSION, inputs_in, outputs_in

TRAITS = np.dtype([("inputs", np.uint64), ("version", np.int64), ("output", np.float32)])
"""What two predictions are compared by. The output reveals a change in an unlogged column."""

_ROUNDING = 1e-3  # A model's output depends a little on the other rows of its batch.


def traits_of(rows: pa.RecordBatch, features: Iterable[str]) -> np.ndarray:
    """Returns the `TRAITS` of each logged row."""
    traits, inputs = np.zeros(len(rows), TRAITS), inputs_in(rows)
    for name in sorted(inputs.keys() & set(features)):
        traits["inputs"] = hash_array(traits["inputs"]) ^ _hashes(inputs[name])
    traits["version"] = rows[VERSION].to_numpy()
    if "prediction" not in (outputs := outputs_in(rows)):  # Each of several labels has its own.
        numbers = (np.abs(own) for own in outputs.values() if own.dtype.kind == "f")
        traits["output"] = sum(own.sum(axis=tuple(range(1, own.ndim))) for own in numbers)
    elif (summary := summary_of(outputs)) is not None:
        traits["output"] = summary
    return traits


def are_same_rows(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Compares traits pair by pair. Another version may answer the same row differently."""
    is_close = np.isclose(ours["output"], theirs["output"], _ROUNDING, _ROUNDING, equal_nan=True)
    return (ours["inputs"] == theirs["inputs"]) & (
        is_close | (ours["version"] != theirs["version"])
    )


def are_retries(keys: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """Returns a mask of the rows that repeat an earlier one with the same key."""
    order, found = np.lexsort((traits["inputs"], keys)), np.zeros(len(keys), bool)
    later, earlier = order[1:], order[:-1]
    found[later] = (keys[later] == keys[earlier]) & are_same_rows(traits[later], traits[earlier])
    return found


def without_retries(rows: pa.RecordBatch, features: Iterable[str]) -> pa.RecordBatch:
    """Drops the retries. Equal rows without an id all stay, because they may be different cases."""
    is_retry = are_retries(id_keys(rows[ID]), traits_of(rows, features))
    is_retry &= rows[ID].is_valid().to_numpy(False)
    return rows.filter(~is_retry) if is_retry.any() else rows


def _hashes(values: pa.Array) -> np.ndarray:
    if pa.types.is_floating(values.type):
        # The server logs a number with the digits that the model got, and `predict` with all.
        values = values.cast(pa.float32(), safe=False)
    texts = (values if values.type == pa.large_binary() else values.cast(pa.string())).fill_null("")
    return hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)
