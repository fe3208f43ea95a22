"""The interface of a model that takes and returns only arrays of numbers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace_common.base_models import Record
from trainer_module.data.tensors import Tensors
from trainer_module.metrics.base import Outputs

NETWORK = "network"
"""The name scope of the network's operations. Only those are quantised."""
Arrays = dict[str, np.ndarray]


class Port(Record):
    """One input of an exported file."""

    dtype: str
    shape: list[int | None]
    """The shape of one row, with None where any length will do."""
    meaning: str


class ArrayModel(ABC):
    """A task's network with its preprocessing and its decision, in the simplest operations.

    `feed` and `read` do what the file's user does before and after calling it, as the manual
    describes it, so that the export is judged as it will be used.

    Attributes:
        inputs: The inputs by name.
        outputs: What each output means, by name.
        facts: What else a user needs, such as the classes in their order.
        takes_batches: Whether the operations work for several rows at once.
    """

    inputs: dict[str, Port]
    outputs: dict[str, str]
    facts: dict[str, Any]
    takes_batches = True

    def __init__(self, network: keras.Model) -> None:
        self.network = network

    @abstractmethod
    def __call__(self, inputs: Tensors) -> Tensors:
        """Computes the outputs. Each tensor has a first axis of rows."""

    @abstractmethod
    def feed(self, row: Mapping[str, Any]) -> Arrays:
        """Turns an example's cells into the inputs, as a batch of one row."""

    @abstractmethod
    def read(self, outputs: Arrays, row: Mapping[str, Any]) -> Outputs:
        """Turns the outputs for that row into the version's, such as positions into names."""

    def specs(self, rows: int | None) -> dict[str, tf.TensorSpec]:
        """Returns the inputs' types for batches of so many rows, or of any number."""
        return {
            n: tf.TensorSpec([rows, *own.shape], own.dtype, n) for n, own in self.inputs.items()
        }

    def run_network(self, batch: Tensors) -> Any:
        with tf.name_scope(NETWORK):
            return self.network(batch, training=False)


def names_at(positions: np.ndarray, classes: list[str]) -> np.ndarray:
    """Returns the classes' names as the SavedModel gives them. The position -1 has none."""
    return np.array([*(name.encode() for name in classes), b""], object)[positions]
