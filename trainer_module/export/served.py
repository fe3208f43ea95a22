"""An exported model, called on Arrow rows. It needs none of the task's code."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from headrace_common.literal_paths import literal_path
from trainer_module.data import arrays
from trainer_module.data.graph_ops import require_harmless
from trainer_module.data.tensors import signature_names, to_tensors
from trainer_module.export.model_files import DESCRIPTION, ModelDescription
from trainer_module.metrics.base import Outputs


class ServedModel:
    def __init__(self, folder: Path) -> None:
        self.description = ModelDescription.read(folder / DESCRIPTION)
        self.features = self.description.dataset.features()
        self._keywords = signature_names(self.features)
        require_harmless(folder)
        self._loaded = tf.saved_model.load(literal_path(folder))

    @staticmethod
    def at(folder: Path) -> "ServedModel":
        """Loading takes about a second, and several stages of a run want the same models."""
        status = (folder / DESCRIPTION).stat()
        return _loaded(folder, status.st_ino, status.st_ctime_ns)

    def predict(self, rows: pa.RecordBatch) -> Outputs:
        size = self.description.batch_size
        parts = [
            outputs
            for start in range(0, len(rows) or 1, size)
            for outputs in self._by_shape(rows.slice(start, size))
        ]
        return {name: _joined([part[name] for part in parts]) for name in parts[0]} if parts else {}

    def predict_canonical(self, columns: Mapping[str, np.ndarray]) -> Outputs:
        """For columns that are in their canonical form already, and few enough for one call."""
        if any(column.type == "array" for column in self.features):
            return self.predict(pa.record_batch({n: pa.array(v) for n, v in columns.items()}))
        return self.call(columns)

    def call(
        self, columns: Mapping[str, np.ndarray | tf.Tensor], signature: str = "serving_default"
    ) -> Outputs:
        keywords = self._keywords if signature == "serving_default" else {"examples": "examples"}
        named = {keywords[name]: tf.convert_to_tensor(values) for name, values in columns.items()}
        return {name: t.numpy() for name, t in self._loaded.signatures[signature](**named).items()}

    def _by_shape(self, rows: pa.RecordBatch) -> Iterator[Outputs]:
        """One call for each run of rows whose arrays have the same shapes."""
        plain = [column for column in self.features if column.type != "array"]
        dense = {c.name: arrays.of_column(rows[c.name]) for c in self.features if c not in plain}
        if not dense:
            yield self.call(to_tensors(rows, plain))
            return
        runs = itertools.groupby(range(len(rows)), lambda i: [a[i].shape for a in dense.values()])
        for _, run in runs:
            own = list(run)
            stacks = {name: np.stack([cells[i] for i in own]) for name, cells in dense.items()}
            yield self.call(to_tensors(rows.slice(own[0], len(own)), plain) | stacks)


@functools.lru_cache(maxsize=2)
def _loaded(folder: Path, *_identity: int) -> ServedModel:
    return ServedModel(folder)


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    if len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate(parts)
    return arrays.stacked([row for part in parts for row in part])


def cause_of(message: str) -> str:
    """TensorFlow's message, without its stack of graph nodes."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    told = [
        line
        for line in lines
        if not line.startswith(("[[", "Graph execution", "Detected at", "<stack"))
    ]
    return " ".join(told or lines).removeprefix("assertion failed: ").strip("[]")[:500]
