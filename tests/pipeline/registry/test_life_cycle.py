"""One model's life, against a running server. The tests build on each other."""

import json
import os
import threading
from contextlib import contextmanager

import pytest

from headrace_common.errors import DataError
from pipeline.components import pusher
from pipeline.registry.rollback import roll_back
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.storage.leases import in_use
from tests.serving import serving
from tests.support import REPOSITORY, Project, customers, ran

pytestmark = pytest.mark.slow

ROW = {"spend": 0.1, "plan": "pro", "visits": 3}
WEAK = "data.ignore=[plan]"
POOR = "data.ignore=[spend]"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("life"), customers(3000), gate={"slices": ["plan"]})


def told(project, command, *arguments):
    """With a TensorFlow that cannot be imported."""
    (project.folder / "blocked").mkdir(exist_ok=True)
    (project.folder / "blocked/tensorflow.py").write_text(
        "raise SystemExit('TensorFlow was imported')"
    )
    path = os.pathsep.join([str(project.folder / "blocked"), str(REPOSITORY)])
    done = project.command(command, *arguments, "--json", env={"PYTHONPATH": path})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextmanager
def under_load(client):
    statuses, is_over = [], threading.Event()

    def ask():
        while not is_over.wait(0.02):
            statuses.append(None)
            statuses[-1] = client.ask(body={"instances": [ROW]})[0]

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
    assert set(statuses) == {200}


def test_push_better_push_rejection_rollback_and_retrain(project):
    assert project.run(WEAK).version == 1
    with serving(project) as client, under_load(client):
        first = client.predictions([ROW])
        better = project.run("gate.require=better")
        assert (better.version, "is better than the live model's" in better.reasons[1]) == (2, True)
        client.wait_for(2)
        assert client.predictions([ROW]) != first
        assert client.predictions([ROW], "/v1/models/model/versions/1:predict") == first

        rejected = project.run(POOR)
        assert rejected.verdict == "rejected"
        assert any(reason.startswith("in plan=pro, auc") for reason in rejected.reasons)

        assert project.command("rollback", "--reason", "complaints", "--hold").returncode == 0
        client.wait_for(3)
        assert client.predictions([ROW]) == first
        held = project.run("train.seed=1")
        assert (held.verdict, "on hold" in held.reasons[0]) == ("rejected", True)
        assert project.command("rollback", "--lift").returncode == 0
        again = project.run("gate.require=better")
        assert (again.verdict, again.version) == ("unchanged", 3)
        assert "rolled back" in again.reasons[0]

        assert project.run("train.seed=1").version == 4
        verdict = json.loads(project.output("Evaluator", "blessing/verdict.json").read_text())
        assert verdict["live_version"] == 3
        client.wait_for(4)


def test_a_rejected_model_is_promoted_on_the_record(project):
    rejected = next(run for run in told(project, "runs") if run["status"] == "rejected")
    done = project.command("promote", "--run", rejected["run"], "--reason", "spend is gone")
    assert done.returncode == 0, done.stderr
    listed = told(project, "versions")
    assert [(v["action"], v["live"]) for v in listed][2:] == [
        ("rollback", False),
        ("pushed", False),
        ("promoted", True),
    ]
    assert (listed[2]["reason"], listed[4]["reason"], listed[4]["run"]) == (
        "complaints",
        "spend is gone",
        rejected["run"],
    )
    assert told(project, "lineage")["verdict"]["passed"] is False


def test_no_push_on_a_verdict_against_a_version_that_is_no_longer_live(project, monkeypatch):
    def release_after_a_rollback(registry, *arguments, **facts):
        roll_back(registry, registry.named("4"), "meanwhile", "someone")
        return release(registry, *arguments, **facts)

    release = pusher.release
    monkeypatch.setattr(pusher, "release", release_after_a_rollback)
    result = project.run("train.seed=1")
    assert result.verdict == "rejected"
    assert "version 6 went live while this model was judged" in result.reasons[0]


def test_lineage_leads_back_and_forward_without_tensorflow(project):
    original = (project.folder / "data.csv").read_bytes()
    project.write(customers(3000).assign(visits=None))
    with pytest.raises(DataError):
        project.run()
    runs = told(project, "runs")
    assert [run["status"] for run in runs] == [
        *("pushed", "pushed", "rejected", "rejected", "unchanged", "pushed", "rejected", "refused")
    ]
    assert '"visits" is missing in 100%' in runs[-1]["summary"]

    back = told(project, "lineage", "6")
    assert (back["copy_of"], back["run"], back["config"]["train"]["seed"]) == (4, runs[5]["run"], 1)
    assert back["training"]["run"] == runs[3]["run"]
    assert [file["path"] for file in back["inputs"]] == [str(project.folder / "data.csv")]
    (project.folder / "copy.txt").write_bytes(original)
    assert [v["same_content"] for v in told(project, "lineage", "copy.txt")["versions"]] == [
        True
    ] * 6
    assert [v["same_content"] for v in told(project, "lineage", "data.csv")["versions"]] == [
        False
    ] * 6

    changes = told(project, "runs", "--diff", runs[5]["run"], runs[7]["run"])
    assert {(c["kind"], c["name"]) for c in changes} == {
        ("setting", "train.seed"),
        ("file", str(project.folder / "data.csv")),
    }
    (project.folder / "data.csv").write_bytes(original)


def test_gc_keeps_what_is_live_a_rollback_target_or_in_use(project):
    rule = ("--keep-runs", 1, "--keep-versions", 1)
    before = sorted(project.root.path.rglob("*"))
    planned = told(project, "gc", *rule, "--dry-run")
    assert sorted(project.root.path.rglob("*")) == before
    with in_use(project.registry.folder / "2"):
        done = told(project, "gc", *rule)
    assert set(planned["removed"]) - set(done["removed"]) == {str(project.registry.folder / "2")}
    assert [version.number for version in project.registry.versions()] == [2, 3, 6]
    assert len(list(project.root.artifacts.glob("Trainer/*"))) == 1
    result = project.run("train.seed=1")
    assert (result.verdict, "Trainer" in ran(result)) == ("unchanged", False)
    assert (
        project.command("report", "--run", Store(project.root).run_ids()[0], "--rebuild").returncode
        == 0
    )
    assert project.command("rollback").returncode == 0
    assert project.registry.live().record.copy_of == 3
