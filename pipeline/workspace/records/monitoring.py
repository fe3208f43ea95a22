"""The findings of `headrace monitor`, as it prints and stores them."""

from datetime import datetime
from typing import Literal, Self

from headrace_common import damage
from headrace_common.base_models import Record
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage import mirror
from trainer_module.metrics.charts import Chart

CHECK_FILE = "latest.json"


class Alert(Record):
    kind: Literal["metric", "input"]
    message: str
    since: datetime
    column: str | None = None


class Measured(Record):
    """One version's metrics on labelled traffic: overall, in a period, or in a slice."""

    version: int
    period: str | None = None
    slice: str | None = None
    rows: int
    metrics: dict[str, float | None]
    interval: tuple[float, float] | None = None
    """The 95% interval of the gate's metric."""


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
    pictures: list[Chart] = []
    action: str | None = None
    report: str = ""

    @classmethod
    def latest(cls, root: Root) -> Self | None:
        mirror.fetch(path := root.monitoring / CHECK_FILE)
        return damage.read_record(cls, path)

    def has_seen_a_fall(self, version: int) -> bool:
        """Whether that version does worse on real traffic than it did at the gate."""
        return self.version == version and any(alert.kind == "metric" for alert in self.alerts)
