"""The array model of the `segmentation` task, which takes a tile of any size."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace_common.literal_paths import literal_path
from trainer_module.data import arrays
from trainer_module.data.graph_ops import require_harmless
from trainer_module.data.tensors import Tensors
from trainer_module.export.portable.base import ArrayModel, Arrays, Port
from trainer_module.metrics.base import Outputs
from trainer_module.tasks.segmentation.task import SegmentationTask

_MEANINGS = {
    "doy": "Each date's day of the year. A date with 0 is padding, and is skipped.",
    "year": "Each date's year.",
}
_BANDS = "Unscaled bands, as (dates, height, width, bands). NaN is a missing value."


class Segmentation(ArrayModel):
    takes_batches = False

    def __init__(self, task: SegmentationTask, network: keras.Model, folder: Path) -> None:
        super().__init__(network)
        self._task, self._moments = task, _moments_in(folder, task.series.band_count)
        self.inputs = {
            c.name: Port(dtype="float32", shape=c.shape, meaning=_MEANINGS.get(c.name, _BANDS))
            for c in task.dataset.features("array")
        }
        self.outputs = {
            "prediction": "Each pixel's class, as its number in `classes`.",
            "confidence": "The probability of that class.",
        }
        self.facts = {"classes": dict(zip(task.dataset.label.classes, task.codes, strict=True))}

    def __call__(self, inputs: Tensors) -> Tensors:
        tile = {name: values[0] for name, values in inputs.items()}
        series, is_real = self._task.series.standardised(tile, self._moments)
        batch = {"series": series[None], "is_real": is_real[None]}
        return self._task.outputs(batch, self.run_network(batch))

    def feed(self, row: Mapping[str, Any]) -> Arrays:
        return {name: arrays.decode(row[name]).astype(np.float32)[None] for name in self.inputs}

    def read(self, outputs: Arrays, row: Mapping[str, Any]) -> Outputs:
        return outputs


def _moments_in(folder: Path, bands: int) -> np.ndarray:
    """Returns each band's mean and mean square, which the SavedModel holds as one constant."""
    require_harmless(folder)
    loaded = tf.saved_model.load(literal_path(folder))
    constants = loaded.signatures["serving_default"].captured_inputs
    (moments,) = (own for own in constants if own.dtype == tf.float32 and own.shape == (2, bands))
    return moments.numpy()
