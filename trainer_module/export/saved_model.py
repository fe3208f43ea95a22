"""Writes the SavedModel: preprocessing, learners and outputs, for TensorFlow alone to load."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from headrace_common.literal_paths import literal_path
from trainer_module.data.dataset import Column
from trainer_module.data.tensors import (
    Tensors,
    dtype_of,
    missing_value,
    python_keywords,
    signature_names,
)
from trainer_module.export.model_files import CHECKPOINT, DESCRIPTION, ModelDescription
from trainer_module.learners.fitting import Fitted
from trainer_module.training.setup import Setup


def export(setup: Setup, fitted: Fitted, folder: Path) -> None:
    """Writes the SavedModel to `folder`, with its description and the network's checkpoint."""
    task, features = setup.task, setup.task.dataset.features()

    def serve(given: Tensors) -> Tensors:
        rows = tf.shape(given[features[0].name])[:1]
        absent = [column for column in task.dataset.used_columns if column.name not in given]
        columns = given | {
            c.name: tf.fill(rows, tf.constant(missing_value(c), dtype_of(c))) for c in absent
        }
        return fitted.predictor.outputs(setup.preprocessor(columns))

    module = tf.Module()
    signatures = _signatures(task.for_tracing(serve), features)
    # The Keras model is not attached: its variables would be saved twice, and a session restores
    # only one copy. This also leaves out what serving does not read, such as a large memory bank.
    module.weights = list(signatures["serving_default"].get_concrete_function().variables)
    module.preprocessor = setup.preprocessor
    tf.saved_model.save(module, literal_path(folder), signatures=signatures)
    _name_inputs_as_columns(folder / "saved_model.pb", features)

    if fitted.checkpoint:
        fitted.checkpoint.save(folder / CHECKPOINT)
    ModelDescription(
        dataset=task.dataset.model_copy(update={"shards": []}),
        batch_size=task.inference_batch_size,
        calibration=task.calibration,
    ).write(folder / DESCRIPTION)


def _signatures(serve: Callable[[Tensors], Tensors], features: Sequence[Column]) -> dict:
    names = signature_names(features)
    cells = {c.name: tf.TensorSpec([None], dtype_of(c), names[c.name]) for c in features}
    traced = tf.function(serve, input_signature=[cells])
    dense = {
        c.name: tf.TensorSpec([None, *c.shape], c.dtype, names[c.name])
        for c in features
        if c.type == "array"
    }

    @tf.function(input_signature=[cells | dense], autograph=False)
    def from_columns(given: Tensors) -> Tensors:
        serialized = {
            name: tf.map_fn(tf.io.serialize_tensor, given[name], fn_output_signature=tf.string)
            for name in dense
        }
        return traced(given | serialized)

    records = [tf.TensorSpec([None], tf.string, "examples")]

    @tf.function(input_signature=records, autograph=False)
    def from_examples(examples: tf.Tensor) -> Tensors:
        spec = {
            c.name: tf.io.RaggedFeature(tf.float32)
            if c.offset
            else tf.io.FixedLenFeature([], dtype_of(c), missing_value(c))
            for c in features
        }
        parsed = tf.io.parse_example(examples, spec)
        return traced(parsed | {c.name: _summed(parsed[c.name]) for c in features if c.offset})

    @tf.function(input_signature=records, autograph=False)
    def for_bulk_inferrer(examples: tf.Tensor) -> Tensors:
        """TFX's BulkInferrer fails on one string a row, but takes a list of one."""
        return {
            name: output[:, None] if (output.dtype, output.shape.rank) == (tf.string, 1) else output
            for name, output in from_examples(examples).items()
        }

    return {
        "serving_default": from_columns if dense else traced,
        "examples": from_examples,
        "bulk_inference": for_bulk_inferrer,
    }


def _summed(terms: tf.RaggedTensor) -> tf.Tensor:
    """Adds up the float32 terms in which `tf.Example` holds a float64. No terms give NaN."""
    sums = tf.reduce_sum(tf.cast(terms, tf.float64), axis=1)
    return tf.where(terms.row_lengths() > 0, sums, tf.constant(math.nan, tf.float64))


def _name_inputs_as_columns(path: Path, features: Sequence[Column]) -> None:
    """Renames the signature's inputs to the columns' names, which need not be identifiers."""
    names = signature_names(features)
    saved = SavedModel.FromString(path.read_bytes())
    inputs = saved.meta_graphs[0].signature_def["serving_default"].inputs
    renamed = {column: inputs.pop(name) for column, name in names.items()}
    for column, tensor in renamed.items():
        inputs[column].CopyFrom(tensor)
    # With this, Python's loader takes the columns' own names too.
    usable = {names[name]: name for name, word in python_keywords(features).items() if word}
    for node in saved.meta_graphs[0].object_graph_def.nodes:
        keywords = node.bare_concrete_function.argument_keywords
        if set(keywords) == set(names.values()):
            keywords[:] = [usable.get(word, word) for word in keywords]
    path.write_bytes(saved.SerializeToString(deterministic=True))
    path.with_name("fingerprint.pb").unlink(missing_ok=True)  # It describes the file as it was.
