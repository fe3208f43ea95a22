"""Selects the spans that lie within `data.window` and before `data.until`."""

import math
from collections.abc import Sequence

import numpy as np

from headrace_common.calendar_time import JUST_AFTER, Timeline
from headrace_common.durations import bare_m_count, minutes_or_months, moment_of
from headrace_common.errors import SettingError
from pipeline.workspace.config.data import Data


def spans_in_window(latest_first: Sequence[str], data: Data) -> list[str]:
    """Returns the spans whose dates are in the window.

    If the window is a number of spans, the caller applies it, because empty spans do not count.
    """
    if not (data.until or isinstance(data.window, str)):
        return list(latest_first)
    starts = {name: _start_of(name) for name in latest_first}
    if None in starts.values():
        if data.split.time and not data.span_count:
            return list(latest_first)  # The rows' own times decide.
        key = "data.until" if data.until else "data.window"
        raise SettingError(key, "needs spans with dates, or a window by data.split.time.")
    end = moment_of(data.until) if data.until else math.inf
    kept = {name: start for name, start in starts.items() if start is not None and start < end}
    if not (kept and isinstance(data.window, str)):
        return list(kept)
    if bare_m_count(data.window) and not data.split.time:
        raise SettingError("data.window", minutes_or_months(data.window))
    times = np.array(list(kept.values()))
    oldest = Timeline(times).before(times.max() + JUST_AFTER, data.window)
    inside = [name for name, start in kept.items() if start >= oldest]
    # The span before them may reach into the window, which its rows' times then tell.
    return list(kept)[: len(inside) + bool(data.split.time)]


def _start_of(span: str) -> float | None:
    year, month, day = [*map(int, span.split("-")), 1, 1][:3]
    try:
        return moment_of(f"{year}-{month:02}-{day:02}") if 1900 < year < 2200 else None
    except ValueError:
        return None
