"""The findings of `headrace monitor`, as it prints and stores them."""

from datetime import datetime
from typing import Literal, Self

from headrace_common import damage
from headrace_common.base_models import Record
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.trial import Trial
from pipeline.workspace.storage import mirror
from trainer_module.metrics.charts import Chart

CHECK_FILE = "latest.json"


class Alert(Record):
    kind: Literal["metric", "input"]
    message: str
    since: datetime
    """When it began: by the data's time column if that is a datetime, and else by the log."""
    since_value: str | None = None
    """The time column's value when it began, if the rows are ordered by one."""
    column: str | None = None
    fault: str | None = None
    """What is wrong with the images: dark, bright, blurred, swapped or colour."""
    metric: str | None = None
    label: str | None = None
    """The one label or tag whose score has fallen."""


class Measured(Record):
    """One version's metrics on labelled traffic: overall, in a period, or in a slice."""

    version: int
    period: str | None = None
    slice: str | None = None
    rows: int
    metrics: dict[str, float | None]
    interval: tuple[float, float] | None = None
    """The 95% interval of the gate's metric."""


class LabelMeasured(Record):
    """The live version's score for one of several labels, or for one tag."""

    name: str
    metric: str
    rows: int
    """How many predictions have this label, or truly have this tag."""
    score: float | None
    expected: float | None
    """The score on the test split."""


class EstimatedScore(Record):
    score: float
    interval: tuple[float, float]
    """The 95% interval, if the labels depend on the inputs as they did on the test split."""
    expected: float | None
    """The score on the test split."""


class Estimate(Record):
    """The live classifier's likely scores on its latest predictions that have no label yet."""

    rows: int
    metrics: dict[str, EstimatedScore]

    def __str__(self) -> str:
        scores = ", ".join(
            "{} {:.3f} ({:.3f} to {:.3f}".format(name, own.score, *own.interval)
            + (")" if own.expected is None else f"; {own.expected:.3f} at the gate)")
            for name, own in self.metrics.items()
        )
        return (
            f"Estimate for the latest {self.rows:,} rows without a label: {scores}. Neither the "
            "estimate nor its interval can see a change in how the labels depend on the inputs."
        )


class LabelCounts(Record):
    given: int = 0
    repeated: int = 0
    """Labels for an id that already had one. The last label counts."""
    unmatched: int = 0
    unreadable: int = 0
    late: int = 0
    """Labels for predictions that an earlier check saw without one."""


class Monitoring(Record):
    checked: datetime
    version: int
    metric: str
    expected: float | None
    """The metric on the test split, when the gate judged this version."""
    predictions: int
    labelled: int
    labels: LabelCounts
    metrics: dict[str, float | None]
    """The live version's metrics on its labelled rows."""
    alerts: list[Alert]
    notes: list[str]
    by_version: list[Measured]
    by_period: list[Measured]
    by_slice: list[Measured]
    by_label: list[LabelMeasured] = []
    estimate: Estimate | None = None
    time: str | None = None
    """The column that orders the rows, or None if the time of each prediction does."""
    period: str | float = "day"
    """The periods of `by_period`. For a number, it is their width, or 0 for each value."""
    pictures: list[Chart] = []
    trial: Trial | None = None
    """The staged candidate's trial, while one goes on or when one has just ended."""
    action: str | None = None
    replaced_by: int | None = None
    """The version that went live during this check, by a promotion or a rollback."""
    report: str = ""

    @classmethod
    def latest(cls, root: Root) -> Self | None:
        mirror.fetch(path := root.monitoring / CHECK_FILE)
        return damage.read_record(cls, path)

    @property
    def grouping(self) -> str:
        """Describes the periods, as in `by month of "placed"`."""
        if isinstance(self.period, str):
            is_plain = self.time in (None, self.period)
            return f"by {self.period}" if is_plain else f'by {self.period} of "{self.time}"'
        return f"by {self.time}{f', in steps of {self.period:g}' if self.period else ''}"

    def onset(self, alert: Alert) -> str:
        """Says when an alert began, for use after the word "since"."""
        if alert.since_value is None:
            return f"{alert.since:%Y-%m-%d %H:%M} UTC"
        is_date = isinstance(self.period, str)
        return alert.since_value if is_date else f"{self.time} {alert.since_value}"

    def has_seen_a_fall(self, version: int) -> bool:
        """Whether that version does worse on real traffic than it did at the gate."""
        return self.version == version and any(alert.kind == "metric" for alert in self.alerts)
