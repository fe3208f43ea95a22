"""The model side of Headrace: tasks, preprocessing, the training loop and the export."""

import os

# tf.Transform would otherwise point `tf.keras` at Keras 2, here and in every child process.
os.environ.setdefault("TF_USE_LEGACY_KERAS", "0")
os.environ["KERAS_BACKEND"] = "tensorflow"
