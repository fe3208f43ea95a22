"""The `video_prediction` task."""

from collections.abc import Sequence

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.data import arrays
from trainer_module.data.dataset import Column, Dataset
from trainer_module.data.tensors import Tensors, padded_to, parse_array, uniform_rows
from trainer_module.metrics.base import Metric, Outputs
from trainer_module.metrics.frames import Frames
from trainer_module.step import Step
from trainer_module.task import Task
from trainer_module.tasks.video_prediction.model import Predictor
from trainer_module.tasks.video_prediction.settings import VideoPredictionSettings
from trainer_module.vision import pictures

_SLIGHT_ERROR = 1e-4  # The squared error of a frame at 40 dB, below which little is gained.


class VideoPredictionTask(Task):
    settings_type = VideoPredictionSettings
    settings: VideoPredictionSettings
    inference_batch_size = 16

    def __init__(self, settings: VideoPredictionSettings, dataset: Dataset) -> None:
        super().__init__(settings, dataset)
        self.columns = {column.name: column for column in dataset.features("array")}
        self.length = settings.context + settings.horizon
        self.has_states = settings.states and "states" in self.columns

    def preprocess(self, columns: Tensors) -> Tensors:
        # The arrays stay encoded, because episodes differ in length.
        preprocessed = {name: columns[name] for name in self.columns}
        for name in sorted(self.columns.keys() - {"frames"}):
            preprocessed[f"{name}_scale"] = _mean_and_deviation(columns[name], self.columns[name])
        return preprocessed

    def build_model(self, analysis: tft.TFTransformOutput) -> keras.Model:
        states = self.columns["states"].shape[1] if self.has_states else 0
        return Predictor(self.settings, states or 0)

    def prepare(self, batch: Tensors, seeds: tf.Tensor | None) -> Tensors:
        if seeds is None:
            draws = tf.zeros([tf.shape(batch["frames"])[0], self.length])
        else:
            draws = uniform_rows(seeds, self.length)
        specs = {
            name: tf.TensorSpec([self.length, *column.shape[1:]])
            for name, column in self.columns.items()
        }
        prepared = tf.map_fn(self._window, (batch, draws[:, 0]), fn_output_signature=specs)
        if self.has_states:
            prepared["states_scale"] = batch["states_scale"]
        else:
            prepared["states"] = prepared["actions"][..., :0]
        return {**prepared, "draws": draws}

    def loss(self, batch: Tensors, predictions: Tensors) -> Tensors:
        later = slice(self.settings.context, None)
        errors = tf.reduce_mean((predictions["frames"] - batch["frames"][:, later]) ** 2, [2, 3, 4])
        # The logarithm makes this PSNR, in which calm and busy frames count alike.
        pixels = tf.reduce_mean(tf.math.log1p(errors / _SLIGHT_ERROR), axis=1)
        if not self.has_states:
            return {"loss": pixels}
        states = tf.reduce_mean((predictions["states"] - batch["states"][:, later]) ** 2, [1, 2])
        total = pixels + self.settings.state_weight * states
        return {"loss": total, "pixel_loss": pixels, "state_loss": states}

    def train_step(self, step: Step, batch: Tensors) -> Tensors:
        k = self.settings.sampling_k
        chance = k / (k + tf.exp(tf.cast(step.number, tf.float32) / k))
        values = super().train_step(step, {**batch, "is_shown": batch["draws"] < chance})
        return {**values, "true_frame_chance": chance}

    def outputs(self, batch: Tensors, predictions: Tensors) -> Tensors:
        frames = tf.saturate_cast(tf.round(255 * predictions["frames"]), tf.uint8)
        shown = tf.fill(tf.shape(frames)[:1], self.settings.context)
        outputs = {"prediction": frames, "frames_shown": shown}
        if not self.has_states:
            return outputs
        mean, deviation = tf.split(batch["states_scale"], 2, axis=1)
        return {**outputs, "predicted_states": predictions["states"] * deviation + mean}

    def metrics(self) -> Sequence[Metric]:
        return [Frames(self.settings.context, self.settings.horizon)]

    def images(self, rows: pa.RecordBatch, outputs: Outputs) -> dict[str, Sequence[np.ndarray]]:
        episodes = arrays.of_column(rows["frames"][: pictures.SHOWN])
        pairs = (
            (frames[self.settings.context : self.length], predicted)
            for frames, predicted in zip(episodes, outputs["prediction"], strict=False)
        )
        drawn = [np.vstack([pictures.side_by_side(list(row), 64) for row in p]) for p in pairs]
        return {"real above predicted": drawn}

    def constant_outputs(self, rows: pa.RecordBatch) -> Outputs:
        """Returns the baseline, which repeats the last frame that was shown."""
        last = np.stack([e[self.settings.context - 1] for e in arrays.of_column(rows["frames"])])
        return {"prediction": last[:, None].repeat(self.settings.horizon, axis=1)}

    def comparable(self, outputs: Outputs, trained_on: Dataset) -> Outputs:
        if (shown := outputs["frames_shown"][0]) != self.settings.context:
            raise ValueError(f"its task.context is {shown}, so it predicts other frames")
        if (horizon := outputs["prediction"].shape[1]) < self.settings.horizon:
            raise ValueError(f"it predicts only {horizon} frames")
        return {"prediction": outputs["prediction"][:, : self.settings.horizon]}

    def _window(self, given: tuple[Tensors, tf.Tensor]) -> Tensors:
        """Cuts one window from an episode. In serving, steps after the context may be absent."""
        row, place = given
        episode = {name: parse_array(row[name], column) for name, column in self.columns.items()}
        starts = tf.maximum(tf.shape(episode["frames"])[0] - self.length, 0) + 1
        start = tf.cast(place * tf.cast(starts, tf.float32), tf.int32)
        window = {}
        for name, values in episode.items():
            least = self.length - 1 if name == "actions" else self.settings.context
            problem = f'"{name}" must have at least {least} steps.'
            with tf.control_dependencies([tf.Assert(tf.shape(values)[0] >= least, [problem])]):
                values = tf.cast(padded_to(values[start:], [self.length]), tf.float32)
            mean, deviation = (0, 255) if name == "frames" else tf.unstack(row[f"{name}_scale"])
            window[name] = (values - mean) / deviation
        return window


def _mean_and_deviation(cells: tf.Tensor, column: Column) -> tf.Tensor:
    """Returns the train split's mean and deviation, with the shape (rows, 2, values)."""
    spec = tf.TensorSpec([2, column.shape[1]])
    own = tf.map_fn(
        lambda cell: tf.stack(tf.nn.moments(parse_array(cell, column), [0])),
        cells,
        fn_output_signature=spec,
    )
    means, variances = tf.unstack(own, axis=1)
    overall = tft.mean(tf.stack([means, variances + means**2], axis=1), reduce_instance_dims=False)
    deviation = tf.sqrt(tf.maximum(overall[1] - overall[0] ** 2, 0))
    return tf.stack([overall[0], tf.where(deviation > 1e-6, deviation, 1)]) + tf.zeros_like(own)
