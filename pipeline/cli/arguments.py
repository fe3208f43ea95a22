"""Argument types with which click refuses a bad value before the command starts."""

import math
from contextlib import suppress
from typing import Any

import click

from headrace_common.base_models import argument_problem
from headrace_common.durations import is_age, is_duration, length_of
from pipeline.workspace.config.document import is_query


class CheckedPath(click.Path):
    """A path, glob or URL that a file system can hold. It stays text without `path_type`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if problem := argument_problem(value):
            self.fail(f"{problem}.", param, ctx)
        return super().convert(value, param, ctx)


class PathOrQuery(CheckedPath):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if is_query(value) else super().convert(value, param, ctx)


class FiniteRange(click.FloatRange):
    """A range that also refuses nan and inf, which click's own lets through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


class DaysOrDuration(click.ParamType):
    name = "days"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if is_age(str(value)):
            return value
        with suppress(ValueError):
            if 0 <= float(value) < math.inf:
                return float(value)
        problem = f'expected a number of days or a duration such as 3mo, got "{value}".'
        raise click.BadParameter(problem, ctx, param)


class DurationInSeconds(click.ParamType):
    name = "duration"

    def __init__(self, allows_zero: bool = False) -> None:
        self._allows_zero = allows_zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if self._allows_zero and value in ("0", "0s"):
            return 0.0
        if not is_duration(str(value)) or length_of(value) > 1e12:
            self.fail(f'expected a duration such as 30s, 15min or 1h, got "{value}".', param, ctx)
        return length_of(value) / 1000


SECONDS = FiniteRange(0, 1e9)
