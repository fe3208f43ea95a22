import html
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

from headrace_common.errors import DataError
from headrace_common.progress import watched_by
from pipeline.cli.monitor import as_text
from pipeline.project.monitoring import monitor
from pipeline.project.notifications.webhook import as_chat_text
from pipeline.project.predicting import predict
from pipeline.project.releasing import gc
from pipeline.registry.retention import Rule
from pipeline.workspace.config.loader import load
from tests.support import REPOSITORY, TINY_TREES, Notes, Project, customers

pytestmark = pytest.mark.slow


def test_the_example_lives_through_two_alerts_and_their_trials(tmp_path):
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
        "staged",
        "promoted",
        "alert",
        "staged",
        "withdrawn",
    ], done.stderr
    assert "in production, by day" in (tmp_path / "runs/orders/monitoring/report.html").read_text()
    _, after_drift, _ = sorted((tmp_path / "runs/orders/runs").glob("*/report.html"))
    assert "Distributions that have drifted" in after_drift.read_text()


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

    def served(seed, *overrides, **changes):
        table = customers(1000, seed).assign(
            id=np.arange(1000) + 1000 * seed, hint=lambda t: t["spend"]
        )
        pushed.write(table.assign(**changes).drop(columns="churn"), "new.csv")
        files = str(pushed.folder / "new.csv"), str(pushed.folder / "out.csv")
        predict(load(pushed.path, overrides), *files, accept_data=True)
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


def test_rows_without_labels_get_an_estimate(pushed, served, monkeypatch):
    labels = served(1)
    before, after = checked(pushed), checked(pushed, labels)
    assert (before.estimate.rows, before.alerts, after.estimate) == (1000, [], None)
    for name in ("auc", "f1"):
        low, high = before.estimate.metrics[name].interval
        assert low < after.metrics[name] < high < low + 0.2
    found = checked(pushed, labels[:600])
    for shown in (as_text(found), (pushed.root.monitoring / "report.html").read_text()):
        assert "Estimate for the latest 400 rows without a label: auc 0." in shown
    # An earlier release stored no calibration.
    monkeypatch.setattr("pipeline.registry.version_folder.REFERENCE_FILE", "absent.json")
    assert checked(pushed).estimate is None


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


def test_retries_are_counted_once(pushed, served):
    for _ in range(3):
        labels = served(1)
    found = checked(pushed, labels)
    assert (found.predictions, found.labelled, found.by_version[0].rows) == (3000, 1000, 1000)


def test_rescored_ids_are_asked_about_and_a_list_tells_them_apart(pushed, served):
    july = served(1, month="July")
    served(2, id=july["id"], month="August")
    with pytest.raises(DataError, match=r"(?s)1,000 labels .*\[id, month\].*monitor.rescored"):
        checked(pushed, july)
    found = checked(pushed, july, "monitor.rescored=first")
    assert (found.labelled, found.alerts) == (1000, [])

    both = "monitor.id=[id, month]"
    july = served(1, both, month="July").assign(month="July")
    august = served(2, both, id=july["id"], month="August").assign(id=july["id"], month="August")
    found = checked(pushed, pd.concat([july, august]), both)
    assert (found.labelled, found.labels.repeated, found.alerts) == (2000, 0, [])


def test_an_interval_of_few_labels_stays_in_the_metrics_range(pushed, served):
    labels = served(1)[:12]
    labels.loc[:1, "churn"] = labels["churn"][:2].map({"yes": "no", "no": "yes"})
    found = checked(pushed, labels)
    intervals = [own.interval for own in (*found.by_version, *found.by_slice) if own.interval]
    assert intervals
    assert all(0 <= low < high <= 1 for low, high in intervals)


def test_long_ids_from_a_query_keep_their_digits(pushed, served):
    labels = served(1, id=lambda t: t["id"] + 731 * 10**15)
    pushed.write(labels, "labels.csv")
    source = f"from '{pushed.folder / 'labels.csv'}'"
    query = f"select id::decimal(22, 2) + {731 * 10**15} as id, churn {source}"
    found = monitor(load(pushed.path), query, False)
    assert (found.labelled, found.labels.repeated, found.alerts) == (1000, 0, [])
    with pytest.raises(DataError, match='"id" of the labels has ids that were rounded'):
        checked(pushed, labels.assign(id=labels["id"] + 731e15))


