"""`monitor` with a real staged candidate. Most tests write the trial's log themselves."""

import json
import shutil
import time
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.cli.monitor import as_text
from pipeline.cli.watch import Printer
from pipeline.project import monitoring, releasing
from pipeline.project.notifications.messages import of_decision
from pipeline.project.predicting import predict
from pipeline.project.trials import Trials
from pipeline.registry.staging import Staging
from pipeline.registry.versions import Hold
from pipeline.workspace.config.loader import load
from pipeline.workspace.records.prediction_log import Logged, new_file
from pipeline.workspace.records.trial_log import paired, trial_folder
from tests.support import TINY_TREES, Project, customers

pytestmark = pytest.mark.slow

SETTINGS = {
    "task": TINY_TREES,
    "monitor": {"id": ["id", "month"], "labels": "labels.csv"},
    "gate": {"slices": "plan"},
    "push": {"trial": 0.25},
}
TRAFFIC = customers(3000, 1).assign(id=np.arange(3000), month="July")
RIGHT = np.where(TRAFFIC["churn"] == "yes", 0.8, 0.2)
FAIR = np.clip(RIGHT + np.random.default_rng(0).normal(0, 0.3, 3000), 0.01, 0.99)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Version 1 is blind to `spend`, and the staged candidate is not."""
    project = Project(tmp_path_factory.mktemp("trial"), customers(2000), **SETTINGS)
    project.run("data.ignore=[spend]")
    assert project.run().verdict == "staged"
    project.write(TRAFFIC[["id", "month", "churn"]], "labels.csv")
    return project


@pytest.fixture
def project(trained, tmp_path):
    shutil.copytree(trained.folder, tmp_path, dirs_exist_ok=True, symlinks=True)
    return Project(tmp_path, **SETTINGS)


def staged_in(project):
    return Staging(project.registry).all()[-1]


def log(project, candidate, live=FAIR, **more):
    """Logs the traffic as if the two models had given these probabilities of churn."""

    def outputs(yes):
        classes = np.where(yes > 0.5, "yes", "no").astype(object)
        return {"prediction": classes, "probabilities": np.c_[1 - yes, yes]}

    inputs = {name: pa.array(own) for name, own in {"plan": TRAFFIC["plan"], **more}.items()}
    both = paired(outputs(live), outputs(candidate), np.ones(len(live), bool))
    rows = Logged(inputs, pa.array(TRAFFIC["id"].astype(str) + "|July"), both)
    path = new_file(trial_folder(project.root, staged_in(project).terms.run), 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows.table(1, np.full(len(live), time.time()), ()), path)


def checked(project, *overrides, act=True):
    return monitoring.monitor(load(project.path, overrides), None, act)


def test_a_better_canary_is_promoted_only_with_act_and_its_labels_stay_matched(project):
    assert "no rows yet" in checked(project).trial.reason
    project.write(TRAFFIC.drop(columns="churn"), "new.csv")
    predict(load(project.path), str(project.folder / "new.csv"), str(project.folder / "out.csv"))
    found = checked(project, act=False)
    assert (found.trial.verdict, found.trial.rows, found.trial.outcome) == ("better", 3000, None)
    assert (found.labels.unmatched, 2000 < found.labelled < 2500) == (0, True)
    assert 0 < found.trial.interval[0] < found.trial.difference < found.trial.interval[1]
    assert [own.name for own in found.trial.slices] == ["plan=basic", "plan=plus", "plan=pro"]
    for shown in (as_text(found), (project.root.monitoring / "report.html").read_text()):
        assert all(part in shown for part in ("25% of the traffic: better", "plan=pro", "--act"))
    assert project.registry.highest_number() == 1

    (decided,) = of_decision(found, load(project.path).command)
    assert (decided.next[-5:], decided.body("model")["text"].count("headrace ")) == ("--act", 1)

    acted = checked(project)
    assert (acted.action, acted.replaced_by) == ("Promoted the candidate, as version 2.", 2)
    assert project.registry.live().fingerprint == staged_in(project).terms.fingerprint
    after = checked(project)
    assert (after.version, after.trial, after.labels.unmatched) == (2, None, 0)
    printed = []
    printer = Printer(SimpleNamespace(result=printed.append))
    for own in (acted, after, checked(project)):
        printer.show(None, own)
    assert ["unchanged" in text for text in printed] == [False, False, True]


def test_a_promotion_by_hand_records_the_verdict_and_keeps_the_periods(project):
    def predict_and_check():
        files = (str(project.folder / name) for name in ("new.csv", "out.csv"))
        predict(load(project.path, settings), *files, version="live")
        return checked(project, *settings)

    settings = ("monitor.time=billed",)
    project.write(TRAFFIC[:300].drop(columns="churn").assign(billed="2025-07-01"), "new.csv")
    before = predict_and_check()
    assert "verdict was undecided" in releasing.promote(load(project.path), "", None).reason
    after = checked(project, *settings)
    assert [own.period for own in (*before.by_period, *after.by_period)] == ["2025-07-01"] * 2
    assert after.grouping == 'by day of "billed"'
    again = predict_and_check()  # These rows' labels belong to version 1.
    assert (again.predictions, again.estimate) == (300, None)


def test_a_candidate_that_is_worse_in_a_slice_is_withdrawn_without_tensorflow(project):
    log(project, np.where(TRAFFIC["plan"] == "pro", 0.5, RIGHT))
    done = project.command("monitor", "--act", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    trial = json.loads(done.stdout)["trial"]
    assert (done.returncode, trial["verdict"], trial["outcome"]) == (0, "worse", "withdrawn")
    assert " tensorflow\n" not in done.stderr
    assert "plan=pro" in staged_in(project).ending.reason
    assert (checked(project).trial, project.registry.highest_number()) == (None, 1)


def test_an_equal_candidate_is_promoted_unless_a_gain_is_required(project):
    log(project, FAIR)
    log(project, FAIR)  # Retries count once.
    trial = checked(project, "gate.require=better").trial
    assert (trial.verdict, trial.rows, trial.outcome) == ("not_worse", 3000, None)
    assert checked(project, "push.trial_days=0.0000001").trial.outcome == "promoted"


def test_an_undecided_trial_expires(project):
    late = "push.trial_days=0.0000001"
    trial = checked(project).trial
    assert trial.ends - trial.started == timedelta(days=30)
    assert f"goes on, until {trial.ends:%Y-%m-%d}" in trial.action
    assert "--act" in checked(project, late, act=False).trial.action
    assert checked(project, late).trial.outcome == "expired"
    assert "undecided after" in staged_in(project).ending.reason
    assert project.registry.highest_number() == 1


def test_a_hold_an_approval_and_a_newer_version_each_stop_the_promotion(project):
    def next_step():
        trial = checked(project).trial
        assert (trial.outcome, staged_in(project).ending) == (None, None)
        return trial.action

    log(project, RIGHT)
    terms = staged_in(project).terms
    project.registry.set_hold(Hold(since=terms.staged, reason="a freeze"))
    assert next_step().endswith("--lift")
    project.registry.set_hold(None)
    path = Staging(project.registry).folder / f"{terms.run}.json"
    terms.model_copy(update={"needs_approval": True}).write(path)
    assert "headrace promote" in next_step()
    terms.model_copy(update={"against": 0}).write(path)
    assert "out of date" in next_step()
    assert project.registry.highest_number() == 1


def test_a_canary_that_the_server_withdrew_is_shown_once(project):
    log(project, RIGHT)
    checked(project, act=False)
    Staging(project.registry).end(staged_in(project).terms.run, "withdrawn", "it was too slow")
    trial = checked(project).trial
    assert (trial.outcome, "too slow" in trial.action) == ("withdrawn", True)
    assert (checked(project).trial, project.registry.highest_number()) == (None, 1)


def test_nan_from_the_candidate_alone_is_worse(project):
    log(project, np.r_[np.nan, np.nan, RIGHT[2:]], np.r_[np.nan, FAIR[1:]])
    trial = checked(project).trial
    assert (trial.outcome, trial.reason.endswith("for 1 row.")) == ("withdrawn", True)


def test_groups_and_times_are_read_from_the_log(project):
    shop = (TRAFFIC["id"] // 300).to_numpy()
    days = (np.datetime64("2025-07-01") + shop).astype(str)
    log(project, np.where(shop == 3, 1 - FAIR, FAIR), shop=shop.astype(str), day=days)
    for setting in ("gate.groups=shop", "monitor.time=day"):
        assert checked(project, setting).trial.verdict == "undecided"
    found = checked(project, "gate.groups=street", act=False)
    assert (found.trial.verdict, 'lacks "street"' in str(found.notes)) == ("worse", True)


@pytest.mark.parametrize(("candidate", "outcome"), [(RIGHT, "promoted"), (FAIR, None)])
def test_only_a_better_candidate_comes_before_a_rollback(project, candidate, outcome):
    def roll_back():
        shutil.copytree(project.registry.folder / "1", project.registry.folder / "2")
        return "Rolled back."

    log(project, candidate)
    trials = Trials(load(project.path), project.registry.live(), None)
    trial, action = trials.acted(checked(project, act=False).trial, True, roll_back)
    assert (trial.outcome, action == "Rolled back.") == (outcome, not outcome)
    assert project.registry.highest_number() == 2
