"""`ServedModel`, through which the gate, `predict`, the server and the monitor call any model."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from headrace_common.errors import ConfigError
from trainer_module.data import arrays
from trainer_module.data.tensors import canonical_cells
from trainer_module.export.estimator_runtime import EstimatorRuntime
from trainer_module.export.model_files import DESCRIPTION, ModelDescription
from trainer_module.export.outside.runtimes import OnnxRuntime, OutsideSavedModelRuntime
from trainer_module.export.runtime import Runtime
from trainer_module.export.saved_model_runtime import SavedModelRuntime
from trainer_module.metrics.base import Outputs

RUNTIMES: dict[str, type[Runtime]] = {
    "onnx": OnnxRuntime,
    "saved_model": OutsideSavedModelRuntime,
    "headrace": SavedModelRuntime,
    "estimator": EstimatorRuntime,
}
"""The runtimes, by the name that a model's description gives as its `runtime`."""


def read_description(folder: Path) -> tuple[ModelDescription, type[Runtime]]:
    """Returns a model's description and the class that can run it, without loading the model."""
    description = ModelDescription.read(folder / DESCRIPTION)
    if description.runtime not in RUNTIMES:
        raise ConfigError(
            f'The model in {folder} needs the runtime "{description.runtime}", which this '
            "release of Headrace does not have. Use the release that wrote it, or a later one."
        )
    return description, RUNTIMES[description.runtime]


class ServedModel:
    """A stored model, loaded and ready to predict. It needs none of the task's code.

    The model's description (`assets.extra/model.json`) names its runtime. One that names none is
    Headrace's own SavedModel.

    Args:
        folder: The folder of a version, or of a model that the Trainer has exported.

    Attributes:
        description: The columns and classes that the model was trained on, and its batch size.
        features: The columns that the model takes.
        runtime: The `Runtime` that has loaded it.

    Raises:
        ConfigError: The runtime is unknown, or the model is not safe to load.
        ModelError: The model does not load.
        OSError: One of its files cannot be read.
    """

    def __init__(self, folder: Path) -> None:
        self.description, runtime = read_description(folder)
        self.features = self.description.dataset.features()
        self.runtime = runtime(folder, self.features)
        self._array_names = [column.name for column in self.features if column.type == "array"]

    @staticmethod
    def at(folder: Path) -> "ServedModel":
        """Returns the model in `folder`, and reuses it if it is one of the last two asked for.

        Loading takes about a second, and several stages of a run want the same models.
        """
        status = (folder / DESCRIPTION).stat()
        return _cached(folder, status.st_ino, status.st_ctime_ns)

    def predict(self, rows: pa.RecordBatch) -> Outputs:
        """Predicts for any number of rows, in batches of the model's own size.

        Args:
            rows: A column for each of `features`, typed as the examples are, with null for a
                missing value. Other columns are ignored.

        Returns:
            The outputs that `Runtime.run` describes. An output whose shape differs between rows
            is an array of arrays.

        Raises:
            RefusedInputError: The model rejects the rows.
            ModelError: The model failed for another reason.
        """
        size, parts = self.description.batch_size, list[Outputs]()
        for start in range(0, len(rows) or 1, size):
            parts += self._run_by_shape(canonical_cells(rows.slice(start, size), self.features))
        return _joined(parts)

    def predict_canonical(self, columns: Mapping[str, np.ndarray]) -> Outputs:
        """Does what `predict` does, but skips Arrow, which costs more than the model on one row.

        Args:
            columns: One array for each of `features`, in the form that `tensors.canonical` gives.
        """
        if self._array_names:
            return self.predict(pa.record_batch({n: pa.array(v) for n, v in columns.items()}))
        return self.runtime.run(columns)

    def _run_by_shape(self, columns: Mapping[str, np.ndarray]) -> Iterator[Outputs]:
        """Calls the model once for each stretch of rows whose arrays have the same shapes."""
        if not self._array_names:
            yield self.runtime.run(columns)
            return
        decoded = {name: list(map(arrays.decode, columns[name])) for name in self._array_names}
        shapes = [[array.shape for array in row] for row in zip(*decoded.values(), strict=True)]
        stop = 0
        for _, alike in itertools.groupby(shapes):
            start, stop = stop, stop + len(list(alike))
            plain = {name: cells[start:stop] for name, cells in columns.items()}
            stacked = {name: np.stack(cells[start:stop]) for name, cells in decoded.items()}
            yield self.runtime.run(plain | stacked)


@functools.lru_cache(maxsize=2)
def _cached(folder: Path, *_identity: int) -> ServedModel:
    return ServedModel(folder)


def _joined(parts: list[Outputs]) -> Outputs:
    names = parts[0] if parts else ()
    return {name: arrays.joined([part[name] for part in parts]) for name in names}
