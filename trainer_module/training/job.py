"""Everything that a training needs to know, decoded once from TFX's `FnArgs`."""

import json
from pathlib import Path
from typing import Any

from trainer_module.settings import Record

JOB_FILE = "job.json"
LOG_FILE = "log.jsonl"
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


def read_log(folder: Path) -> list[dict[str, Any]]:
    path = folder / LOG_FILE
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]  # A kill may cut the last line.
