"""Counts back by calendar months, which differ in length, and by fixed lengths of time."""

import calendar
import itertools
import math
import time
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np

from headrace_common.durations import DAY, length_of, months_in

JUST_AFTER = 1e-3
"""Added to a row's time, this gives a border that has the row before it."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LEAST_MONTHLY_GAP = 24 * DAY
_MONTHLY_SLACK = 6 * DAY
"""How far a monthly table's date may stray from month to month, as the last working day does."""


def months_before(moment: float, months: int, zone: tzinfo = UTC) -> float:
    """Returns the same day and time of an earlier month, on the clock of `zone`.

    The last day of a month gives the last day of the earlier month, and so does a day that the
    earlier month lacks. Moments are Unix milliseconds. One before the year 2 is minus infinity.
    """
    whole = math.floor(moment)
    try:
        local = (_EPOCH + whole * _MILLISECOND).astimezone(zone)
    except OverflowError:  # 9999-12-31 stands for "never", and east of UTC it is in the year 10000.
        return moment - length_of(f"{months}mo")
    year, month = divmod(12 * local.year + local.month - 1 - months, 12)
    if year < 2:
        return -math.inf
    last = calendar.monthrange(year, month + 1)[1]
    is_month_end = local.day == calendar.monthrange(local.year, local.month)[1]
    earlier = local.replace(year, month + 1, last if is_month_end else min(local.day, last))
    return (earlier - _EPOCH) / _MILLISECOND + (moment - whole)


def seconds_ago(given: str | float) -> float:
    """Returns the Unix time that lies a duration, or a number of days, before now."""
    length = given if isinstance(given, str) else given * DAY
    return Timeline(np.zeros(0)).before(1000 * time.time(), length) / 1000


class Timeline:
    """The times of a table's rows, along which durations are counted back.

    A table is monthly if its rows come once a month or less often. A month then holds one of its
    dates, even if that is the 31st in one month and the 28th in the next.
    """

    def __init__(self, times: np.ndarray, zone: tzinfo = UTC) -> None:
        self._times, self._zone = times, zone
        self._starts: np.ndarray | None = None

    @property
    def is_monthly(self) -> bool:
        return len(self._monthly_starts()) > 1

    def before(self, border: float, *lengths: str | float) -> float:
        """Returns where these lengths start, if they end at `border`. The latest comes first.

        Consecutive months are counted in one step, so a short month does not move earlier borders.
        """
        given = (length for length in lengths if length)
        for are_months, some in itertools.groupby(given, lambda own: bool(months_in(own))):
            if not are_months:
                border -= sum(map(length_of, some))
            elif math.isfinite(border):
                border = self._months_before(border, sum(map(months_in, some)))
        return border

    def _months_before(self, border: float, months: int) -> float:
        starts = self._monthly_starts()
        if not (self.is_monthly and starts[0] < border):
            return months_before(border, months, self._zone)
        latest = starts[starts < border][-1]
        edge = months_before(latest, months, self._zone) + _MONTHLY_SLACK
        return float(starts[starts > edge][0]) if edge > starts[0] - _LEAST_MONTHLY_GAP else edge

    def _monthly_starts(self) -> np.ndarray:
        """Returns the first time of each month's rows, or nothing if the table is not monthly."""
        if self._starts is None:
            times = np.unique(self._times)
            is_first = np.diff(times, prepend=-math.inf) >= _LEAST_MONTHLY_GAP
            starts, ends = times[is_first], times[np.roll(is_first, -1)]
            self._starts = starts if (ends - starts < _MONTHLY_SLACK).all() else starts[:0]
        return self._starts
