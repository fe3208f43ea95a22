"""Lengths of time in the config: `7d`, or a plain number in the unit of a number column."""

import re
from datetime import UTC, datetime
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator, PositiveFloat

DAY = 86_400_000
_UNITS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": DAY, "w": 7 * DAY}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])")


def _duration(text: str) -> str:
    if not (found := _DURATION.fullmatch(text)) or not float(found[1]):
        raise ValueError(f'expected a number, or a duration such as 12h, 7d or 4w, got "{text}"')
    return text


def _moment(text: str) -> str:
    try:
        moment_of(text)
    except ValueError:
        raise ValueError(f'expected a date such as 2024-03-01, or a number, got "{text}"') from None
    return text


Duration = Annotated[str, AfterValidator(_duration)]
Length = PositiveFloat | Duration
Moment = Annotated[str, AfterValidator(_moment)]


def length_of(given: str | float) -> float:
    """Returns a length in its time column's unit. For a datetime, that is milliseconds."""
    if found := _DURATION.fullmatch(str(given)):
        return float(found[1]) * _UNITS[found[2]]
    return float(given)


def moment_of(text: str) -> float:
    """Parses a number, or an ISO date into Unix milliseconds. The default zone is UTC."""
    if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", text):
        return float(text)
    moment = datetime.fromisoformat(text)
    return 1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def shown(moment: float, is_datetime: bool = True) -> str:
    """Formats a moment so that `moment_of` can read it back."""
    if not is_datetime:
        return f"{moment:.15g}"
    text = datetime.fromtimestamp(moment / 1000, UTC).replace(tzinfo=None).isoformat(" ", "seconds")
    return text.removesuffix(":00").removesuffix(" 00:00")


def as_times(values: pa.Array) -> np.ndarray:
    values = values.cast(pa.int64()) if pa.types.is_timestamp(values.type) else values
    return values.to_numpy(zero_copy_only=False).astype(np.float64)
