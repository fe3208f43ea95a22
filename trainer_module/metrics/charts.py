"""What a metric asks the report to draw."""

from typing import Literal

from headrace_common.base_models import Record


class Series(Record):
    name: str = ""
    x: list[float] = []
    y: list[float]
    intervals: list[tuple[float, float]] = []
    """The lower and the upper end of a bar through each point."""


class Chart(Record):
    title: str
    kind: Literal["lines", "bars", "matrix"] = "lines"
    x_label: str = ""
    y_label: str = ""
    series: list[Series]
    """In a matrix, each is one row."""
    names: list[str] = []
    """Of the bars, or of a matrix's columns."""
    has_diagonal: bool = False
    x_is_time: bool = False
    """Whether x is in milliseconds since 1970."""
