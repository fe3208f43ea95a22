"""Types of arguments that click refuses, with exit code 2, before a command does anything."""

import math
import os
from typing import Any

import click

_LONGEST_NAME_BYTES = 255
_LONGEST_PATH_BYTES = 4000  # Linux allows 4,095, and a draft's name needs the rest.
_LONGEST_URL_BYTES = 1024


class CheckedPath(click.Path):
    """A path, glob or URL that a file system can hold. It stays text without `path_type`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if problem := _path_problem(os.fsencode(value)):
            self.fail(problem, param, ctx)
        return super().convert(value, param, ctx)


class FiniteRange(click.FloatRange):
    """click's own range lets nan through, and inf where a side is open."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


SECONDS = FiniteRange(0, 1e9)


def _path_problem(path: bytes) -> str | None:
    if not path:
        return "the path is empty."
    if b"\0" in path:
        return "a path cannot hold a NUL character."
    is_url = b"://" in path
    length = len(path if is_url else os.path.join(os.getcwdb(), path))
    if length > (limit := _LONGEST_URL_BYTES if is_url else _LONGEST_PATH_BYTES):
        return f"the path has {length:,} bytes, and the limit is {limit:,}."
    if (length := max(map(len, path.split(b"/")))) > _LONGEST_NAME_BYTES:
        return f"a name in the path has {length:,} bytes, and the limit is {_LONGEST_NAME_BYTES}."
    return None
