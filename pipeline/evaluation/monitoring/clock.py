"""Places logged rows in time, by a column of the data or else by when they were predicted."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.durations import DAY, as_times, shown
from headrace_common.errors import SettingError
from pipeline.evaluation.monitoring.labels import Labels
from pipeline.evaluation.monitoring.time_column import TimeColumn
from pipeline.workspace.records.prediction_log import ID, TIME, inputs_in

_SAMPLED_OF_A_BATCH = 1_000
_MOST_DAYS, _MOST_WEEKS, _MOST_NUMBERED_PERIODS = 45, 26, 60


@dataclass(frozen=True)
class Clock:
    column: TimeColumn | None = None
    """The data's time column, or None to go by the time of each prediction."""
    period: str | float = "day"
    """A day, a week or a month. For a number it is a width, and with 0 each value is a period."""
    labels: Labels | None = None
    """Gives the time of a row whose log has none."""

    @classmethod
    def fitted(
        cls,
        column: TimeColumn | None,
        period: str | float | None,
        labels: Labels,
        log: Iterable[pa.RecordBatch],
        step_days: float = 0,
    ) -> Self:
        """Returns the clock for a log, with periods that suit its times.

        The column is used only if it dates at least half of the labelled rows, or of all rows
        while none has a label. `step_days` is the data's step, for a log that has only one date.
        """
        samples, count, dated = [], 0, 0
        is_matched = np.zeros(len(labels.times), bool)
        for rows in log if column else ():
            times = cls(column, labels=labels).times(rows)
            positions, places = labels.find(rows[ID])
            # A label goes to the first prediction of a row, and only a retry may have the time.
            labels.times[places] = np.fmin(labels.times[places], times[positions])
            is_matched[places] = True
            times = np.sort(times[~np.isnan(times)])
            samples.append(times[:: len(times) // _SAMPLED_OF_A_BATCH + 1].copy())
            count, dated = count + len(rows), dated + len(times)
        if is_matched.any():
            count, dated = int(is_matched.sum()), int(np.isfinite(labels.times[is_matched]).sum())
        if not (column and dated and 2 * dated >= count):
            return cls(None, period if isinstance(period, str) else "day")
        if period and isinstance(period, str) != column.is_datetime:
            kind = "a datetime, so give day, week or month"
            kind = kind if column.is_datetime else "a number, so give a plain number in its unit"
            raise SettingError("monitor.period", f'"{column.name}" is {kind}.')
        suited = partial(_calendar_period, step_days) if column.is_datetime else _width
        return cls(column, period or suited(np.concatenate(samples)), labels)

    def times(self, rows: pa.RecordBatch) -> np.ndarray:
        """Returns each row's time, or NaN if it has none that can be read."""
        if not self.column:
            return as_times(rows[TIME])
        cells = inputs_in(rows).get(self.column.name)
        times = np.full(len(rows), np.nan) if cells is None else self.column.read(cells)
        if self.labels and np.isnan(times).any():
            positions, places = self.labels.find(rows[ID])
            own = times[positions]
            times[positions] = np.where(np.isnan(own), self.labels.times[places], own)
        return times

    def periods(self, times: np.ndarray) -> pa.Array:
        """Names each time's period. A week has the date of its Monday. NaN gives null."""
        is_undated = np.isnan(times)
        if not isinstance(self.period, str):
            starts = np.floor(times / self.period) * self.period if self.period else times
            distinct, places = np.unique(starts, return_inverse=True)
            names = pa.array([shown(start, False) for start in distinct.tolist()], pa.string())
            return names.take(pa.array(places, mask=is_undated))
        days = np.floor(np.nan_to_num(times) / DAY).astype(np.int32)
        if self.period == "week":
            days -= (days + 3) % 7  # 1 January 1970 was a Thursday.
        dates = pa.array(days, pa.date32(), is_undated).cast(pa.string())
        return pc.utf8_slice_codeunits(dates, 0, 7) if self.period == "month" else dates

    def since(self, time: float, predicted: datetime) -> tuple[datetime, str | None]:
        """Returns an alert's `since` and `since_value`, from a row's time and prediction time."""
        if not math.isfinite(time):
            return predicted, None
        if not self.column:
            return datetime.fromtimestamp(time / 1000, UTC), None
        if not self.column.is_datetime:
            return predicted, shown(time, False)
        local = datetime.fromtimestamp(time / 1000, UTC).replace(tzinfo=self.column.zone)
        return local, shown(time)


def placed(times: np.ndarray, calls: np.ndarray, newest: float) -> np.ndarray:
    """Gives the undated rows a place in the order of the others, so that they are checked too.

    Such a row follows the row before it in its call. If there is none, it follows the newest row
    that was logged before it. `newest` is the greatest time of earlier batches.
    """
    last = np.maximum.accumulate(np.where(np.isnan(times), -1, np.arange(len(times))))
    so_far = np.fmax(np.fmax.accumulate(times), newest)
    return np.where((last >= 0) & (calls[last] == calls), times[last], so_far)


def _calendar_period(step_days: float, times: np.ndarray) -> str:
    days = np.floor(times / DAY)
    gaps = np.diff(np.unique(days))
    covered, gap = _extent(days), np.median(gaps) if len(gaps) else round(step_days)
    if covered > 7 * _MOST_WEEKS or gap >= 28:
        return "month"
    return "week" if covered > _MOST_DAYS or gap >= 7 else "day"


def _width(times: np.ndarray) -> float:
    """Returns a round width that gives a few dozen periods, or 0 if there are few values."""
    if len(np.unique(times)) <= _MOST_NUMBERED_PERIODS:
        return 0
    least = (_extent(times) or np.ptp(times)) / _MOST_NUMBERED_PERIODS
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _extent(times: np.ndarray) -> float:
    """Returns how much time the rows cover, without a few stray ones."""
    return float(np.ptp(np.percentile(times, [1, 99])))
