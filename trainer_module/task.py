"""The task interface. A task says what to learn; the loop says how."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.data.dataset import Column, Dataset
from trainer_module.data.tensors import RowNames, Tensors
from trainer_module.metrics.base import Metric, Outputs, Scorecard
from trainer_module.step import Step
from trainer_module.task_settings import TaskSettings
from trainer_module.train_settings import TrainSettings


@dataclass(frozen=True)
class Hook:
    """Python that runs every so many steps. `state` is saved and restored with each checkpoint."""

    name: str
    every_steps: int
    run: Callable[[int, keras.Model, dict[str, Any]], dict[str, float] | None]
    """Takes the step, the model and the state, which it may change. Returns scalars to log."""
    state: dict[str, Any] = field(default_factory=dict)
    """JSON values and NumPy arrays."""


class Task(ABC):
    """One kind of model. Its methods are listed in the order in which a run calls them."""

    settings_type: ClassVar[type[TaskSettings]] = TaskSettings
    inference_batch_size = 64
    """How many examples the model is given at once outside training."""
    needs_row_index = False
    """Whether a training batch has "row_index": each example's position in the train split."""

    def __init__(self, settings: Any, dataset: Dataset) -> None:
        self.settings = settings
        self.dataset = dataset
        self.loss_function: keras.losses.Loss | None = None
        """What `train.loss` asks for, if it is set. It returns one value a row."""
        self.batch_size = 1
        """`train.batch_size`, from when the model is built."""
        self.calibration: dict[str, float] = {}
        """What `calibrate` returned, once training has ended."""

    @abstractmethod
    def preprocess(self, columns: Tensors) -> Tensors:
        """The tf.Transform `preprocessing_fn`. In serving, the label and weight are missing."""

    def after_analysis(self, transform_graph: Path) -> Sequence[Column]:
        """May add files to Transform's output. Returns the features that `preprocess` has used."""
        return self.dataset.features()

    def derived_columns(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        """The values of the columns that the settings' `derived_columns` names."""
        return {}

    def learners(self, train: TrainSettings, analysis: tft.TFTransformOutput) -> Sequence[str]:
        """Returns what to fit: "network", "trees", or a user's learner as `file.py:Class`.

        Only a `TabularTask` can use more than the network.
        """
        return ["network"]

    @abstractmethod
    def build_model(self, analysis: tft.TFTransformOutput) -> keras.Model:
        """Returns a model that takes a whole batch, as a dict."""

    def prepare(self, batch: Tensors, seeds: tf.Tensor | None) -> Tensors:
        """Decodes and augments on the host, in training and in serving.

        `seeds` has a pair of integers for each row, for TensorFlow's stateless random functions.
        It is None outside training. Strings in the result do not reach the model.
        """
        return batch

    @abstractmethod
    def loss(self, batch: Tensors, predictions: Any) -> tf.Tensor | Tensors:
        """One loss a row, or a dict with that as "loss" and other values a row to log."""

    def train_step(self, step: Step, batch: Tensors) -> Tensors:
        """Runs on each replica. Returns values to log, one a row, with "loss" among them."""
        return step.minimize(lambda rows: self.loss(rows, step.model(rows, training=True)), batch)

    def hooks(self) -> Sequence[Hook]:
        return ()

    def before_scoring(
        self, model: keras.Model, on_train: Callable[[], Iterator[tuple[pa.RecordBatch, Outputs]]]
    ) -> None:
        """Brings weights that follow from the others up to date, for validation and the export.

        `on_train()` runs the model over the train split, in a mixed but fixed order.
        """
        return

    @abstractmethod
    def outputs(self, batch: Tensors, predictions: Any) -> Tensors:
        """What the served model returns, with "prediction" among it."""

    @abstractmethod
    def metrics(self) -> Sequence[Metric]:
        """How outputs are scored. The first metric's first name is the one that the gate uses."""

    def monitored_metric(self) -> str:
        """The name of the metric that picks the best weights and stops training."""
        return self.metrics()[0].names[0]

    def images(self, rows: pa.RecordBatch, outputs: Outputs) -> dict[str, Sequence[np.ndarray]]:
        """Pictures of some rows for TensorBoard and the report, each uint8 (height, width, 3)."""
        return {}

    def calibrate(self, scored: Iterable[tuple[pa.RecordBatch, Outputs]]) -> dict[str, float]:
        """Chooses constants such as a threshold from the trained model's outputs on `eval`."""
        return {}

    def row_names(self, model: keras.Model, analysis: tft.TFTransformOutput) -> list[RowNames]:
        """The weights whose rows stand for words, columns or classes, so are matched by name."""
        return []

    def constant_outputs(self, rows: pa.RecordBatch) -> Outputs | None:
        """What a predictor that has learned nothing returns. A model must beat it."""
        return None

    def comparable(self, outputs: Outputs, trained_on: Dataset) -> Outputs:
        """Rewrites another model's outputs, such as the live one's, in this task's terms."""
        return outputs

    @final
    def model_inputs(self, preprocessed: Tensors, seeds: tf.Tensor | None) -> Tensors:
        prepared = self.prepare(preprocessed, seeds)
        return {name: tensor for name, tensor in prepared.items() if tensor.dtype != tf.string}

    @final
    def for_tracing(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A user's task may branch on tensors. The built-in ones spare AutoGraph's seconds."""
        is_built_in = type(self).__module__.startswith("trainer_module.")
        return tf.autograph.experimental.do_not_convert(function) if is_built_in else function

    @final
    def scorecard(self) -> Scorecard:
        return Scorecard(self.metrics(), self.dataset.weight)
