"""Loads an export by itself, as TF Serving does, and holds it to the evaluated predictions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from trainer_module import arrays
from trainer_module.dataset import Column
from trainer_module.errors import HeadraceError
from trainer_module.literal_paths import literal_path
from trainer_module.metrics.base import Outputs
from trainer_module.model_files import DESCRIPTION, WARM_UP, ModelDescription
from trainer_module.tensors import canonical
from trainer_module.tf_examples import to_tf_examples

_MOST_ROWS = 8


class BrokenExportError(HeadraceError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"The model was not pushed: loaded by itself, {problem}.")


def verify_export(folder: Path, rows: pa.RecordBatch, expected: Sequence[Outputs]) -> None:
    """The first row's requests are kept, for TF Serving to warm up with."""
    features = ModelDescription.read(folder / DESCRIPTION).dataset.features()
    by_row = [
        _requests(rows[index : index + 1], features) for index in range(len(rows))[:_MOST_ROWS]
    ]
    try:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            graph = tf.compat.v1.saved_model.loader.load(session, ["serve"], literal_path(folder))
            for requests, outputs in zip(by_row, expected, strict=False):
                for name, inputs in requests.items():
                    signature = graph.signature_def[name]
                    feed = {signature.inputs[key].name: value for key, value in inputs.items()}
                    found = session.run({k: v.name for k, v in signature.outputs.items()}, feed)
                    _require_equal(name, found, outputs)
    except (tf.errors.OpError, OSError, ValueError, RuntimeError) as error:
        raise BrokenExportError(f"it fails: {str(error).strip().splitlines()[0]}") from error

    with tf.io.TFRecordWriter(str(folder / WARM_UP)) as writer:
        for name, inputs in by_row[0].items():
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
