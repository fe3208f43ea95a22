"""Loads a SavedModel in a session, as TF Serving does. It imports nothing but TensorFlow."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

Call = tuple[str, dict[str, Any]]
"""A signature's name, and its inputs."""


def outputs_in_a_session(folder: str, calls: Sequence[Call]) -> list[dict[str, Any]]:
    """Loads the model, and returns the outputs of each call."""
    found = []
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph = tf.compat.v1.saved_model.loader.load(session, ["serve"], folder)
        for name, inputs in calls:
            signature = graph.signature_def[name]
            feed = {signature.inputs[key].name: value for key, value in inputs.items()}
            found.append(session.run({k: v.name for k, v in signature.outputs.items()}, feed))
    return found
