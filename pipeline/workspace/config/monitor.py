"""The `monitor` block of the config."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from headrace_common.base_models import ConfigPath, Settings
from pipeline.workspace.config.data import Names
from pipeline.workspace.config.expectations import expecting

MONITOR_TASK = "headrace_monitor"
"""The task's id in a compiled DAG."""


class Monitor(Settings):
    id: Names | None = None
    """The fields of a request, or the columns of an input, by which labels are joined later."""
    rescored: Literal["first", "last"] | None = None
    """Which prediction gets the label, where one id was predicted with different inputs."""
    exclude: Names = ()
    """Columns that are kept out of the log."""
    keep_days: PositiveFloat = 90
    """`gc` removes older predictions."""
    labels: ConfigPath | None = None
    """Files with the id and the label, unless `--labels` names others."""
    labels_query: str | None = None
    """Instead of `labels`: SQL or a `.sql` file, which runs on `data.database`."""
    window: Annotated[int, Field(ge=100)] = 2_000
    """How many of the latest rows are checked."""
    tolerance: PositiveFloat = 0.02
    """A fall of the metric that is no alert. An error may rise by ten times this share."""
    webhook_variable: str = "HEADRACE_WEBHOOK"
    """The environment variable with a URL, to which alerts are posted as JSON."""
    webhook: Annotated[str, Field(pattern=r"^https?://"), expecting("an HTTP URL")] | None = None
    """The URL itself, if it is no secret: the config goes on the record."""
    act: bool = False
    """Whether the task in a compiled DAG may roll back, as `--act` does."""
