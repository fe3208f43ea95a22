"""What a training is given, what it leaves in its working folder, and what it reports."""

import json
import re
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict

from headrace_common.base_models import Record, StoredPath
from trainer_module.training.deadline import Deadline

JOB_FILE = "job.json"
LOG_FILE = "log.jsonl"
RESULT_FILE = "result.json"
LEARNERS_FOLDER = "learners"
"""The folder in which each learner has a subfolder, named after it, for the files it saves."""
LEARNER_NAME = r"[a-z][a-z0-9_]*"
LEARNER_FILE = re.compile(r"[A-Za-z0-9_-]+\.npz")


class Result(Record):
    """What a training did and chose. Each learner's choices are a further key: its name."""

    model_config = ConfigDict(extra="allow")

    steps: int
    exported_step: int
    device: str
    calibration: dict[str, float]
    refit_calibration: dict[str, float] = {}
    """What a refit needs to calibrate its quantiles. `learners.calibration` explains it."""
    weights: dict[str, float] = {}
    """The weight of each member that the blend kept. It is empty for a network alone."""
    shares: dict[str, float] = {}
    """Each member's part of the blend. They sum to 1, and a member that was left out has 0."""

    def choices_of(self, learner: str) -> dict[str, Any]:
        return (self.model_extra or {}).get(learner) or {}


class Job(Record):
    """Everything that a training needs to know. `run_fn` builds it from TFX's `FnArgs`."""

    examples: StoredPath
    transform_graph: StoredPath
    task: dict[str, Any]
    train: dict[str, Any]
    train_splits: list[str] = ["train"]
    eval_splits: list[str] = ["eval"]
    time: str | None = None
    """The column by which the rows are split, if they are split by time."""
    initial_weights: StoredPath | None = None
    """A checkpoint to fine-tune."""
    carry_on_from: StoredPath | None = None
    """Another training, whose last checkpoint this one continues although something changed."""
    shares_folder: bool = True
    """False for a worker that cannot see the chief's checkpoints, and so keeps its own."""
    deadline: float | None = None
    """The Unix time by which the learners should have ended, and have left time to score the test
    split."""
    uses_spare_time: bool = False
    """True if no refit or trial follows that could make better use of the time that is left."""
    refit_of: Result | None = None
    """For a refit, the judged model's result. A refit learns from all rows, with its choices."""

    def until(self, deadline: Deadline) -> Self:
        return self.model_copy(update={"deadline": deadline.at if deadline.is_set else None})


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
