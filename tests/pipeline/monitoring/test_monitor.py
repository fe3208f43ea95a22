import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pipeline.config.loader import load
from pipeline.project.monitoring import monitor
from pipeline.project.predicting import predict
from pipeline.records.prediction_log import Logged, PredictionLog, expired_files
from tests.support import REPOSITORY, Project, customers


@pytest.mark.slow
def test_the_example_lives_through_drift_an_alert_and_a_retrain(tmp_path):
    shutil.copy(REPOSITORY / "examples/production/orders.yaml", tmp_path)
    script, env = (
        REPOSITORY / "examples/production/weeks.py",
        {**os.environ, "no_proxy": "127.0.0.1"},
    )
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert [line.split()[-1] for line in done.stdout.splitlines()] == [
        "pushed",
        "fine",
        "alert",
        "pushed",
        "fine",
    ], done.stderr
    assert "in production, by day" in (tmp_path / "runs/orders/monitoring/report.html").read_text()
    assert (
        "Drift, then and now"
        in max((tmp_path / "runs/orders/runs").glob("*/report.html")).read_text()
    )


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    """Version 2 is the better one, until `spend` changes its sign."""
    settings = {"monitor": {"id": "id"}, "gate": {"slices": "plan"}}
    table = customers(2000)
    table["hint"] = (table["spend"] + np.random.default_rng(5).normal(0, 0.4, 2000)).round(3)
    project = Project(tmp_path_factory.mktemp("monitored"), table, **settings)
    project.run("data.ignore=[spend]")
    assert project.run().version == 2
    return project


@pytest.fixture
def served(pushed):
    shutil.rmtree(pushed.root.predictions, ignore_errors=True)
    shutil.rmtree(pushed.root.monitoring, ignore_errors=True)

    def served(seed, **changes):
        table = customers(1000, seed).assign(
            id=np.arange(1000) + 1000 * seed, hint=lambda t: t["spend"]
        )
        pushed.write(table.assign(**changes).drop(columns="churn"), "new.csv")
        files = str(pushed.folder / "new.csv"), str(pushed.folder / "out.csv")
        predict(load(pushed.path), *files, accept_data=True)
        return table[["id", "churn"]]

    return served


def checked(project, labels=None, *overrides, act=False):
    if labels is not None:
        project.write(labels, "labels.csv")
    return monitor(
        load(project.path, overrides),
        None if labels is None else str(project.folder / "labels.csv"),
        act,
    )


def test_labels_are_joined_and_counted(pushed, served):
    labels = served(1)
    assert checked(pushed, labels[:600]).labelled == 600
    wrong_first = labels[:5].assign(churn="no")
    found = checked(pushed, pd.concat([wrong_first, labels, labels[:3].assign(id=[7, 8, 9])]))
    assert (found.labelled, found.alerts) == (1000, [])
    assert found.labels.model_dump() == {
        "given": 1008,
        "repeated": 5,
        "unmatched": 3,
        "unreadable": 0,
        "late": 400,
    }
    predicted = pd.read_csv(pushed.folder / "out.csv")["prediction"]
    assert found.metrics["accuracy"] == pytest.approx((predicted == labels["churn"]).mean())
    assert [own.slice for own in found.by_slice] == ["plan=basic", "plan=plus", "plan=pro"]
    assert found.by_version[0].interval[0] < found.metrics["auc"] < found.by_version[0].interval[1]


def test_the_log_keeps_no_field_for_a_slice_that_is_derived(pushed):
    overrides = ["task.derive={is_big: spend > 1}", "gate.slices=[is_big, plan]"]
    assert load(pushed.path, overrides).require_valid().logged_fields == ["plan"]


def test_harmless_drift_is_a_note_and_a_broken_column_an_alert(pushed, served):
    served(1, plan="pro")
    found = checked(pushed)
    assert (found.alerts, any('"plan" shows drift' in note for note in found.notes)) == ([], True)
    served(2, spend=None)
    assert [alert.column for alert in checked(pushed).alerts] == ["spend"]


def test_an_alert_is_posted_and_rolls_back_only_to_a_better_version(pushed, served):
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

    good, bad = served(1), served(2, spend=lambda t: -t["spend"])
    pushed.write(pd.concat([good, bad]), "labels.csv")
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "HEADRACE_WEBHOOK": f"http://127.0.0.1:{server.server_port}",
            "no_proxy": "127.0.0.1",
        }
        done = pushed.command(
            "monitor", "--labels", "select * from 'labels.csv'", "--json", env=env
        )
        server.shutdown()
    assert done.returncode == 5, done.stderr
    assert posts[0]["alerts"] == json.loads(done.stdout)["alerts"]
    shuffled = pd.concat([good, bad]).assign(churn=np.resize(["yes", "no"], 2000))
    assert checked(pushed, shuffled, act=True).action.startswith("No rollback: on those")
    assert checked(pushed, pd.concat([good, bad]), act=True).action.startswith(
        "Rolled back to version 1"
    )


def test_a_log_that_cannot_be_written_fails_nobody_and_gc_takes_only_logs(tmp_path):
    (tmp_path / "2").write_text("in the way")
    log = PredictionLog(tmp_path, ["x"], (lost := []).append)
    for version in (1, 2):
        log.add(
            version,
            3,
            lambda _: Logged({"x": pa.array([1, 2, 3])}, None, {"prediction": np.ones(3)}),
            None,
        )
    log.close()
    (written,) = (tmp_path / "1").iterdir()
    assert "input.x" not in pd.read_parquet(written)
    assert (lost, expired_files(tmp_path, 1)) == ([3], [])
    old = written.rename(written.with_name("20200101T000000-0123456789ab.parquet"))
    customers(1).to_parquet(old.with_name("20200101T000000-ba9876543210.parquet"))
    assert expired_files(tmp_path, 1) == [old]
