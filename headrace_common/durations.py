"""Lengths of time in the config: `7d`, `3mo`, or a plain number in the unit of a number column."""

import re
from datetime import UTC, datetime
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator, PositiveFloat

DAY = 86_400_000
MEAN_MONTH = 365.2425 / 12 * DAY
_LENGTHS = {
    **dict.fromkeys(("s", "second", "seconds"), 1000),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60_000),
    **dict.fromkeys(("h", "hour", "hours"), 3_600_000),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
}
_MONTHS = {
    **dict.fromkeys(("mo", "month", "months"), 1),
    **dict.fromkeys(("y", "yr", "year", "years"), 12),
}
_DURATION = re.compile(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join([*_LENGTHS, *_MONTHS])})")


def is_duration(text: str) -> bool:
    """Returns whether the text is a duration above 0. Months must be whole."""
    if not (found := _DURATION.fullmatch(text)):
        return False
    return float(found[1]) > 0 and (float(found[1]) * _MONTHS.get(found[2], 0)).is_integer()


def _duration(text: str) -> str:
    if not is_duration(text):
        raise ValueError(f'expected a number, or a duration such as 12h, 7d or 3mo, got "{text}"')
    return text


def is_age(text: str) -> bool:
    """Returns whether the text is a duration that can stand for a number of days.

    That leaves out `3m`, which would delete all but three minutes where months were meant.
    """
    return is_duration(text) and not bare_m_count(text)


def _age(text: str) -> str:
    if not is_age(text):
        raise ValueError(f'expected a number of days, or a duration such as 3mo, got "{text}"')
    return text


def _moment(text: str) -> str:
    try:
        moment_of(text)
    except ValueError:
        raise ValueError(f'expected a date such as 2024-03-01, or a number, got "{text}"') from None
    return text


Duration = Annotated[str, AfterValidator(_duration)]
Length = PositiveFloat | Duration
Age = Annotated[str, AfterValidator(_age)]
Moment = Annotated[str, AfterValidator(_moment)]


def length_of(given: str | float) -> float:
    """Returns a length in its time column's unit. For a datetime, that is milliseconds.

    A month counts as the mean month. `calendar_time.Timeline` counts calendar months.
    """
    if found := _DURATION.fullmatch(str(given)):
        return months_in(given) * MEAN_MONTH or float(found[1]) * _LENGTHS[found[2]]
    return float(given)


def months_in(given: str | float) -> int:
    """Returns the number of months in a duration of months or years, and 0 for any other."""
    found = _DURATION.fullmatch(str(given))
    return round(float(found[1]) * _MONTHS.get(found[2], 0)) if found else 0


def bare_m_count(given: str | float | None) -> int:
    """Returns the 3 of `3m`, which is minutes but may be meant as months, and 0 for any other."""
    found = re.fullmatch(r"(\d+) ?m", str(given))
    return int(found[1]) if found else 0


def minutes_or_months(given: str | float) -> str:
    count = bare_m_count(given)
    return f'"{given}" could mean months or minutes. Write {count}mo or {count}min.'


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
