"""`errors`, and the report's part on where the model is wrong."""

import numpy as np
import pandas as pd
import pytest

from tests.support import Project, customers


@pytest.mark.slow
def test_planted_labels_come_first_with_their_lines(tmp_path):
    table = customers(1200)
    planted = table.index[table["spend"] > 1.5][::3]
    table.loc[planted, "churn"] = "no"
    project = Project(tmp_path, table)
    project.run()
    assert project.command("errors", "-o", "wrong.csv").returncode == 0
    wrong = pd.read_csv(tmp_path / "wrong.csv")
    assert set(wrong["split"]) == {"eval", "test"}
    assert wrong["loss"].is_monotonic_decreasing
    assert (table["spend"][wrong["line"] - 2].to_numpy() == wrong["spend"]).all()
    assert (
        (wrong["line"] - 2).isin(planted)[:20].sum() == (wrong["line"] - 2).isin(planted).sum() > 0
    )
    worst = wrong[wrong["split"] == "test"].iloc[0]
    assert f"data.csv:{worst['line']}<" in project.last.report.read_text()


def test_a_number_has_its_bias_over_dates(tmp_path):
    random = np.random.default_rng(0)
    days = pd.date_range("2031-01-01", periods=900)
    table = pd.DataFrame({"day": days, "heat": random.normal(size=900).round(3)})
    table["sold"] = (10 * table["heat"] + 50 * (table.index > 720)).round(2)
    data = {"path": "data.csv", "label": "sold", "split": {"time": "day"}}
    page = Project(tmp_path, table, data=data).run().report.read_text()
    assert "Bias over time" in page
    assert "prediction minus label) is -" in page
    assert "2031-01-01" in page
