"""Puts the transform graph in front of a model whose `serving_default` takes transformed features.

TFX scores such a model on transformed examples, and leaves its clients to transform their own.
Headrace's gate and server have raw rows, which the model would misread without an error.
"""

from collections.abc import Collection
from pathlib import Path

import tensorflow as tf
import tensorflow_transform as tft
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from headrace_common.errors import SettingError, listing
from headrace_common.literal_paths import literal_path
from pipeline.components.tfx_modules.repair import save_again
from trainer_module.export.outside.input_matching import column_named
from trainer_module.export.outside.saved_model_graph import RAW_SIGNATURE, SIGNATURE


def add_raw_signature(export: Path, graph: Path, is_bare: bool) -> bool:
    """Adds a signature for raw `tf.Example`s if the model needs one, and returns whether it did.

    Args:
        export: A SavedModel that was trained on transformed examples.
        graph: The transform graph.
        is_bare: Whether the code exports the model as it was trained, with no signature of its own.
    """
    saved = SavedModel.FromString((export / "saved_model.pb").read_bytes())
    signatures = {n: own for meta in saved.meta_graphs for n, own in meta.signature_def.items()}
    if RAW_SIGNATURE in signatures or SIGNATURE not in signatures:
        return RAW_SIGNATURE in signatures
    output = tft.TFTransformOutput(literal_path(graph))
    raw, transformed = output.raw_feature_spec(), output.transformed_feature_spec()
    if not (sources := features_for(signatures[SIGNATURE].inputs, raw, transformed, is_bare)):
        return False
    loaded = tf.saved_model.load(literal_path(export))
    own = loaded.signatures[SIGNATURE]
    loaded.headrace_transform = layer = output.transform_features_layer()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")], autograph=False)
    def from_raw(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        made, wanted = layer(tf.io.parse_example(examples, raw)), own.structured_input_signature[1]
        return own(**{name: _fitted(made[key], wanted[name]) for name, key in sources.items()})

    save_again(export, loaded, {**loaded.signatures, RAW_SIGNATURE: from_raw})
    return True


def features_for(
    inputs: Collection[str], raw: Collection[str], transformed: Collection[str], is_bare: bool
) -> dict[str, str]:
    """Returns the transformed feature for each input, or nothing if the inputs are raw ones."""
    # Keras names the input of a Sequential model after its first layer.
    spellings = {name: (name, name.removesuffix("_input")) for name in inputs}
    found = {
        name: key
        for name, own in spellings.items()
        if (key := column_named(own[0], transformed) or column_named(own[1], transformed))
    }
    if others := [name for name in inputs if name not in found]:
        if not is_bare:
            return {}
        raise SettingError(
            "signature.columns",
            f"the model was trained on what preprocessing_fn returns, which has no "
            f"{listing(sorted(others))}. Name each input as the feature that it takes, or export "
            "a signature that applies the transform graph. If the model does take raw columns, "
            "list them here.",
        )
    return found if is_bare or any(key not in raw for key in found.values()) else {}


def _fitted(feature: tf.Tensor | tf.SparseTensor, wanted: tf.TensorSpec) -> tf.Tensor:
    """Gives a feature the type and the shape of an input, as Keras does in training."""
    dense = tf.sparse.to_dense(feature) if isinstance(feature, tf.SparseTensor) else feature
    if wanted.shape.rank and wanted.shape[1:].is_fully_defined():
        dense = tf.reshape(dense, [-1, *wanted.shape[1:]])
    return tf.cast(dense, wanted.dtype)
