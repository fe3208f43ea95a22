"""When a table's model learns from all rows without being asked to."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from headrace_common.progress import watched_by
from pipeline.components import refitting
from pipeline.components.runners.unchanged import Shortcut
from pipeline.project import running
from pipeline.project.display import Display
from pipeline.workspace.config.loader import load
from pipeline.workspace.records.root import new_run_id
from pipeline.workspace.records.stages import RunOptions
from pipeline.workspace.records.verdict import Check
from tests.support import TINY_TASK, Project, customers, ran, summary

TREES = {"boosters": ["lightgbm"], "rounds": 60, "learning_rate": 0.2, "folds": 2}
TASK = {**TINY_TASK, "learners": None, "trees": TREES}


@pytest.mark.parametrize(
    ("settings", "may_refit"),
    [
        ([], True),
        (["data.split.by=plan"], True),
        (["data.path=null", "data.files={train: a.csv}"], True),
        (["data.path=null", "data.files={train: a.csv, test: b.csv}"], False),
        (["data.split={folds: 5, fold: 1}"], False),
        (["task.quantiles=[0.1, 0.9]"], False),
        (["task.learners=network"], False),
        (["train.refit=false"], False),
    ],
)
def test_rows_that_the_user_set_aside_are_never_learned_from(tmp_path, settings, may_refit):
    config = load(Project(tmp_path, task={}).path, settings).require_valid()
    assert (config.may_refit, config.refits) == (may_refit, False)


def noisy_table(rows, signal):
    random = np.random.default_rng(0)
    x, y, z = random.normal(size=(3, rows)).round(3)
    is_yes = signal(x, y, z) + random.logistic(size=rows) > 0
    return pd.DataFrame({"x": x, "y": y, "z": z, "churn": np.where(is_yes, "yes", "no")})


@pytest.mark.slow
def test_a_flat_curve_is_not_refitted_and_the_run_can_be_repeated_at_once(tmp_path):
    project = Project(tmp_path, noisy_table(9000, lambda x, *_: 1.0 * np.sign(x)), task=TASK)
    first = running.run(load(project.path), "local", False, False)
    assert [stage.name for stage in first.stages[-2:]] == ["Evaluator", "Pusher"]
    assert not project.registry.live().is_refitted
    assert Shortcut(project.check(), RunOptions()).take(new_run_id()).verdict == "unchanged"


@pytest.mark.slow
def test_a_steep_curve_is_refitted_and_so_is_the_next_model(tmp_path):
    table = noisy_table(7000, lambda x, y, z: 20 * np.sin(3 * x) * np.sin(3 * y) + 5 * z)
    project = Project(tmp_path, table, task={**TASK, "trees": {**TREES, "rounds": 200}})
    assert "learned from all 7,000 rows" in summary(project.run(), "Refitter")
    assert project.run().verdict == "unchanged"
    exported = project.command("export", "--to=onnx", "-o", "model.onnx").stdout
    assert f"the auc that the gate measured: {project.last.metrics['auc']:.4g}." in exported
    beside = json.loads((tmp_path / "model.onnx.json").read_text())
    assert (beside["gate_score"], "score" in beside) == (project.last.metrics["auc"], False)
    # The time has passed, but a refitted version's successor must learn from as many rows.
    assert "Refitter" in ran(project.run("train.minutes=0.001", "gate.tolerance=1"))


@pytest.mark.slow
def test_the_judged_model_goes_live_if_a_refit_has_no_time_or_fails_its_check(
    tmp_path, monkeypatch
):
    project = Project(tmp_path, customers(), task=TASK)
    with watched_by(Display(shown := io.StringIO())):
        loaded = load(project.path, ["train.minutes=0.001", "root=hurried"])
        hurried = running.run(loaded, "local", False, False)
    assert "although train.minutes allows 0.06 s" in shown.getvalue()
    assert summary(hurried, "Refitter") == "train.minutes leaves no time to learn from all rows"
    assert hurried.verdict == "pushed"

    check_refit, broken = refitting.check_refit, Check(passed=False, reason="it is broken")
    monkeypatch.setattr(refitting, "check_refit", lambda *given: (broken, check_refit(*given)[1]))
    result = project.run()
    assert summary(result, "Refitter") == "the judged model is kept, because it is broken"
    assert (result.verdict, project.registry.live().is_refitted) == ("pushed", False)
    assert project.run("train.refit=true").verdict == "rejected"
    by_time = project.run("data.split.time=visits", "root=by_time")
    assert (by_time.verdict, summary(by_time, "Refitter")[:24]) == (
        "pushed",
        "the judged model is kept",
    )
