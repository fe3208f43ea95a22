"""The base class of classification and regression: the label, loss, outputs and metrics."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainer_module.data.dataset import Dataset, Label
from trainer_module.data.tensors import Tensors
from trainer_module.metrics.base import Metric, Outputs
from trainer_module.metrics.costs import CostMatrix
from trainer_module.metrics.labels import comparable
from trainer_module.metrics.names import output_name
from trainer_module.task import Task
from trainer_module.task_settings import SupervisedSettings
from trainer_module.tasks.heads.base import Head
from trainer_module.tasks.heads.classes import ClassHead
from trainer_module.tasks.heads.number import NumberHead
from trainer_module.tasks.heads.several import SeveralHeads
from trainer_module.tasks.heads.tags import TagHead

_GAIN = "gain"
"""With several labels, by how much each one's loss is below that of its constant."""
_WEIGHT_OF_A_LOST_LABEL = 0.05


class SupervisedTask(Task):
    """Predicts a class, a number, a list of tags or several labels for each example.

    The model returns `output_size` scores for each row: a logit for each class or tag, or one
    standardised number. Those of several labels stand side by side. An ensemble returns
    (rows, members, output_size): members are trained apart and averaged when served.
    """

    settings_type = SupervisedSettings

    def __init__(self, settings: SupervisedSettings, dataset: Dataset) -> None:
        super().__init__(settings, dataset)
        self.label = dataset.label
        self.classes = dataset.label.classes
        self.head = self._head_for(dataset.label)
        self.output_size = self.head.size

    @cached_property
    def positive(self) -> str | None:
        return self.settings.positive_class(self.label)

    def number_head(self, label: Label) -> Head:
        return NumberHead(label)

    def served_costs(self) -> CostMatrix:
        """Returns the costs by which a runtime outside the graph picks one of several classes."""
        return self.head.served_costs() if isinstance(self.head, ClassHead) else CostMatrix()

    def preprocess_label(self, columns: Tensors) -> Tensors:
        """Returns "label", a class position or a standardised number, and its "weight".

        With tags or several labels, "label" is a float matrix that has a column for each.
        """
        targets, weight = self.head.targets(columns), self.dataset.weight
        ones = tf.ones(tf.shape(targets["label"])[:1])
        return {**targets, "weight": columns[weight] if weight else ones}

    def constant_logits(self) -> list[float]:
        """Returns the best model output that ignores the input. It makes a good initial bias."""
        return self.head.constant_scores()

    def loss(self, batch: Tensors, predictions: tf.Tensor) -> tf.Tensor | Tensors:
        members, weight = as_members(predictions), batch["weight"]
        if not isinstance(self.head, SeveralHeads):
            return weight * self.head.loss(batch, members, self.loss_function)
        constant = tf.zeros_like(members[:, :1]) + self.constant_logits()
        own, plain = (self.head.losses(batch, s, self.loss_function) for s in (members, constant))
        gains = {output_name(_GAIN, name): weight * (plain[name] - own[name]) for name in own}
        return {"loss": weight * tf.add_n(list(own.values())), **gains}

    def watched_loss(self, losses: Mapping[str, float]) -> float:
        """Hardly counts by how much one of several labels is worse than its constant.

        A label that the data cannot predict would else stop the others from being learned.
        """
        gains = [losses.get(output_name(_GAIN, own.name), 0) for own in self.label.several]
        return losses["loss"] + (1 - _WEIGHT_OF_A_LOST_LABEL) * sum(min(own, 0) for own in gains)

    def outputs(self, batch: Tensors, predictions: tf.Tensor) -> Tensors:
        return self.head.outputs(as_members(predictions), self.calibration)

    def pooled(self, predictions: tf.Tensor) -> tf.Tensor:
        """Averages an ensemble's predictions to (rows, `output_size`), with the same outputs."""
        return self.head.pooled(as_members(predictions))

    def class_weights_of(self, labels: np.ndarray) -> np.ndarray:
        """Returns the weight that `task.class_weights` gives to each row with these labels."""
        return self.head.row_weights(labels)

    def metrics(self) -> Sequence[Metric]:
        return self.settings.metrics(self.label)

    def monitored_metric(self) -> str:
        # The weighted loss is smoother than AUC or accuracy on a small eval split.
        return "loss"

    def calibrate(self, scored: Iterable[tuple[pa.RecordBatch, Outputs]]) -> dict[str, float]:
        return self.head.calibrate(scored)

    def constant_outputs(self, rows: pa.RecordBatch) -> Outputs:
        return self.head.constant_outputs(len(rows))

    def comparable(self, outputs: Outputs, trained_on: Dataset) -> Outputs:
        return comparable(outputs, trained_on.label, self.label)

    def _head_for(self, label: Label) -> Head:
        weight = self.dataset.weight
        if label.several:
            return SeveralHeads(label, list(map(self._head_for, label.several)), weight)
        if label.has_tags:
            return TagHead(label, self.settings, weight)
        if label.classes:
            return ClassHead(label, self.settings, weight)
        head = self.number_head(label)
        if isinstance(head, NumberHead) and self.label.several:
            return replace(head, is_one_of_several=True, weight=weight)
        return head


def as_members(predictions: tf.Tensor) -> tf.Tensor:
    """Returns float32 scores (rows, members, outputs). A single model is one member."""
    predictions = tf.cast(predictions, tf.float32)
    return predictions[:, None] if predictions.shape.rank == 2 else predictions
