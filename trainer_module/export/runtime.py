"""The contract between `ServedModel` and the library that runs one kind of stored model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import Message

from headrace_common.errors import ConfigError, DataError
from trainer_module.data.dataset import Column
from trainer_module.metrics.base import Outputs

if TYPE_CHECKING:
    from trainer_module.tasks.supervised import SupervisedTask


class ModelError(ValueError):
    """A model does not load, or fails when it is called. The message is the cause alone."""


class RefusedInputError(ModelError, DataError):
    """A model rejects the rows that it was given. The server answers this with 400."""


class UnfitModelError(ConfigError):
    """A model that Headrace did not train does not fit the data, or does not predict the label."""


class OwnSignature(ABC):
    """The `serving_default` of a team's own SavedModel, which its existing clients call.

    Attributes:
        inputs: The type of each input: NumPy's name for it, or "string".
        outputs: The names of the outputs.
        takes_examples: Whether its one input is serialized `tf.Example` records.
    """

    inputs: Mapping[str, str]
    outputs: Sequence[str]
    takes_examples: bool

    @abstractmethod
    def call(self, inputs: Mapping[str, np.ndarray]) -> tuple[Outputs, Outputs | None]:
        """Returns the signature's outputs, and those of `Runtime.run` if they can be made of them.

        It raises what `Runtime.run` does.
        """

    @abstractmethod
    def columns_in(self, inputs: Mapping[str, np.ndarray]) -> dict[str, list[Any]]:
        """Returns the values of the data's columns that these inputs hold, for the log."""


class Runtime(ABC):
    """Loads and calls one kind of stored model, such as Headrace's own SavedModel.

    A subclass keeps its library's tensors and errors to itself: it takes and returns NumPy
    arrays, and raises `ModelError`. Several threads may call one instance at once. To add a
    runtime, list it in `served.RUNTIMES`, which also subjects it to the contract test.
    """

    @abstractmethod
    def __init__(self, folder: Path, features: Sequence[Column]) -> None:
        """Loads the model.

        Args:
            folder: The model's folder.
            features: The columns that the model takes.

        Raises:
            ModelError: The model does not load.
        """

    @abstractmethod
    def run(self, columns: Mapping[str, np.ndarray]) -> Outputs:
        """Calls the model once.

        Args:
            columns: One array for each feature, in its canonical form: floats with NaN for a
                missing number or boolean, bytes for an image, and otherwise strings with "" for
                a missing value. A feature of the type `array` has the shape `[rows, ...]`.

        Returns:
            Arrays by name, each with one entry for each row. One of them is `prediction`. A
            classifier gives class names as bytes, and `probabilities` in its classes' order.
            With several labels, each has its own outputs, such as `prediction_<label>`.

        Raises:
            RefusedInputError: The rows are at fault.
            ModelError: The model failed for another reason.
        """

    def run_examples(self, examples: Sequence[bytes]) -> Outputs:
        """Calls the model on serialized `tf.Example` records, if it takes those. See `run`."""
        raise RefusedInputError("This model does not take tf.Example records. Send plain rows.")

    def signatures(self) -> Mapping[str, Message]:
        """Returns the `SignatureDef`s that the server's metadata lists, if the model has any."""
        return {}

    def own_signature(self) -> OwnSignature | None:
        """Returns the signature that the model came with, if it has one besides plain rows."""
        return None

    @abstractmethod
    def warm_up(self) -> Outputs:
        """Calls the model on the row that `store_warm_up` stored, and returns its outputs."""

    @classmethod
    @abstractmethod
    def store_warm_up(cls, folder: Path, features: Sequence[Column], row: pa.RecordBatch) -> None:
        """Stores one made-up row in the folder of a version that is about to be pushed."""

    @classmethod
    @abstractmethod
    def store_decision(cls, folder: Path, task: "SupervisedTask") -> None:
        """Makes a model that is not yet pushed predict by the task's `calibration` and costs."""

    @classmethod
    @abstractmethod
    def run_in_isolation(
        cls,
        folder: Path,
        features: Sequence[Column],
        rows: Sequence[pa.RecordBatch],
        run_elsewhere: Callable[..., Any],
    ) -> list[dict[str, Outputs]]:
        """Loads and calls the model in a process that took no part in its training.

        Args:
            folder: The model's folder.
            features: The columns that the model takes.
            rows: Batches of one row each, typed as the examples are.
            run_elsewhere: `run_elsewhere(function, *arguments)` calls a module-level function in
                that process, and returns its result. It raises `ChildProcessError` on a failure.

        Returns:
            For each row, the outputs of every way in which a client can call the model. Each key
            names that way for an error message, as "signature examples" does.

        Raises:
            ModelError: The model does not load there, or fails.
        """
