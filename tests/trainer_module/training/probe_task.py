"""A task written from nothing, which can also kill its own process at a given step."""

import os
import signal
import time

import keras
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.metrics.base import Mean
from trainer_module.task import Hook, Task
from trainer_module.task_settings import TaskSettings


class ProbeSettings(TaskSettings):
    noise: float = 0.0
    nan_at: int = -1


class ProbeTask(Task):
    settings_type = ProbeSettings

    def preprocess(self, columns):
        x = tf.stack([tft.scale_to_z_score(columns["spend"]), columns["visits"] / 30], axis=1)
        return {
            "x": x,
            "y": tf.cast(columns["churn"] == "yes", tf.float32),
            "text": columns["plan"],
        }

    def prepare(self, batch, seeds):
        if seeds is None or not self.settings.noise:
            return batch
        noise = tf.map_fn(
            lambda seed: tf.random.stateless_normal([2], seed),
            seeds,
            fn_output_signature=tf.float32,
        )
        return {**batch, "x": batch["x"] + self.settings.noise * noise}

    def build_model(self, analysis):
        x = keras.Input((2,), name="x")
        hidden = keras.layers.Dense(8, "tanh", name="body")(x)
        if self.settings.noise:
            hidden = keras.layers.BatchNormalization(name="norm")(hidden)
            hidden = keras.layers.Dropout(self.settings.noise)(hidden)
        inputs = {"x": x, "y": keras.Input((), name="y")}
        return keras.Model(inputs, keras.layers.Dense(1, name="head")(hidden))

    def loss(self, batch, predictions):
        assert "text" not in batch
        logits = tf.cast(predictions[:, 0], tf.float32)
        return {
            "loss": tf.nn.sigmoid_cross_entropy_with_logits(batch["y"], logits),
            "positive": batch["y"],
        }

    def train_step(self, step, batch):
        assert batch["x"].shape.is_fully_defined()
        values = super().train_step(step, batch)
        poison = tf.where(step.number + 1 == self.settings.nan_at, np.nan, 0.0)
        return {**values, "loss": values["loss"] + poison, "number": step.number}

    def hooks(self):
        def count(step, model, state):
            state["calls"] += 1
            state["steps"] = np.append(state["steps"], step)
            name, _, at = os.environ.get("PROBE_SIGNAL", "").partition("@")
            once = os.environ.get("PROBE_ONCE")  # A file that is there until the signal is sent.
            if at == str(step) and (not once or os.path.exists(once)):
                if once:
                    os.remove(once)
                os.kill(os.getpid(), getattr(signal, name))
            pause, _, at = os.environ.get("PROBE_PAUSE", "").partition("@")
            while at == str(step) and os.path.exists(pause):
                time.sleep(0.05)
            if folder := os.environ.get("PROBE_WEIGHTS"):
                np.save(
                    f"{folder}/{step}.npy", np.concatenate([w.ravel() for w in model.get_weights()])
                )
            return {"calls": state["calls"]}

        return [Hook("count", 10, count, {"calls": 0, "steps": np.zeros(0)})]

    def outputs(self, batch, predictions):
        return {"prediction": tf.sigmoid(tf.cast(predictions[:, 0], tf.float32))}

    def metrics(self):
        def is_right(rows, outputs):
            return (outputs["prediction"] > 0.5) == (rows["churn"].to_numpy(False) == "yes")

        return [Mean("hits", is_right)]

    def images(self, rows, outputs):
        return {"scores": (outputs["prediction"][:4] * 255).astype(np.uint8).reshape(1, 2, 2, 1)}
