"""What the commands give back. Where one has `--json`, it prints these fields."""

from pathlib import Path

from headrace_common.base_models import Record
from pipeline.workspace.metadata.runs import StageResult
from pipeline.workspace.records.reference import Importance


class RunSummary(Record):
    """A line of `headrace runs`."""

    run: str
    started: str
    """In ISO 8601."""
    status: str
    """pushed, rejected, unchanged, done, running, refused, failed or interrupted."""
    version: int | None
    metrics: dict[str, float | None]
    summary: str
    stages: list[StageResult]


class VersionSummary(Record):
    """A version in the serving folder. Of one that Headrace did not write, little is known."""

    version: int
    model_dir: Path
    action: str | None
    """pushed, promoted or rollback."""
    copy_of: int | None
    created: str | None
    metrics: dict[str, float | None] | None
    reason: str | None
    run: str | None
    user: str | None
    live: bool


class Scores(Record):
    """The metrics of a version or of a checkpoint, for each split."""

    version: int | None = None
    step: int | None = None
    scores: dict[str, dict[str, int | float | None]]
    scores_of: dict[str, str] = {}
    """For each split of a version: the served model, or the judged one if a refit saw every row."""


class Predictions(Record):
    """What `predict` wrote."""

    rows: int
    output: str
    model: str
    """Which version, or whose candidate, made them."""


class Collected(Record):
    """What `gc` removed, or would remove."""

    dry_run: bool
    removed: list[str]
    bytes: int


class Explanation(Record):
    """The columns of a version, the most important first."""

    version: int
    metric: str
    score: float | None
    rows: int
    columns: list[Importance]


class BacktestPeriod(Record):
    start: str
    """The run used the rows before this moment, and the period's own rows follow it."""
    verdict: str
    """pushed, rejected, unchanged or refused."""
    reasons: list[str]
    version: int | None
    """The one that would have been live in the period."""
    rows: int
    metrics: dict[str, float | None]


class Backtest(Record):
    periods: list[BacktestPeriod]
    pushed: int
    metrics: dict[str, float | None]
    """The means over the periods that had a live model."""
