"""Loads an export by itself, as TF Serving does, and holds it to the evaluated predictions."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from headrace_common.errors import HeadraceError
from headrace_common.literal_paths import literal_path
from pipeline.registry.fresh_process import LoadError, outputs_elsewhere
from trainer_module.data import arrays
from trainer_module.data.dataset import ARROW_TYPES, Column
from trainer_module.data.graph_ops import require_harmless
from trainer_module.data.tensors import canonical
from trainer_module.data.tf_examples import to_tf_examples
from trainer_module.export.model_files import DESCRIPTION, WARM_UP, ModelDescription
from trainer_module.export.served import cause_of
from trainer_module.metrics.base import Outputs

_MOST_ROWS = 8


class BrokenExportError(HeadraceError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"The model was not pushed: loaded by itself, {problem}.")


def verify_export(folder: Path, rows: pa.RecordBatch, expected: Sequence[Outputs]) -> None:
    """A sound model gets requests for TF Serving to warm up with, from a row that is made up."""
    require_harmless(folder)
    features = ModelDescription.read(folder / DESCRIPTION).dataset.features()
    warm_up = _requests(_made_up(rows, features), features)
    calls = [
        (call, outputs)
        for index, outputs in enumerate(expected[:_MOST_ROWS])
        for call in _requests(rows[index : index + 1], features).items()
    ]
    try:
        asked = [*(call for call, _ in calls), *warm_up.items()]
        found = outputs_elsewhere(literal_path(folder.absolute()), asked)
    except LoadError as error:
        raise BrokenExportError(f"it fails: {cause_of(str(error))}") from error
    for ((signature, _), outputs), own in zip(calls, found, strict=False):
        _require_equal(signature, own, outputs)
    _write_warm_up(folder, warm_up)


def _made_up(rows: pa.RecordBatch, features: Sequence[Column]) -> pa.RecordBatch:
    """A row of the same shapes that has nothing else of the real ones."""
    cells = {}
    for column in features:
        if column.type == "array":
            cell = arrays.encode(np.zeros_like(arrays.of_column(rows[column.name])[0]))
        elif column.band_levels:
            cell = arrays.encode(np.zeros((64, 64, column.bands), np.float32))
        elif column.type == "image":
            Image.new("RGB", (64, 64), "gray").save(picture := io.BytesIO(), "PNG")
            cell = picture.getvalue()
        cells[column.name] = pa.array([None if column.is_plain else cell], ARROW_TYPES[column.type])
    return pa.record_batch(cells)


def _write_warm_up(folder: Path, requests: dict[str, dict[str, np.ndarray]]) -> None:
    with tf.io.TFRecordWriter(str(folder / WARM_UP)) as writer:
        for name, inputs in requests.items():
            request = predict_pb2.PredictRequest(model_spec={"signature_name": name})
            for key, value in inputs.items():
                request.inputs[key].CopyFrom(tf.make_tensor_proto(value))
            entry = prediction_log_pb2.PredictionLog(predict_log={"request": request})
            writer.write(entry.SerializeToString(deterministic=True))


def _requests(row: pa.RecordBatch, features: Sequence[Column]) -> dict[str, dict[str, np.ndarray]]:
    """For each signature."""
    columns = {}
    for column in features:
        cells = canonical(row[column.name], column).to_numpy(zero_copy_only=False)
        columns[column.name] = arrays.decode(cells[0])[None] if column.type == "array" else cells
    example = tf.train.Example.FromString(to_tf_examples(row, features)[0])
    serialized = np.array([example.SerializeToString(deterministic=True)], object)
    return {"serving_default": columns, "examples": {"examples": serialized}}


def _require_equal(signature: str, found: Outputs, expected: Outputs) -> None:
    for name, wanted in expected.items():
        ours = np.array(found[name].tolist())[0]
        if ours.shape != wanted.shape:
            is_equal = np.array(False)
        elif wanted.dtype.kind == "f":
            is_equal = np.isclose(ours, wanted, rtol=1e-3, atol=1e-3 * abs(wanted).max(initial=0))
        else:
            is_equal = ours == wanted
        # Another batch size rounds differently, which can swap two boxes or tip a pixel.
        if is_equal.mean() < 0.95:
            raise BrokenExportError(
                f'its signature {signature} gives another "{name}" than was evaluated'
            )
