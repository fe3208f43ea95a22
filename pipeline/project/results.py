"""The results of the commands. The Python API returns them, and `--json` prints them."""

from pathlib import Path
from typing import Literal

from headrace_common.base_models import Record
from pipeline.registry.version_folder import TimeStaged
from pipeline.workspace.metadata.runs import StageResult
from pipeline.workspace.records.reference import Importance


class RunSummary(Record):
    """One run, as `headrace runs` lists it."""

    run: str
    """The run's id."""
    started: str
    """When the run started, in ISO 8601."""
    status: str
    """One of pushed, staged, rejected, unchanged, done, running, refused, failed and interrupted.
    A staged run later becomes promoted, withdrawn, expired or replaced."""
    version: int | None
    metrics: dict[str, float | None]
    """The candidate's scores on the test split."""
    summary: str
    """What the last stage reported."""
    stages: list[StageResult]


class StagedSummary(Record):
    """A candidate that is staged, or once was."""

    run: str
    """The id of the run that staged it."""
    status: str
    """`staged` if it has its turn, and `waiting` behind another's trial. Afterwards it is promoted,
    withdrawn, expired or replaced."""
    reason: str
    """What it is staged for, or why that ended."""
    trial: Literal["shadow"] | float | None
    needs_approval: bool
    against: int
    """The live version that the gate compared it with, or 0."""
    created: str
    """When it was staged, in ISO 8601."""
    model_dir: Path | None
    """None, like `metrics`, once `gc` has removed the model."""
    metrics: dict[str, float | None] | None


class VersionSummary(Record):
    """A version in the serving folder. Most fields are None if Headrace did not write it."""

    version: int
    model_dir: Path
    action: str | None
    """How the version came about: pushed, promoted or rollback."""
    copy_of: int | None
    """For a rollback, the number of the version that it restored."""
    created: str | None
    metrics: dict[str, float | None] | None
    """The judged model's scores on the test split."""
    reason: str | None
    run: str | None
    """The id of the run that made the model."""
    user: str | None
    """Who promoted it or rolled back."""
    live: bool
    staging: TimeStaged | None = None
    """How its model was staged before it went live, if it was."""
    staged: list[StagedSummary] = []
    """For the live version, the staged candidates that may replace it."""


class Scores(Record):
    """The metrics of a version or of a checkpoint, for each split."""

    version: int | None = None
    step: int | None = None
    """The training step, if a checkpoint was scored."""
    scores: dict[str, dict[str, int | float | None]]
    """The metrics by split, and then by name."""
    scores_of: dict[str, str] = {}
    """Which of a version's models each split scored: the served one, or the judged one if the refit
    has seen every row."""


class Predictions(Record):
    """What `predict` or `errors` wrote."""

    rows: int
    """The number of rows that were written."""
    output: str
    model: str
    """The version, or the run's candidate, that made the predictions."""
    canary: str | None = None
    """The run whose candidate answered some of the rows instead, in a trial."""
    canary_rows: int = 0


class Export(Record):
    """What `export` made of a version, and how that scored."""

    written: bool
    """False if the export was worse than the version, and was therefore discarded."""
    format: str
    output: str
    version: int
    bytes: int
    milliseconds: float
    """The median time for one row."""
    metric: str
    score: float | None
    """The export's score on the test rows."""
    version_score: float | None
    gate_score: float | None
    """What the gate measured, which is the score to expect on new rows. The other two are too
    good for a refitted version, because it has learned from the test rows."""
    rows: int
    """The number of test rows."""
    same_rows: int
    """For how many of them every output is the version's, up to rounding."""
    reasons: list[str]
    """The checks that failed or, if none did, those that passed. Equal outputs need none."""
    notes: list[str]


class Collected(Record):
    """What `gc` removed, or would remove."""

    dry_run: bool
    removed: list[str]
    """The paths of the folders and files."""
    bytes: int
    """Their total size."""


class Explanation(Record):
    """The columns of a version, the most important first."""

    version: int
    metric: str
    score: float | None
    """The value of `metric` with all columns intact."""
    rows: int
    """The number of test rows that were scored."""
    columns: list[Importance]


class BacktestPeriod(Record):
    """One replayed run, and how the model that was then live scored in the period after it."""

    start: str
    """When the period starts. Its run used only the rows before that."""
    verdict: str
    """How the run ended: pushed, rejected, unchanged or refused."""
    reasons: list[str]
    version: int | None
    """The version that would have been live in the period."""
    rows: int
    metrics: dict[str, float | None]


class Backtest(Record):
    """The result of replaying the pipeline over past periods."""

    periods: list[BacktestPeriod]
    pushed: int
    """The number of periods whose run pushed a model."""
    metrics: dict[str, float | None]
    """Each metric's mean over the periods that had a live model."""
