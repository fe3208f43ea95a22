"""Everything that a training needs to know, decoded once from TFX's `FnArgs`."""

import json
from pathlib import Path
from typing import Any

from headrace_common.base_models import Record, StoredPath

JOB_FILE = "job.json"
LOG_FILE = "log.jsonl"
RESULT_FILE = "result.json"


class TreeRecipe(Record):
    """What held-out rows have decided about the trees."""

    weights: dict[str, float] = {}
    """Of each booster that was kept."""
    rounds: dict[str, float] = {}
    table_rows: int = 0
    fold_rows: int = 0
    count: int = 0
    """How many trees are served."""


class Result(Record):
    steps: int
    exported_step: int
    device: str
    calibration: dict[str, float]
    weights: dict[str, float] = {}
    """Of each member of a blend that was kept: "trees", "text" and "network"."""
    trees: TreeRecipe | None = None


class Job(Record):
    examples: StoredPath
    transform_graph: StoredPath
    task: dict[str, Any]
    train: dict[str, Any]
    time: str | None = None
    """The column by which the rows are split, if that is by time."""
    initial_weights: StoredPath | None = None
    """A checkpoint to fine-tune."""
    carry_on_from: StoredPath | None = None
    """Another training, whose last checkpoint this one continues although something changed."""
    shares_folder: bool = True
    """False for a worker that cannot see the chief's checkpoints, and so keeps its own."""
    refit_of: Result | None = None
    """If given, all rows are learned from, and all choices are those of this training."""


def read_log(folder: Path) -> list[dict[str, Any]]:
    path = folder / LOG_FILE
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]  # A kill may cut the last line.


class Overfit(Record):
    """How the loss went on a few batches that were learned again and again."""

    batches: int
    steps: int
    initial_loss: float
    final_loss: float
    collapsed: bool
