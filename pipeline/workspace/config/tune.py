"""The `tune` block of the config."""

from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from headrace_common.base_models import Settings


class Interval(Settings):
    low: int | float
    """The lowest value to try."""
    high: int | float
    """The highest value to try. If both ends are whole numbers, only whole numbers are tried."""
    log: bool = False
    """Whether values are drawn on a logarithmic scale."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and with log it must be above 0")
        return self


Space = dict[str, Interval | Annotated[list[Any], Field(min_length=1)]]


class Tune(Settings):
    trials: PositiveInt = 20
    """The number of trials. The first one uses the config's own settings."""
    minutes: PositiveFloat | None = None
    """A time limit for the search. The first trial always runs to its end."""
    space: Space = {}
    """The settings to search, by dotted key. Give each a list of choices or `{low, high, log}`. The
    default depends on the task."""
