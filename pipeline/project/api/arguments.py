"""Checks and converts the arguments of the Python API, as click does for the command line."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headrace_common.errors import ConfigError, suggestion
from pipeline.project.api import frames
from pipeline.project.api.frames import Frame
from pipeline.project.api.loading import PathLike


def require_among(argument: str, given: str, choices: list[str]) -> None:
    if given not in choices:
        raise ConfigError(f'{argument}: there is no "{given}". {suggestion(str(given), choices)}')


def require_at_least(least: float, **given: float) -> None:
    for name, value in given.items():
        if not least <= value < 1e9:
            raise ConfigError(f"{name}: expected a finite number of at least {least}, got {value}.")


def data_override(data: Frame | PathLike | None) -> dict[str, Any]:
    """Returns the override that makes `data` the config's `data.path`."""
    if data is None or frames.is_frame(data):
        return {} if data is None else {"data.path": data}
    if not isinstance(data, str | os.PathLike):
        raise ConfigError(
            f"data: expected a path, a DataFrame or an Arrow table, got {type(data).__name__}."
        )
    return {"data.path": data if "://" in os.fspath(data) else os.path.abspath(data)}


def as_list(given: Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def optional_text(given: PathLike | int | None) -> str | None:
    return None if given is None else str(given)


def optional_path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)
