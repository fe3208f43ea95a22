"""How the monitor orders and groups rows by the data's own time."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from headrace_common.durations import moment_of
from headrace_common.errors import SettingError
from pipeline.data.tables.formats.opening import open_table
from pipeline.evaluation.monitoring.alerts import MetricWatch
from pipeline.evaluation.monitoring.clock import Clock, placed
from pipeline.evaluation.monitoring.falls import metric_alerts
from pipeline.evaluation.monitoring.join import Join
from pipeline.evaluation.monitoring.labels import Labels
from pipeline.evaluation.monitoring.served import Served
from pipeline.evaluation.monitoring.time_column import TimeColumn
from pipeline.serving.log_files import rows_to_log
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.config.monitor import Monitor
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data.dataset import Label, as_batch
from trainer_module.metrics.base import Scorecard
from trainer_module.tasks.tabular.settings import TabularSettings

LABEL = Label(name="y")
LAYOUT = Layout(columns=[ColumnLayout(name="y", type="number", role="label")])
MONTHS = pd.date_range("2024-01-01", periods=12, freq="MS")


@pytest.fixture
def served(tmp_path):
    """Logs rows in one call, with a prediction of 0, and reads them back with their labels."""

    def served(times, errors=1.0, place="log", period=None, window=2000, layout=LAYOUT, step=0):
        count = len(times)
        table = pd.DataFrame({"id": range(count), "at": times})
        table["y"] = errors * np.random.default_rng(0).normal(size=count)
        table = table.sample(frac=1, random_state=0)
        given = {name: pa.array(table[name]) for name in ("id", "at")}
        outputs, fields = {"prediction": np.zeros(count)}, ["at"] * (place == "log")
        logged = rows_to_log({}, given, outputs, ["id"], fields)
        log = as_batch(logged.table(1, np.full(count, 2e9), ()))
        table[["id", "y", *["at"] * (place == "labels")]].to_parquet(tmp_path / "labels.parquet")
        files = [open_table(tmp_path / "labels.parquet", ReadOptions())]
        labels = Labels(files, ["id"], layout, LABEL, time=(time := TimeColumn("at", layout)))
        card = Scorecard(TabularSettings().metrics(LABEL))
        clock = Clock.fitted(time, period, labels, [log], step)
        found = Served(1, layout, card, "rmse", window, clock)
        join = Join(labels, [log], [], Monitor(id="id"))
        for rows in (log[: count // 2], log[count // 2 :]):
            found.add(rows, join.labels_for(rows), [], None)
        return found

    return served


def periods(found):
    return {own.period: own.rows for own in found.measured() if own.period}


def alerts(found, last_learned=-np.inf):
    watch = MetricWatch(found.scorecard, "rmse", {"rmse": 1, "r2": 0.9}, 1000, 0.02, found.window)
    return metric_alerts(watch, found, last_learned)[0]


@pytest.mark.parametrize("place", ["log", "labels"])
@pytest.mark.parametrize(
    "times",
    [
        MONTHS,
        MONTHS + pd.offsets.MonthEnd(),
        MONTHS.strftime("%Y-%m"),
        (MONTHS + pd.Timedelta(days=20)).strftime("%d/%m/%Y"),
        MONTHS.tz_localize("Europe/Berlin"),
    ],
)
def test_a_year_in_one_call_has_twelve_months(served, times, place):
    found = served(times.repeat(5), place=place)
    assert periods(found) == dict.fromkeys(MONTHS.strftime("%Y-%m"), 5)


def test_months_begin_in_the_zone_of_training(served):
    column = ColumnLayout(name="at", type="datetime", role="ignored", zone="Asia/Tokyo")
    layout = LAYOUT.model_copy(update={"columns": [*LAYOUT.columns, column]})
    for times in (MONTHS, MONTHS.tz_localize("Asia/Tokyo").tz_convert("UTC")):
        assert list(periods(served(times, layout=layout))) == list(MONTHS.strftime("%Y-%m"))


def test_the_periods_suit_the_data_unless_they_are_set(served):
    def names(count, step, **settings):
        return list(periods(served(pd.date_range("2024-01-03", None, count, step), **settings)))

    assert names(30, "D")[:2] == ["2024-01-03", "2024-01-04"]
    assert names(90, "D")[:2] == names(4, "7D")[:2] == ["2024-01-01", "2024-01-08"]
    assert names(300, "D")[:2] == names(30, "D", period="month") == ["2024-01", "2024-02"]
    assert list(periods(served(np.arange(8, 12)))) == ["8", "9", "10", "11"]
    assert list(periods(served(np.arange(1000), period=250))) == ["0", "250", "500", "750"]
    assert len(periods(served(np.arange(1000)))) == 50
    with pytest.raises(SettingError, match='"at" is a number'):
        served(np.arange(9), period="week")


@pytest.mark.parametrize("window", [2000, 100])
def test_an_alert_is_dated_by_the_data(served, window):
    """With the small window, the fall is older than the rows that are kept."""
    found = served(MONTHS.repeat(500), np.repeat([1, 2], [3500, 2500]), window=window)
    assert [(f"{a.since:%F}", a.since_value) for a in alerts(found)] == [("2024-08-01",) * 2]


def test_rows_from_the_time_of_training_raise_no_alert_beside_later_ones(served):
    found = served(MONTHS.repeat(300), np.repeat([3, 1], [3300, 300]))
    assert alerts(found) and not alerts(found, moment_of("2024-11-01"))


def test_undated_rows_count_but_are_in_no_period(served):
    found = served(["2024-01-01"] * 5 + ["2024-02-01"] * 5 + [None, "soon", "9999-12-31"])
    assert periods(found) == {"2024-01": 5, "2024-02": 5}
    assert (found.labelled, found.undated, len(found.latest)) == (13, 3, 13)
    times, calls = np.array([np.nan, 7, 5, np.nan, np.nan]), np.array([0, 1, 1, 1, 2])
    assert placed(times, calls, 3).tolist() == [3, 7, 5, 5, 7]


def test_a_log_without_the_column_goes_by_the_time_of_prediction(served):
    found = served(MONTHS, place="nowhere")
    assert periods(found) == {"2033-05-18": 12}
    assert replace(found.clock, period="month").periods(np.array([2e12]))[0].as_py() == "2033-05"


def test_a_single_date_gets_the_period_of_the_datas_step(served):
    assert periods(served(["2026-08-01"] * 5, step=31)) == {"2026-08": 5}
    assert periods(served(["2026-08-01", "2026-08-02"], step=31)) == {
        "2026-08-01": 1,
        "2026-08-02": 1,
    }
