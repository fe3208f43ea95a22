"""Types of arguments that click refuses, with exit code 2, before a command does anything."""

import math
from typing import Any

import click

from headrace_common.base_models import argument_problem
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
    """click's own range lets nan through, and inf where a side is open."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


SECONDS = FiniteRange(0, 1e9)
