"""A stored model as a function from named arrays to named arrays, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainer_module.export.runtime import ModelError

Arrays = dict[str, np.ndarray]


class TensorType(NamedTuple):
    """The type of one of a model's inputs."""

    dtype: str
    """NumPy's name for it, or "string"."""
    shape: tuple[int | None, ...] | None
    """None stands for an axis of any length, or for a shape that the model does not state."""
    is_sparse: bool = False
    """A sparse input is given as a masked array."""

    def __str__(self) -> str:
        sizes = ", ".join(str(size or "n") for size in self.shape or ())
        return self.dtype if self.shape is None else f"{self.dtype} [{sizes}]"


class Graph(ABC):
    """Loads the model in a folder. It raises `ModelError` in place of its library's errors.

    Attributes:
        inputs: The type of each input, by name.
        class_names: The classes that the model gives for the columns of an output, by its name.
    """

    inputs: dict[str, TensorType]
    class_names: Mapping[str, Sequence[str]] = {}

    @abstractmethod
    def __init__(self, folder: Path) -> None: ...

    @abstractmethod
    def call_once(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """Returns all outputs. Strings are bytes, in both directions."""

    def parsed_features(self) -> dict[str, str] | None:
        """Returns the type of each feature, if the model parses `tf.Example` records."""
        return None

    def call(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """Returns the outputs for any number of rows, even if the model's batch size is fixed."""
        count = len(next(iter(inputs.values())))
        fixed = (kind.shape[0] for kind in self.inputs.values() if kind.shape)
        size = next(filter(None, fixed), count)
        if size == count:
            return self._by_row(inputs, count)
        parts = []
        for start in range(0, count, size):
            rows = np.minimum(np.arange(start, start + size), count - 1)
            parts.append(self._by_row({name: own[rows] for name, own in inputs.items()}, size))
        names = [name for name in parts[0] if all(name in part for part in parts)]
        return {name: np.concatenate([part[name] for part in parts])[:count] for name in names}

    def _by_row(self, inputs: Mapping[str, np.ndarray], count: int) -> Arrays:
        """Returns the outputs that have an entry for each row."""
        outputs = self.call_once(inputs)
        if count == 1:  # A model that squeezes its output loses the axis of rows here.
            return {n: own if own.shape[:1] == (1,) else own[None] for n, own in outputs.items()}
        if by_row := {name: own for name, own in outputs.items() if own.shape[:1] == (count,)}:
            return by_row
        raise ModelError(
            f"for {count:,} rows it returns {described(outputs, 0)}, and not one result a row"
        )


def described(outputs: Mapping[str, np.ndarray], row_axes: int = 1) -> str:
    """Lists the outputs for a message, as in `"logits" (float32 [n, 3])`."""
    kinds = {
        name: TensorType(
            "string" if values.dtype == object else values.dtype.name,
            (None,) * row_axes + values.shape[row_axes:],
        )
        for name, values in outputs.items()
    }
    return ", ".join(f'"{name}" ({kind})' for name, kind in kinds.items()) or "nothing"
