"""A monthly table with two labels, from the split to a rollback."""

import json

import numpy as np
import pandas as pd
import pytest

from pipeline.cli.monitor import as_text
from pipeline.project.monitoring import monitor
from pipeline.project.predicting import predict
from pipeline.workspace.config.loader import load
from tests.support import TINY_TREES, Project

pytestmark = pytest.mark.slow


def accounts(year, broken_from=13):
    """From the month `broken_from` on, `usage` says nothing. `hint` is its noisy copy."""
    random, count = np.random.default_rng(year), 12 * 200
    month = pd.date_range(f"{year}-01-01", periods=12, freq="MS").repeat(200)
    usage, debt, other = random.normal(size=(3, count)).round(3)
    table = {
        "id": np.arange(count) + year * 10_000,
        "month": month + pd.offsets.MonthEnd(),
        "usage": np.where(month.month >= broken_from, other, usage),
        "hint": (usage + random.normal(0, 0.5, count)).round(3),
        "debt": debt,
        "spend": (3 * usage + random.normal(size=count)).round(3),
        "late": 1 * (3 * debt + random.logistic(size=count) > 0),
    }
    return pd.DataFrame(table).sample(frac=1, random_state=0)


def test_one_label_falls_in_one_month_of_a_year_that_was_scored_at_once(tmp_path):
    data = {"path": "data.csv", "label": ["spend", "late"], "ignore": ["id", "month"]}
    data["split"] = {"time": "month", "eval": "1mo", "test": "2mo"}
    settings = {"task": TINY_TREES, "train": {"refit": False}, "monitor": {"id": "id"}}
    project = Project(tmp_path, accounts(2023), data=data, **settings)
    project.run("data.ignore=[id, month, usage]")
    assert "test 2023-11-30 to 2023-12-31" in str(project.notes)
    assert project.run().version == 2

    def checked(table):
        project.write(table.drop(columns=["spend", "late"]), "new.csv")
        predict(load(project.path), str(tmp_path / "new.csv"), str(tmp_path / "out.csv"))
        project.write(table[["id", "spend"]], "labels/spend.csv")
        late = table[["id", "late"]][:1500]
        project.write(late.assign(late=np.where(late["late"], "yes", "no")), "labels/late.csv")
        return monitor(load(project.path), str(tmp_path / "labels"), act=True)

    found = checked(accounts(2022, broken_from=1))
    assert found.action.startswith("No rollback: 0 labelled rows are later than the data")

    partly = monitor(load(project.path), str(tmp_path / "labels/spend.csv"), act=False).by_version[
        0
    ]
    assert partly.metrics["nrmse"] is None and partly.metrics["rmse_spend"] > 0

    found = checked(accounts(2024, broken_from=8))
    assert [(own.metric, own.since_value) for own in found.alerts] == [
        ("nrmse", "2024-08-31"),
        ("rmse_spend", "2024-08-31"),
    ]
    assert [own.period for own in found.by_period] == [f"2024-{n:02}" for n in range(1, 13)]
    assert {own.name: own.rows for own in found.by_label} == {"spend": 2400, "late": 1500}
    assert found.action.startswith("Rolled back to version 1")
    assert "Alert, since 2024-08-31: rmse_spend is" in as_text(found)
    assert json.loads(found.model_dump_json())["period"] == "month"
    assert "rmse_spend in production, by month" in (tmp_path / found.report).read_text()
