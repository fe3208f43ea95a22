"""An exported model, called on Arrow rows. It needs none of the task's code."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainer_module.metrics.base import Outputs
from trainer_module.model_files import DESCRIPTION, ModelDescription
from trainer_module.tensors import signature_names, to_tensors


class ServedModel:
    def __init__(self, folder: Path) -> None:
        self.description = ModelDescription.read(folder / DESCRIPTION)
        self.features = self.description.dataset.features()
        self._keywords = signature_names(self.features)
        self._loaded = tf.saved_model.load(str(folder))  # The signature needs its variables alive.
        self._signature = self._loaded.signatures["serving_default"]

    def predict(self, rows: pa.RecordBatch) -> Outputs:
        size = self.description.batch_size
        parts = [self._call(rows.slice(start, size)) for start in range(0, len(rows) or 1, size)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _call(self, rows: pa.RecordBatch) -> Outputs:
        columns = to_tensors(rows, self.features)
        outputs = self._signature(**{self._keywords[name]: t for name, t in columns.items()})
        return {name: tensor.numpy() for name, tensor in outputs.items()}
