"""The `Head` interface, which turns a model's raw scores into a loss and into served outputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainer_module.data.dataset import Label
from trainer_module.data.tensors import Tensors
from trainer_module.metrics.base import Outputs

Scored = Iterable[tuple[pa.RecordBatch, Outputs]]
"""Batches of raw rows, each with a model's outputs."""
Calibration = Mapping[str, float]
Values = TypeVar("Values", np.ndarray, tf.Tensor)

PERIOD = "__period__"
"""Under a split by time, a column that numbers the stretches of the rows to calibrate on."""
DRIFT_SHARE = "__drift_share__"
"""Beside `PERIOD`, the share of each row's drift that the served model is expected to meet too."""
TARGETS = ("label", "target")
"""The keys of what `Head.targets` may return."""


@dataclass(frozen=True)
class Goal:
    """What one linear model, or one model of boosted trees, is fitted for."""

    objective: str
    """The objective, as LightGBM names it."""
    output: int = 0
    """The first of the task's outputs that the model adds to."""
    width: int = 1
    """How many outputs it adds to."""
    quantile: float = 0.5
    column: int | None = None
    """Which column of the targets it fits, if there is one for each label or tag."""
    siblings: int = 1
    """How many such goals the label has. A label with tags has one for each tag."""

    @property
    def is_quantile(self) -> bool:
        return self.objective == "quantile"

    @property
    def has_classes(self) -> bool:
        return self.objective in ("binary", "multiclass")

    @property
    def label_width(self) -> int:
        """How many outputs are fitted for the whole label, which decides what that costs."""
        return self.width * self.siblings

    def target(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        values = rows["label"] if self.is_quantile else rows.get("target", rows["label"])
        values = values if self.column is None else values[:, self.column]
        return values.astype(np.int64) if self.has_classes else values


class Head(ABC):
    """The part of a supervised task that depends on the kind of label.

    A model gives `size` scores for each row. The methods take them as `members`, with the shape
    (rows, members, size), because the members of an ensemble are trained apart.
    """

    label: Label

    @property
    def size(self) -> int:
        return len(self.score_names())

    @property
    def blocks(self) -> list["Block"]:
        """The head of each label, with its place among the scores."""
        return [Block(self, slice(0, self.size), None)]

    @abstractmethod
    def score_names(self) -> list[str]:
        """Returns what each score stands for. Fine-tuning matches scores by these names."""

    @abstractmethod
    def targets(self, columns: Tensors) -> Tensors:
        """Encodes the raw label as "label", and as "target" if the loss needs another form."""

    @abstractmethod
    def constant_scores(self) -> list[float]:
        """Returns the best scores that ignore the input."""

    @abstractmethod
    def loss(
        self, targets: Tensors, members: tf.Tensor, function: keras.losses.Loss | None
    ) -> tf.Tensor:
        """Returns each row's loss. `function` is what `train.loss` names, if it is set."""

    @abstractmethod
    def pooled(self, members: tf.Tensor) -> tf.Tensor:
        """Averages the members to scores (rows, size) that give the same outputs."""

    @abstractmethod
    def outputs(self, members: tf.Tensor, calibration: Calibration) -> Tensors:
        """Returns what is served, with the constants that `calibrate` chose, if it has run."""

    def calibrate(self, scored: Scored) -> dict[str, float]:
        """Chooses constants, such as a threshold, on held-out rows."""
        return {}

    def decisions(self, calibration: Calibration) -> dict[str, np.ndarray]:
        """Returns the graph's constants that turn probabilities into predictions, by name."""
        return {}

    @abstractmethod
    def constant_outputs(self, count: int) -> Outputs:
        """Returns the outputs of a predictor that has learned nothing, for `count` rows."""

    @abstractmethod
    def goals(self) -> list[Goal]:
        """Returns what trees are fitted for."""

    def row_weights(self, labels: np.ndarray) -> np.ndarray:
        """Returns the weight that `task.class_weights` gives to rows with these encoded labels."""
        return np.ones(len(labels))

    def linear_target(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns what a linear model should fit for these preprocessed rows."""
        return rows["label"]

    def from_linear(self, scores: tf.Tensor) -> tf.Tensor:
        """Adds a linear model's scores to the constant predictor's. All quantiles move alike."""
        return scores + self.constant_scores()


class Block(NamedTuple):
    """One label's head, and its place in a model that may have several."""

    head: Head
    scores: slice
    column: int | None
    """Its column in the encoded targets, or None if it is the only label."""

    def targets(self, batch: Mapping[str, Values]) -> dict[str, Values]:
        """Returns this label's part of the encoded targets."""
        found = {key: batch[key] for key in TARGETS if key in batch}
        if self.column is None:
            return found
        return {key: values[:, self.column] for key, values in found.items()}
