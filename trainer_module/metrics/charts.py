"""The data of a chart, which a metric returns and the report draws."""

from typing import Literal

from headrace_common.base_models import Record


class Series(Record):
    name: str = ""
    x: list[float] = []
    y: list[float]
    intervals: list[tuple[float, float]] = []
    """The lower and the upper end of each point's error bar."""


class Chart(Record):
    title: str
    kind: Literal["lines", "bars", "matrix"] = "lines"
    x_label: str = ""
    y_label: str = ""
    series: list[Series]
    """The lines or bars. In a matrix, each series is one row."""
    names: list[str] = []
    """The labels of the bars, or of a matrix's columns."""
    has_diagonal: bool = False
    x_is_probability: bool = False
    """Whether x is drawn on a scale of log-odds."""
    marked_constant: str = ""
    """The name of the model's constant, such as its threshold, that is marked on the x axis."""
    mark: float | None = None
    """The value of that constant."""
    x_is_time: bool = False
    """Whether x is in milliseconds since 1970."""
