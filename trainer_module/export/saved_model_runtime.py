"""The runtime for Headrace's own SavedModel, which `saved_model.export` writes."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import Message
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from headrace_common.literal_paths import literal_path
from trainer_module.data import arrays
from trainer_module.data.dataset import Column
from trainer_module.data.graph_ops import require_harmless
from trainer_module.data.tensors import canonical, dtype_of, signature_names
from trainer_module.data.tf_examples import to_tf_examples
from trainer_module.export.model_files import WARM_UP
from trainer_module.export.runtime import ModelError, RefusedInputError, Runtime
from trainer_module.export.session_loader import outputs_in_a_session
from trainer_module.metrics.base import Outputs

if TYPE_CHECKING:
    from trainer_module.tasks.supervised import SupervisedTask

_COLUMNS, _EXAMPLES = "serving_default", "examples"


class SavedModelRuntime(Runtime):
    """Calls the signature `serving_default` with columns, and `examples` with `tf.Example`."""

    def __init__(self, folder: Path, features: Sequence[Column]) -> None:
        self._folder, self._keywords = folder, signature_names(features)
        alike: dict[object, list[Column]] = defaultdict(list)
        for column in features:
            kind = (column.name,) if column.type == "array" else dtype_of(column).name
            alike[kind].append(column)
        self._stacks = [(_stack_of(own), [c.name for c in own]) for own in alike.values()]
        """The columns of one type are passed in one tensor. Each array has a tensor to itself."""
        require_harmless(folder)
        try:
            self._loaded = tf.saved_model.load(literal_path(folder))
        except tf.errors.OpError as error:
            raise ModelError(cause_of(error.message)) from error

    def run(self, columns: Mapping[str, np.ndarray]) -> Outputs:
        stacks = [
            tf.constant(np.array([columns[name] for name in names]), spec.dtype)
            for spec, names in self._stacks
        ]
        return _outputs_of(self._on_stacks, *stacks)

    @cached_property
    def _on_stacks(self) -> Callable[..., Any]:
        """Python spends more on passing a tensor for each column than the model does on one row."""
        signature, keywords = self._loaded.signatures[_COLUMNS], self._keywords
        specs, names = zip(*self._stacks, strict=True)

        def call(*stacks: tf.Tensor) -> Any:
            pairs = zip(chain(*names), chain(*map(tf.unstack, stacks)), strict=True)
            return signature(**{keywords[name]: values for name, values in pairs})

        return tf.function(call, autograph=False).get_concrete_function(*specs)

    def run_examples(self, examples: Sequence[bytes]) -> Outputs:
        given = tf.constant(list(examples), tf.string)
        try:
            return _outputs_of(partial(self._loaded.signatures[_EXAMPLES], examples=given))
        except UnicodeDecodeError:  # TensorFlow's own error quotes the bytes, which are not UTF-8.
            raise RefusedInputError("Could not parse a tf.Example.") from None

    def signatures(self) -> Mapping[str, Message]:
        saved = SavedModel.FromString((self._folder / "saved_model.pb").read_bytes())
        return dict(saved.meta_graphs[0].signature_def)

    def warm_up(self) -> Outputs:
        for record in tf.data.TFRecordDataset(str(self._folder / WARM_UP)):
            entry = prediction_log_pb2.PredictionLog.FromString(record.numpy())
            request = entry.predict_log.request
            inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
            if request.model_spec.signature_name == _EXAMPLES:
                outputs = self.run_examples(inputs["examples"].tolist())
            else:
                outputs = self.run(inputs)
        return outputs

    @classmethod
    def store_warm_up(cls, folder: Path, features: Sequence[Column], row: pa.RecordBatch) -> None:
        """Writes TF Serving's warm-up file, with one request for each signature."""
        with tf.io.TFRecordWriter(str(folder / WARM_UP)) as writer:
            for name, inputs in _inputs_by_signature(row, features).items():
                request = predict_pb2.PredictRequest(model_spec={"signature_name": name})
                for key, value in inputs.items():
                    request.inputs[key].CopyFrom(tf.make_tensor_proto(value))
                entry = prediction_log_pb2.PredictionLog(predict_log={"request": request})
                writer.write(entry.SerializeToString(deterministic=True))

    @classmethod
    def store_decision(cls, folder: Path, task: "SupervisedTask") -> None:
        """Replaces the constants that `heads.decisions.decision_constant` has put in the graph."""
        saved = SavedModel.FromString((path := folder / "saved_model.pb").read_bytes())
        functions = saved.meta_graphs[0].graph_def.library.function
        constants = [node for own in functions for node in own.node_def if node.op == "Const"]
        for name, values in task.head.decisions(task.calibration).items():
            nodes = [node for node in constants if node.name.rpartition("/")[2].startswith(name)]
            assert nodes, "The head that wrote the graph has given it this constant."
            for node in nodes:
                node.attr["value"].tensor.string_val[:] = [values.astype("<f8").tobytes()]
        path.write_bytes(saved.SerializeToString(deterministic=True))

    @classmethod
    def run_in_isolation(
        cls,
        folder: Path,
        features: Sequence[Column],
        rows: Sequence[pa.RecordBatch],
        run_elsewhere: Callable[..., Any],
    ) -> list[dict[str, Outputs]]:
        require_harmless(folder)
        requests = [_inputs_by_signature(row, features) for row in rows]
        calls = [call for request in requests for call in request.items()]
        path = literal_path(folder.absolute())
        try:
            found = iter(run_elsewhere(outputs_in_a_session, path, calls))
        except ChildProcessError as error:
            raise ModelError(cause_of(str(error))) from error
        return [{f"signature {name}": next(found) for name in request} for request in requests]


def _stack_of(columns: Sequence[Column]) -> tf.TensorSpec:
    first = columns[0]
    if first.type == "array":
        return tf.TensorSpec([1, None, *first.shape], first.dtype)
    return tf.TensorSpec([len(columns), None], dtype_of(first))


def _outputs_of(function: Callable[..., Any], *tensors: tf.Tensor) -> Outputs:
    try:
        outputs = function(*tensors)
    except tf.errors.InvalidArgumentError as error:
        raise RefusedInputError(cause_of(error.message)) from error
    except tf.errors.OpError as error:
        raise ModelError(cause_of(error.message)) from error
    return {name: tensor.numpy() for name, tensor in outputs.items()}


def cause_of(message: str) -> str:
    """Returns TensorFlow's error message on one line, without its stack of graph nodes."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    causes = [
        line
        for line in lines
        if not line.startswith(("[[", "Graph execution", "Detected at", "<stack"))
    ]
    return re.sub(r"^assertion failed: \[(.*)\]$", r"\1", " ".join(causes or lines))[:500]


def _inputs_by_signature(
    row: pa.RecordBatch, features: Sequence[Column]
) -> dict[str, dict[str, np.ndarray]]:
    columns = {}
    for column in features:
        cells = canonical(row[column.name], column).to_numpy(zero_copy_only=False)
        columns[column.name] = arrays.decode(cells[0])[None] if column.type == "array" else cells
    example = tf.train.Example.FromString(to_tf_examples(row, features)[0])
    serialized = np.array([example.SerializeToString(deterministic=True)], object)
    return {_COLUMNS: columns, _EXAMPLES: {"examples": serialized}}
