"""Everything that a training needs to know, decoded once from TFX's `FnArgs`."""

from pathlib import Path
from typing import Any

from trainer_module.settings import Record

JOB_FILE = "job.json"
RESULT_FILE = "result.json"


class Job(Record):
    examples: Path
    transform_graph: Path
    task: dict[str, Any]
    train: dict[str, Any]
    initial_weights: Path | None = None
    """A checkpoint to fine-tune."""
    carry_on_from: Path | None = None
    """Another training, whose last checkpoint this one continues although something changed."""


class Result(Record):
    steps: int
    exported_step: int
    device: str
    calibration: dict[str, float]
