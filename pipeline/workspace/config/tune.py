"""The `tune` block of the config."""

from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from headrace_common.base_models import Settings


class Interval(Settings):
    low: int | float
    high: int | float
    """If both ends are whole numbers, so are the values."""
    log: bool = False

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and with log it must be above 0")
        return self


Space = dict[str, Interval | Annotated[list[Any], Field(min_length=1)]]


class Tune(Settings):
    trials: PositiveInt = 20
    """The first has the config's own settings."""
    minutes: PositiveFloat | None = None
    """Ends the search earlier. The first trial always ends by itself."""
    space: Space = {}
    """For each dotted key, its choices or `{low, high, log}`. The default suits the task."""