def test_a_refused_input_leaves_nothing_in_the_log(pushed, served):
    table = customers(60_000).assign(hint=0.5, note="x" * 200).astype({"visits": object})
    table.loc[len(table) - 1, "visits"] = "many"
    pushed.write(table, "new.csv")
    with pytest.raises(DataError, match="many"):
        predict(load(pushed.path), str(pushed.folder / "new.csv"), str(pushed.folder / "out.csv"))
    assert list(pushed.root.predictions.glob("*/*")) == []


def test_predict_succeeds_where_its_log_cannot_be_written(pushed, served):
    pushed.root.predictions.mkdir()
    (pushed.root.predictions / str(pushed.registry.highest_number())).write_text("in the way")
    with watched_by(notes := Notes()):
        served(1)
    assert "1,000 predictions could not be logged" in str(notes)


def test_a_damaged_log_file_is_skipped_and_named(pushed, served):
    labels = pd.concat([served(1), served(2)])
    cut = min(pushed.root.predictions.glob("*/*.parquet"))
    cut.write_bytes(cut.read_bytes()[:-100])
    found = checked(pushed, labels)
    assert (found.labelled, found.labels.unmatched) == (1000, 1000)
    assert [str(cut) in note for note in found.notes].count(True) == 1


def test_a_log_outlives_its_version_until_it_expires(pushed, served, tmp_path):
    labels = served(1)
    (old,) = pushed.root.predictions.glob("*/*.parquet")
    shutil.copytree(pushed.folder, tmp_path, dirs_exist_ok=True, symlinks=True)
    copy, log = Project(tmp_path, monitor={"id": "id"}), tmp_path / old.relative_to(pushed.folder)
    loaded, rule = load(copy.path), Rule(runs=3, versions=1, days=0)
    version, metrics = int(log.parent.name), checked(copy, labels).metrics
    for _ in range(2):  # Two later copies, of which one is live and one is kept for a rollback.
        later = copy.registry.folder / str(copy.registry.highest_number() + 1)
        shutil.copytree(copy.registry.folder / str(version), later)
    assert str(copy.registry.folder / str(version)) in gc(loaded, rule, False).removed

    (record,) = log.parent.glob("*.json")
    assert [own.metrics for own in checked(copy, labels).by_version] == [metrics]
    aside = record.rename(tmp_path / "aside")  # As if the folder had been deleted by hand.
    assert [own.metrics for own in checked(copy, labels).by_version] == [metrics]
    aside.rename(record)
    gc(loaded, rule, False)
    assert record.exists()
    log.rename(log.with_name("20200101T000000-0123456789ab.parquet"))
    gc(loaded, rule, False)
    assert list(log.parent.iterdir()) == []


def test_a_refitted_version_drifts_only_from_its_own_predictions(tmp_path):
    def rows(seed, share=0.5):
        random = np.random.default_rng(seed)
        is_pro = random.random(1000) < share
        churns = is_pro ^ (random.random(1000) < 0.2)
        return pd.DataFrame({"plan": np.where(is_pro, "pro", "plus"), "churn": churns})

    def notes_after(table):
        project.write(table, "new.csv")
        predict(load(project.path), str(tmp_path / "new.csv"), str(tmp_path / "out.csv"))
        return [note for note in checked(project).notes if "predictions show drift" in note]

    settings = {"task": TINY_TREES, "train": {"refit": True}, "monitor": {"window": 1000}}
    project = Project(tmp_path, rows(0), **settings)
    assert project.run().verdict == "pushed"
    assert notes_after(rows(1)) == notes_after(rows(2)) == []
    assert len(notes_after(rows(3, share=0.9))) == 1


def test_a_callers_value_is_no_markup_in_a_chat():
    text = as_chat_text("<!channel> <http://x.test|click> @all [a](http://x.test) & 1 < 2")
    assert not re.search(r"[<>]|@all|\]\(", text)
    assert (
        html.unescape(text)
        .replace("\u200b", "")
        .startswith("<!channel> <http://x.test|click> @all")
    )
