"""The task interface. A task says what to learn, and a learner says how."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
    """A Python function that the training loop calls every so many steps, on every worker.

    Attributes:
        name: Tells this hook's state from the others' in a checkpoint.
        every_steps: How many steps lie between two calls.
        run: Is called with the step's number, the model and `state`, which it may change. It may
            return scalars to log.
        state: JSON values and NumPy arrays. They are saved and restored with each checkpoint.
    """

    name: str
    every_steps: int
    run: Callable[[int, keras.Model, dict[str, Any]], dict[str, float] | None]
    state: dict[str, Any] = field(default_factory=dict)


class Task(ABC):
    """One kind of model: its preprocessing, network, loss, outputs and metrics.

    A subclass defines `preprocess`, `build_model`, `loss`, `outputs` and `metrics`. A config names
    it in `task.type`, as `file.py:Class`. The methods are listed in the order of a run.

    Args:
        settings: The config's `task` block, as an instance of `settings_type`.
        dataset: Describes the examples' columns, classes and splits.

    Attributes:
        settings_type: The pydantic class of the task's settings.
        inference_batch_size: How many examples the model is given at once outside training.
        needs_row_index: Whether a training batch has "row_index", which is each example's
            position in the train split.
        loss_function: The Keras loss that `train.loss` names, or None. It returns one value a row.
        batch_size: The value of `train.batch_size`. It is set before the model is built.
        is_split_by_time: Whether the test rows are later than the train rows. It is set then too.
        calibration: What `calibrate` returned. It is set when training has ended.
    """

    settings_type: ClassVar[type[TaskSettings]] = TaskSettings
    inference_batch_size = 64
    needs_row_index = False

    def __init__(self, settings: Any, dataset: Dataset) -> None:
        self.settings = settings
        self.dataset = dataset
        self.loss_function: keras.losses.Loss | None = None
        self.batch_size, self.is_split_by_time = 1, False
        self.calibration: dict[str, float] = {}

    @abstractmethod
    def preprocess(self, columns: Tensors) -> Tensors:
        """Turns raw columns into features. This is tf.Transform's `preprocessing_fn`.

        Args:
            columns: A tensor for each column, by name, with one float32 or string for each row.
                A missing value is NaN or empty. In serving, the label and the weight are missing.

        Returns:
            Dense tensors by name. They make up the batch that the other methods get.
        """

    def after_analysis(self, transform_graph: Path) -> Sequence[Column]:
        """Runs once tf.Transform has analysed the train split.

        Args:
            transform_graph: Transform's output folder, to which the task may add files.

        Returns:
            The features that `preprocess` has used.
        """
        return self.dataset.features()

    def derived_columns(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        """Returns, for these raw rows, each column that `TaskSettings.derived_columns` names."""
        return {}

    def learners(self, train: TrainSettings, analysis: tft.TFTransformOutput) -> Sequence[str]:
        """Returns what to fit: "network", "trees", or a user's learner as `file.py:Class`.

        Only a `TabularTask` can use more than the network.
        """
        return ["network"]

    @abstractmethod
    def build_model(self, analysis: tft.TFTransformOutput) -> keras.Model:
        """Builds the untrained network. A training calls this more than once.

        Args:
            analysis: What tf.Transform has found, such as the sizes of vocabularies.

        Returns:
            A Keras 3 model that takes a whole batch, as a dict.
        """

    def prepare(self, batch: Tensors, seeds: tf.Tensor | None) -> Tensors:
        """Decodes and augments a batch on the host, in training and in serving.

        Args:
            batch: What `preprocess` returned.
            seeds: A pair of integers for each row, for TensorFlow's stateless random functions.
                It is None outside training.

        Returns:
            The batch for the model. Strings in it do not reach the model.
        """
        return batch

    def frozen_part(self, model: keras.Model) -> Callable[[Tensors], Tensors] | None:
        """Returns the start of the model, if it gives an example the same features in each epoch.

        That holds if its weights are frozen and nothing is augmented. Training then runs it once
        for each example, on what `prepare` returns without seeds. The batch that it returns goes to
        the model, `loss` and `outputs`. The served model still gets the batch of `prepare`.
        """
        return None

    @abstractmethod
    def loss(self, batch: Tensors, predictions: Any) -> tf.Tensor | Tensors:
        """Computes the loss that training minimises.

        Args:
            batch: What `prepare` returned.
            predictions: What the model returned for it.

        Returns:
            One loss for each row, or a dict with that as "loss" and more such values to log.
        """

    def train_step(self, step: Step, batch: Tensors) -> Tensors:
        """Takes one training step on one replica.

        Args:
            step: The model and the optimizer. Its `minimize` applies a gradient.
            batch: This replica's rows of what `prepare` returned.

        Returns:
            Values to log, each with one value for each row. "loss" must be among them.
        """
        return step.minimize(lambda rows: self.loss(rows, step.model(rows, training=True)), batch)

    def hooks(self) -> Sequence[Hook]:
        """Returns the Python functions that run between training steps."""
        return ()

    def before_scoring(
        self, model: keras.Model, on_train: Callable[[], Iterator[tuple[pa.RecordBatch, Outputs]]]
    ) -> None:
        """Updates weights that follow from the others, before each validation and the export.

        Args:
            model: The model, whose weights this method may assign.
            on_train: Runs the model over the train split, in a shuffled but fixed order. It yields
                batches of raw rows, each with its outputs.
        """
        return

    @abstractmethod
    def outputs(self, batch: Tensors, predictions: Any) -> Tensors:
        """Computes what the served model returns.

        Args:
            batch: What `prepare` returned. In serving, the label's values are missing.
            predictions: What the model returned for it.

        Returns:
            Tensors by name, with a first axis of rows. "prediction" must be among them.
        """

    @abstractmethod
    def metrics(self) -> Sequence[Metric]:
        """Returns the metrics that score the outputs. By default, the gate uses the first."""

    def monitored_metric(self) -> str:
        """Returns the default of `train.monitor`, which picks the best weights and stops early."""
        return self.metrics()[0].names[0]

    def watched_loss(self, losses: Mapping[str, float]) -> float:
        """Returns what `train.monitor: loss` watches, from the means of what `loss` returned."""
        return losses["loss"]

    def images(self, rows: pa.RecordBatch, outputs: Outputs) -> dict[str, Sequence[np.ndarray]]:
        """Draws some raw rows and their outputs, for TensorBoard and the report.

        Returns:
            Lists of pictures by title. A picture is uint8, with shape (height, width, 3).
        """
        return {}

    def calibrate(self, scored: Iterable[tuple[pa.RecordBatch, Outputs]]) -> dict[str, float]:
        """Chooses constants, such as a threshold, after training.

        Args:
            scored: Batches of the eval split's raw rows, each with the trained model's outputs.

        Returns:
            The constants by name. They become `self.calibration`, which `outputs` may read.
        """
        return {}

    def row_names(self, model: keras.Model, analysis: tft.TFTransformOutput) -> list[RowNames]:
        """Returns the weights whose rows stand for words, columns or classes, with those names.

        Fine-tuning matches such rows by name, so that it survives a change of the vocabulary.
        """
        return []

    def constant_outputs(self, rows: pa.RecordBatch) -> Outputs | None:
        """Returns, for these raw rows, the outputs of a predictor that has learned nothing.

        The gate requires a model to beat them. None means that the task has no such predictor.
        """
        return None

    def comparable(self, outputs: Outputs, trained_on: Dataset) -> Outputs:
        """Rewrites another model's outputs, such as the live model's, in this task's terms.

        Args:
            outputs: What the other model returned.
            trained_on: The columns and classes that the other model was trained on.

        Returns:
            Outputs that this task's metrics can score.

        Raises:
            ValueError: If the models cannot be compared. Its message gives the gate's reason.
        """
        return outputs

    @final
    def model_inputs(self, preprocessed: Tensors, seeds: tf.Tensor | None) -> Tensors:
        """Returns what `prepare` makes of a batch, without the strings."""
        prepared = self.prepare(preprocessed, seeds)
        return {name: tensor for name, tensor in prepared.items() if tensor.dtype != tf.string}

    @final
    def for_tracing(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Turns AutoGraph off for a built-in task, to save seconds. A user's task may need it."""
        is_built_in = type(self).__module__.startswith("trainer_module.")
        return tf.autograph.experimental.do_not_convert(function) if is_built_in else function

    @final
    def scorecard(self) -> Scorecard:
        """Returns the task's metrics as one object, which applies the rows' weights."""
        return Scorecard(self.metrics(), self.dataset.weight)
