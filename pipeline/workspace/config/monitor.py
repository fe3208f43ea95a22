"""The `monitor` block of the config."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from headrace_common.base_models import ConfigPath, Settings
from headrace_common.durations import Age
from pipeline.workspace.config.data import Names
from pipeline.workspace.config.expectations import expecting

MONITOR_TASK = "headrace_monitor"
"""The id of the monitoring task in a compiled DAG."""
NO_LATE_LABELS = (
    "late labels are scored only for tables, image classification and detection. Without them, "
    "the monitor still watches this task's images and predictions."
)

KeptFor = Annotated[PositiveFloat | Age, expecting("a number of days or a duration such as 3mo")]
Period = Annotated[
    Literal["day", "week", "month"] | PositiveFloat, expecting("day, week, month or a number")
]


class Monitor(Settings):
    id: Names | None = None
    """The field or column that identifies a prediction, or a list of them. Labels that arrive later
    are joined by it."""
    rescored: Literal["first", "last"] | None = None
    """Which prediction gets the label if one id was predicted several times with different
    inputs."""
    exclude: Names = ()
    """Columns that are not written to the prediction log."""
    keep_images: Annotated[
        bool | Annotated[float, Field(ge=0, le=1)], expecting("true, false or a share such as 0.1")
    ] = False
    """Whether the prediction log keeps a thumbnail of each image, or the share of the images of
    which it does. An alert about the camera then shows what the server was sent."""
    keep_days: KeptFor = 90.0
    """The days for which logged predictions are kept, or a duration such as `18mo`. `headrace gc`
    deletes older ones."""
    labels: ConfigPath | None = None
    """The files with the true labels and their ids. `--labels` overrides this."""
    labels_query: str | None = None
    """A SQL query or `.sql` file for the labels, instead of `labels`. It runs in
    `data.database`."""
    time: Annotated[str | Literal[False], expecting("a column or false")] | None = None
    """The datetime or number column that orders the rows and groups them into periods. The default
    is the column that the data is split by. With `false`, it is the time of each prediction."""
    period: Period | None = None
    """The periods of the scores over time: `day`, `week` or `month`, or a width if `time` is a
    number. The default suits the data."""
    window: Annotated[int, Field(ge=100)] = 2_000
    """The number of latest rows that the monitor checks."""
    tolerance: PositiveFloat = 0.02
    """How far the metric may fall below its score at the gate without an alert. An error metric may
    rise by ten times this share, so 0.02 allows 20%."""
    webhook_variable: str = "HEADRACE_WEBHOOK"
    """The environment variable that holds the URL to which alerts and outcomes are posted."""
    webhook: Annotated[str, Field(pattern=r"^https?://"), expecting("an HTTP URL")] | None = None
    """The URL to which alerts are posted. The config is stored with every run, so use
    `webhook_variable` if the URL is a secret."""
    act: bool = False
    """Whether `headrace watch` and an Airflow DAG may roll back, as `monitor --act` does."""

    def time_column(self, split_time: str | None) -> str | None:
        """Returns the column that dates a row, given the one that the version was split by."""
        return split_time if self.time is None else self.time or None
