"""Splits and windows by duration, recent rows' weights, and an outside baseline."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from headrace_common.errors import ConfigError
from pipeline.data.span_windows import spans_in_window
from pipeline.data.tables.formats.opening import open_table
from pipeline.data.tables.reader import read
from pipeline.project.backtesting import backtest
from pipeline.serving.server.rows import Converter
from pipeline.workspace.config.data import Data
from pipeline.workspace.config.loader import load
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE
from pipeline.workspace.records.verdict import VERDICT_FILE, Verdict
from tests.support import Project, customers, summary

pytestmark = pytest.mark.slow

TREES = {
    "learners": ["trees"],
    "trees": {"rounds": 40, "learning_rate": 0.3, "boosters": ["lightgbm"]},
}


def project_of(folder, **data):
    table = customers(3000).assign(day=np.repeat(pd.date_range("2031-03-01", periods=60), 50))
    table["old_score"] = 1 / (1 + np.exp(-table["spend"]))
    table["oracle"] = table["churn"]
    split = {"time": "day", "eval": "5d", "test": "1w"}
    data = {
        "path": "data.csv",
        "label": "churn",
        "ignore": ["day", "oracle"],
        "split": split,
        **data,
    }
    return Project(
        folder, table, data=data, task=TREES, gate={"baseline": "old_score", "slices": "plan"}
    )


def test_durations_count_back_from_the_last_row(tmp_path):
    project = project_of(tmp_path, window="4w", until="2031-04-20")
    result = project.run("data.split.gap=2d", through="ExampleGen")
    assert summary(result, "ExampleGen").startswith("700 train · 250 eval · 350 test · 100 gap")
    assert "train 2031-03-23 to 2031-04-05 · eval" in str(project.notes)
    assert "test 2031-04-13 to 2031-04-19" in str(project.notes)
    with pytest.raises(ConfigError, match='"day" is a datetime, so give a duration such as 7d'):
        project.check("data.split.test=7")


def test_only_training_needs_a_time_in_every_row(tmp_path):
    project = project_of(tmp_path, ignore=["oracle"])
    project.run(through="ExampleGen")
    layout = Layout.read(project.output("ExampleGen", "examples") / LAYOUT_FILE)
    project.write(pd.read_csv(tmp_path / "data.csv")[:1].assign(day=None), "new.csv")
    file = open_table(tmp_path / "new.csv", layout.options)
    for for_prediction, refused in ((False, 1), (True, 0)):
        assert sum(len(chunk.bad_rows) for chunk in read(file, layout, for_prediction)) == refused
    converter = Converter(layout, SimpleNamespace(respelled=lambda rows: rows))
    absent = {column.name: [None] for column in converter.columns}
    assert converter.converted(absent, 0)["day"].tolist() == [""]


def test_a_window_of_dated_spans():
    days = ["2031-03-09", "2031-03-08", "2031-03-07", "2031-03-01"]
    assert spans_in_window(days, Data(path="{YYYY}", window="2d", until="2031-03-09")) == days[1:3]


def test_the_candidate_is_held_against_a_baseline_column_that_is_no_feature(tmp_path):
    project = project_of(tmp_path)
    result = project.run("train.half_life=20d")
    assert any("is better than the baseline's" in reason for reason in result.reasons)
    model = json.loads((result.model_dir / "assets.extra/model.json").read_text())
    assert [c["name"] for c in model["dataset"]["columns"] if c["role"] == "feature"] == [
        "spend",
        "plan",
        "visits",
    ]
    result = project.run(
        "train.half_life=20d", "gate.baseline=oracle", "data.ignore=[day, old_score]"
    )
    assert result.verdict == "rejected"
    assert "is worse than the baseline's 1" in result.reasons[0]
    verdict = Verdict.read(project.output("Evaluator", "blessing") / VERDICT_FILE)
    assert [own.live["f1"] for own in verdict.outside] == [1] * 4


def test_recent_rows_decide_when_they_count_more(tmp_path):
    project = project_of(tmp_path)
    table = pd.read_csv(tmp_path / "data.csv")
    table.loc[:1600, "churn"] = table["churn"].map({"yes": "no", "no": "yes"})
    project.write(table)
    assert project.run("train.half_life=3d", through="Evaluator").metrics["auc"] > 0.9


def test_a_backtest_scores_each_period_with_what_came_before(tmp_path):
    project = project_of(tmp_path)
    table = pd.read_csv(tmp_path / "data.csv")
    table.loc[2650:, "churn"] = table["churn"].map({"yes": "no", "no": "yes"})
    project.write(table)
    found = backtest(load(project.path, ["gate.tolerance=0.1"]), 2, None)
    assert [(p.start, p.version, p.rows) for p in found.periods] == [
        ("2031-04-16", 1, 350),
        ("2031-04-23", 2, 350),
    ]
    assert found.periods[0].metrics["auc"] > 0.9 > 0.1 > found.periods[1].metrics["auc"]
    assert not project.root.path.exists()
