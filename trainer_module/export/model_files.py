"""What an export holds besides its graph. TF Serving ignores unknown files in `assets.extra`."""

from pathlib import Path

from headrace_common.base_models import Record
from trainer_module.data.dataset import Dataset

SERVING_FORMAT = "Format-Serving"
ONNX_FILE = "model.onnx"
EXTRAS = Path("assets.extra")
DESCRIPTION = EXTRAS / "model.json"
WARM_UP = EXTRAS / "tf_serving_warmup_requests"
CHECKPOINT = EXTRAS / "checkpoint"
JUDGED_MODEL = EXTRAS / "judged"
"""Where a refitted model keeps the one that the gate judged, before the refit."""


class ModelDescription(Record):
    dataset: Dataset
    """The columns and classes that the model was trained on, in the outputs' order."""
    batch_size: int
    """How many examples it should be given at once."""
    calibration: dict[str, float]
    runtime: str = "headrace"
    """The name, in `served.RUNTIMES`, of the class that runs the model."""
