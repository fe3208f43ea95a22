"""A `preprocessing_fn` in the style of TFX's older examples, which takes only sparse tensors."""

import tensorflow as tf
import tensorflow_transform as tft

from ..features import LABEL, NUMBERS


def _filled(column):
    rows = tf.SparseTensor(column.indices, column.values, [column.dense_shape[0], 1])
    return tf.squeeze(tf.sparse.to_dense(rows, "" if column.dtype == tf.string else 0), axis=1)


def preprocessing_fn(inputs, custom_config):
    outputs = {f"{name}_xf": tft.scale_to_z_score(_filled(inputs[name])) for name in NUMBERS}
    plans = _filled(inputs["plan"])
    outputs["plan_xf"] = tft.compute_and_apply_vocabulary(plans, top_k=custom_config["plans"])
    outputs["label_xf"] = tft.compute_and_apply_vocabulary(_filled(inputs[LABEL]))
    return outputs
