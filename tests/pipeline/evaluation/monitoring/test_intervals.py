"""How the monitor follows the coverage of an interval."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import signal

from pipeline.cli.monitor import as_text
from pipeline.evaluation.monitoring.alerts import MetricWatch
from pipeline.evaluation.monitoring.intervals import coverage_alerts
from pipeline.evaluation.monitoring.served import Served
from pipeline.project.monitoring import monitor
from pipeline.project.predicting import predict
from pipeline.serving.log_files import rows_to_log
from pipeline.workspace.config.loader import load
from pipeline.workspace.records.layout import ColumnLayout, Layout
from tests.support import TINY_TREES, Project
from trainer_module.data.dataset import Label, as_batch
from trainer_module.metrics.base import Scorecard
from trainer_module.tasks.tabular.settings import TabularSettings

CARD = Scorecard(TabularSettings(quantiles=[0.1, 0.9]).metrics(Label(name="y")))
LAYOUT = Layout(columns=[ColumnLayout(name="y", type="number", role="label")])


def alerts_for(truth, test_rows=2000):
    count = len(truth)
    ends = np.full(count, 1.28)
    outputs = {"prediction": 0 * ends, "quantile_0.1": -ends, "quantile_0.9": ends}
    logged = rows_to_log({}, {"id": pa.array(range(count))}, outputs, ["id"], [])
    served = Served(1, LAYOUT, CARD, "pinball", 2000)
    served.add(as_batch(logged.table(1, 2e9 + np.arange(count), ())), pa.array(truth), [], None)
    watch = MetricWatch(CARD, "pinball", {}, test_rows, 0.02, 2000)
    return list(coverage_alerts(watch, served, -np.inf))


def test_a_shortfall_raises_an_alert_that_says_when_it_began():
    noise = np.random.default_rng(0).normal(size=3000)
    (steady,) = alerts_for(noise * 1.5)
    assert steady.message.startswith("coverage is 0.6")
    (sudden,) = alerts_for(noise * np.where(np.arange(3000) < 2700, 1, 4))
    assert sudden.since.timestamp() == pytest.approx(2e9 + 2700, abs=30)


def test_chance_and_spells_of_errors_and_a_wide_interval_raise_none():
    random = np.random.default_rng(0)
    for _ in range(10):
        assert not alerts_for(random.normal(size=150))
        assert not alerts_for(signal.lfilter([0.2], [1, -0.98], random.normal(size=1500)))
    assert not alerts_for(random.normal(size=3000) / 3)
    assert not alerts_for(random.normal(size=3000) * 1.3, test_rows=100)


@pytest.mark.slow
def test_a_refitted_interval_holds_and_the_monitor_sees_it_fail(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(6000), "x": random.uniform(1, 4, 6000).round(3)})
    noise = table["x"] * random.normal(size=6000)
    table["y"] = 10 * table["x"] + noise * np.where(table["id"] < 5000, 1, 3)
    project = Project(
        tmp_path,
        table[:3000],
        data={"path": "data.csv", "label": "y", "ignore": ["id"], "known_in_advance": ["x"]},
        task={
            **TINY_TREES,
            "quantiles": [0.1, 0.9],
            "trees": {**TINY_TREES["trees"], "rounds": 15},
        },
        train={"refit": True},
        monitor={"id": "id", "labels": "labels.csv"},
    )
    project.run()
    assert any("the promised 0.8" in own.reason for own in project.verdict().checks)
    project.write(table[["id", "y"]], "labels.csv")
    checks = []
    for rows in (table[3000:5000], table[5000:]):
        project.write(rows[["id", "x"]], "new.csv")
        predict(load(project.path), str(tmp_path / "new.csv"), str(tmp_path / "out.csv"))
        checks.append(monitor(load(project.path), None, False))
    assert checks[0].metrics["coverage"] == pytest.approx(0.8, abs=0.05)
    assert (checks[0].alerts, "coverage 0." in as_text(checks[0])) == ([], True)
    assert "coverage" in [alert.metric for alert in checks[1].alerts]
