"""Durations in calendar months, for splits, windows, backtests, `gc` and schedules."""

import os
import time
from datetime import UTC
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from headrace_common.calendar_time import months_before
from headrace_common.durations import DAY, is_duration, length_of, shown
from headrace_common.errors import ConfigError
from pipeline.data.span_windows import spans_in_window
from pipeline.data.splits import by_time, time_borders
from pipeline.project.backtesting import month_borders
from pipeline.registry.retention import Rule
from pipeline.workspace.config.data import Data
from pipeline.workspace.config.deployment import Airflow
from pipeline.workspace.config.monitor import Monitor
from tests.support import Project, customers


def milliseconds(dates):
    return pd.DatetimeIndex(dates).as_unit("ms").asi8.astype(float)


def splits_of(dates, zone=UTC, window=None, **split):
    times, data = milliseconds(dates), Data(path="a", window=window, split={"time": "t", **split})
    found = by_time(times, time_borders(times, data, zone))
    return {name: list(dates[is_in]) for name, is_in in found.items()}


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Australia/Sydney", "Asia/Kolkata"])
def test_months_are_counted_as_pandas_counts_them(zone):
    random = np.random.default_rng(0)
    for _ in range(400):
        day = pd.Timestamp(int(random.integers(1995, 2035)), int(random.integers(1, 13)), 1)
        # Most days are near a month's end. No clock changes after 4 in the morning.
        local = day + pd.Timedelta(days=int(random.choice([-3, -2, -1, 0, 14])), hours=4)
        local += pd.Timedelta(milliseconds=int(random.integers(20 * 3_600_000)))
        months = int(random.integers(1, 60))
        step = pd.offsets.MonthEnd(months) if local.is_month_end else pd.DateOffset(months=months)
        moment, expected = milliseconds([own.tz_localize(zone) for own in (local, local - step)])
        assert months_before(moment, months, ZoneInfo(zone)) == expected


FIRSTS = pd.date_range("2022-01-01", periods=40, freq="MS")
STAMPS = {
    "first": FIRSTS,
    "last": FIRSTS + pd.offsets.MonthEnd(),
    "28th": FIRSTS + pd.Timedelta(days=27),
    "first working day": pd.date_range("2022-01-01", periods=40, freq="BMS"),
    "last working day": FIRSTS + pd.offsets.BMonthEnd(),
    "nightly job": FIRSTS + pd.to_timedelta(np.arange(40) * 37 % 200, "min"),
    "London, stored in UTC": FIRSTS.tz_localize("Europe/London").tz_convert("UTC"),
}


@pytest.mark.parametrize("stamps", STAMPS)
def test_a_monthly_table_is_split_into_whole_months(stamps):
    for count in range(14, 41):
        dates = STAMPS[stamps][:count]
        assert splits_of(dates, window="1y", eval="2 months", gap="1mo", test="1mo") == {
            "train": list(dates[-12:-4]),
            "eval": list(dates[-4:-2]),
            "gap": [dates[-2]],
            "test": [dates[-1]],
        }
        assert len(splits_of(dates, gap="2mo")["gap"]) == 2
        for gap in ("7d", "30d", "45d"):
            assert len(splits_of(dates, test="1mo", gap=gap)["eval"]) == 1
        starts = month_borders(milliseconds(dates), UTC, "1mo", 12)[:-1]
        assert starts == list(milliseconds(dates[-12:]))


@pytest.mark.parametrize(("step", "zone"), [("D", "UTC"), ("h", "America/Los_Angeles")])
def test_data_that_ends_with_a_month_is_split_at_months(step, zone):
    for end in FIRSTS[14:]:
        dates = pd.date_range(end - pd.DateOffset(months=4), end, freq=step, tz=zone)[:-1]
        found = splits_of(dates, ZoneInfo(zone), test="1mo")
        for split, back in (("test", 1), ("eval", 2)):
            assert found[split] == list(dates[dates.month == (end.month - back - 1) % 12 + 1])


def test_a_short_month_does_not_move_earlier_borders():
    dates = pd.date_range("2022-01-01", "2023-03-30")
    assert splits_of(dates, test="1mo")["eval"][0] == pd.Timestamp("2023-01-31")
    starts = month_borders(milliseconds(dates), UTC, "1mo", 5)[:-1]
    expected = ["2022-10-31", "2022-12-01", "2022-12-31", "2023-01-31", "2023-03-01"]
    assert list(map(shown, starts)) == expected
    assert len(splits_of(dates, window="999999999y")["train"]) > 300


def test_a_window_of_months_selects_dated_spans():
    months = [f"{day:%Y-%m}" for day in FIRSTS[::-1]]
    for last in range(12):
        window = spans_in_window(months[last:], Data(path="{YYYY}", window="18 months"))
        assert window == months[last : last + 18]
    days = [f"{day:%Y-%m-%d}" for day in pd.date_range("2024-01-01", "2024-02-29")[::-1]]
    assert spans_in_window(days, Data(path="{YYYY}", window="1mo")) == days[:29]
    with pytest.raises(ConfigError, match="Write 3mo or 3min"):
        spans_in_window(months, Data(path="{YYYY}", window="3m"))


def test_spellings_and_the_mean_month():
    assert length_of("1y") == length_of("12 months") == pytest.approx(365.2425 * DAY)
    assert length_of("90m") == length_of("90min") == length_of("1.5 hours")
    assert [is_duration(own) for own in ("1.5y", "1.5mo", "0mo", "1M")] == [True] + [False] * 3


def test_m_is_minutes_only_where_months_cannot_be_meant(tmp_path):
    def project(step):
        table = customers(300).assign(at=pd.date_range("2031-03-01", periods=300, freq=step))
        data = {"path": "data.csv", "label": "churn", "split": {"time": "at"}}
        return Project(tmp_path, table, data=data)

    project("min").check("data.split.test=30m")
    for setting in ("data.split.test", "data.split.gap", "data.window", "train.half_life"):
        with pytest.raises(ConfigError, match=rf'{setting}: "1m" could .* Write 1mo or 1min\.'):
            project("7h").check(f"{setting}=1m")
    for block, key in ((Monitor, "keep_days"), (Airflow, "schedule")):
        assert getattr(block(**{key: "3mo"}), key) == "3mo"
        with pytest.raises(ValueError, match="3mo"):
            block(**{key: "3m"})


def test_gc_keeps_calendar_months(tmp_path):
    for days, is_kept in ((87, True), (95, False)):
        os.utime(tmp_path, (0, time.time() - days * 86_400))
        assert (
            Rule(1, 1, "3mo").is_recent(tmp_path) == Rule(1, 1, 90).is_recent(tmp_path) == is_kept
        )
