"""Staged candidates: how they are made, take turns, go live and are removed."""

import json
import shutil
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from headrace_common.errors import ConfigError
from pipeline.components.pusher import Pusher
from pipeline.project import history, predicting, releasing
from pipeline.registry import publishing
from pipeline.registry.best_version import best_before
from pipeline.registry.candidates import candidate_of
from pipeline.registry.export_check import BrokenExportError
from pipeline.registry.retention import Rule
from pipeline.registry.staging import Staging
from pipeline.registry.versions import Hold, Registry
from pipeline.workspace.config.loader import load
from pipeline.workspace.metadata.runs import all_runs
from pipeline.workspace.records.prediction_log import Logged, new_file
from pipeline.workspace.records.stages import RunOptions
from pipeline.workspace.records.trial_log import trial_folder
from pipeline.workspace.storage.digests import DigestMemo
from tests.pipeline.workspace.storage.conftest import bucket  # noqa: F401
from tests.support import customers
from tests.trials import copy_of, on_trial, staging_of

pytestmark = pytest.mark.slow

STRICT = Rule(1, 1, 0)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Version 1, a staged candidate, and a last run that only trained a third model."""
    project = on_trial(tmp_path_factory.mktemp("staging"))
    project.staged = project.last
    project.run("task.trees.rounds=9", through="Trainer")
    return project


@pytest.fixture
def project(original, tmp_path):
    return copy_of(original, tmp_path / "copy")


def push_again(project, run, *overrides):
    """Runs only the Pusher, on the staged run's outputs."""
    config = load(project.path, overrides).config
    made = candidate_of(all_runs(project.root)[1], DigestMemo(project.root.digest_memo))
    names = {"examples": "ExampleGen", "statistics": "StatisticsGen", "schema": "SchemaGen"}
    names |= {"anomalies": "ExampleValidator", "transform_graph": "Transform", "model": "Trainer"}
    paths = {name: made.folders[stage] / name for name, stage in names.items()}
    paths["model_blessing"] = made.folders["Evaluator"] / "blessing"
    return Pusher(config, RunOptions(), run, paths, Registry.of(config).live()).execute()


def as_another_model(staging, staged, /, **terms):
    changes = {"fingerprint": f"before {staged.terms.run}", "provenance": None, **terms}
    return staging.begin(staged.terms.model_copy(update=changes))


def log_traffic(project, staged, name=None):
    path = new_file(trial_folder(project.root, staged.terms.run), 1)
    path = path.with_name(name or path.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(Logged({}, None, {"score": np.ones(1)}).table(1, np.ones(1), ()), path)
    return path


def statuses(project, *overrides):
    return [own.status for own in history.staged(load(project.path, overrides))]


def test_a_staged_model_is_not_live_and_shows_everywhere(original, project):
    result, loaded = original.staged, load(project.path)
    assert (result.version, result.model_dir.parent.name) == (None, "staged")
    assert "for a shadow trial; the monitor decides the trial, which ends by 2" in result.reasons[0]
    assert "--act" not in releasing.after_staging(loaded, result.run, is_watched=True)
    assert "<h1>Staged" in result.report.read_text()
    assert [path.name for path in project.registry.folder.glob("[0-9]*")] == ["1"]
    assert [run.status for run in history.runs(loaded)] == ["pushed", "staged", "done"]
    (live,) = json.loads(project.command("versions", "--json").stdout)
    assert (live["version"], [own["run"] for own in live["staged"]]) == (1, [result.run])
    lines = project.command("versions").stdout.splitlines()
    assert [line.split()[:2] for line in lines] == [["-", "staged"], ["1", "live"]]
    assert f"from the run {result.run}" in project.command("lineage", "staged").stdout


def test_the_command_says_that_a_model_is_staged_already_and_what_comes_next(project):
    done = project.command("run", "--json", "--set", "monitor=null")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "staged")
    assert "staged already" in done.stderr
    assert "needs monitor.id" in done.stderr
    assert "Next: headrace promote model.yaml --run" in done.stderr
    assert statuses(project) == ["staged"]


def test_promote_needs_no_reason_and_records_the_trial(original, project):
    done = project.command("promote")
    assert done.returncode == 0, done.stderr
    live = project.registry.live()
    assert (live.number, live.record.run, live.is_intact) == (2, original.staged.run, True)
    assert live.record.staging.trial == "shadow"
    assert live.record.reason == "approved; the monitor had not judged the trial"
    listed = history.runs(load(project.path))[1]
    assert (listed.status, listed.version) == ("promoted", 2)
    assert push_again(project, "again").verdict == "unchanged"
    with pytest.raises(ConfigError, match="The last one was promoted"):
        releasing.promote(load(project.path), "", None)


def test_a_candidate_is_withdrawn_by_hand_and_stays_withdrawn(project):
    loaded, staging = load(project.path), staging_of(project)
    first = staging.current()
    as_another_model(staging, first, run="waiter", staged=datetime.now(UTC))
    with pytest.raises(ConfigError, match=r"(?s)no earlier model.*headrace withdraw"):
        releasing.rollback(loaded, None, "the canary is bad", hold=False)
    with pytest.raises(ConfigError, match="not staged"):
        releasing.withdraw(loaded, "", project.registry.live().record.run)
    assert releasing.withdraw(loaded, "", "waiter").status == "withdrawn"
    assert statuses(project) == ["staged", "withdrawn"]
    ended = releasing.withdraw(loaded, "complaints", None)
    assert (ended.run, ended.reason.endswith(": complaints")) == (first.terms.run, True)
    assert [run.status for run in history.runs(loaded)] == ["pushed", "withdrawn", "done"]
    assert push_again(project, "again", "push.trial=null").verdict == "unchanged"
    with pytest.raises(ConfigError, match="No candidate is staged"):
        releasing.withdraw(loaded, "", None)


def test_promoting_a_staged_model_accepts_no_loss_against_the_best_version(project):
    releasing.promote(load(project.path), "", None)
    first, live = project.registry.versions()
    path = live.folder / "assets.extra/verdict.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"best_model": first.fingerprint}))
    assert best_before([first, live]) == first


@pytest.mark.parametrize("step", [(Registry, "announce"), (Staging, "end")])
def test_a_promotion_that_was_cut_off_goes_on(project, monkeypatch, step):
    def die(*_):
        raise KeyboardInterrupt

    loaded, staging = load(project.path), staging_of(project)
    run = staging.current().terms.run
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, die)
        releasing.promote(loaded, "", None)
    assert (project.registry.live().number, statuses(project)) == (2, ["promoted"])
    assert releasing.promote(loaded, "", None).version == 2
    assert len(project.registry.versions()) == 2
    assert staging.end(run, "withdrawn", "too late").outcome == "promoted"


def test_a_hold_damage_or_an_ending_stops_a_promotion(project):
    loaded, staging = load(project.path), staging_of(project)
    staged = staging.current()
    project.registry.set_hold(Hold(since=datetime.now(UTC), reason="audit"))
    with pytest.raises(ConfigError, match="on hold"):
        releasing.promote(loaded, "", None)
    assert push_again(project, "held").verdict == "rejected"
    project.registry.set_hold(None)
    (staged.model.folder / "saved_model.pb").write_bytes(b"")
    with pytest.raises(ConfigError, match="is damaged"):
        releasing.promote(loaded, "", None)
    assert push_again(project, "anew").verdict == "staged"
    with pytest.raises(ConfigError, match="no longer staged"):
        releasing.promote_staged(loaded, staged, "better")
    assert (project.registry.live().number, statuses(project)) == (1, ["replaced", "staged"])


def test_a_model_that_fails_its_check_is_not_staged(project, monkeypatch):
    def fail(*_):
        raise BrokenExportError("it fails")

    before = sorted(staging_of(project).folder.iterdir())
    monkeypatch.setattr(publishing, "verify_export", fail)
    with pytest.raises(BrokenExportError):
        push_again(project, "broken", "push.trial=0.1")
    assert sorted(staging_of(project).folder.iterdir()) == before


def test_only_a_trial_with_traffic_and_time_left_keeps_its_turn(project, monkeypatch):
    monkeypatch.setattr(publishing, "verify_export", lambda *_: None)
    staging = staging_of(project)
    as_another_model(staging, staging.current())
    push_again(project, "model-scheduled__2027-01-01T00-00-00-00-00")
    assert statuses(project) == ["replaced", "staged"]

    log_traffic(project, head := as_another_model(staging, staging.current()))
    assert f"waits until the trial of the run {head.terms.run}" in push_again(project, "b").summary
    as_another_model(staging, staging.open()[1])
    push_again(project, "b")  # Airflow can repeat a run under its id.
    assert statuses(project) == ["replaced", "staged", "replaced", "waiting"]

    assert "staged already" in push_again(project, "c", "push.trial_days=0.000000001").summary
    assert statuses(project) == ["replaced", "expired", "replaced", "staged"]
    assert staging.current().terms.run == "b.2"
    assert staging.current().started == staging.all()[1].ending.ended


def test_a_model_that_did_not_win_is_not_staged_again(project):
    staging = staging_of(project)
    staging.end(staging.current().terms.run, "expired", "undecided")
    assert push_again(project, "a").verdict == "unchanged"
    assert push_again(project, "b", "push.trial_days=60").verdict == "staged"
    # An upgrade changes the fingerprint, and leaves the provenance.
    staging.begin(staging.current().terms.model_copy(update={"fingerprint": "earlier"}))
    staging.end("b", "withdrawn", "it was worse")
    outcome = push_again(project, "c", "push.trial=null")
    assert (outcome.verdict, "it was worse" in outcome.summary) == ("unchanged", True)


def test_a_trained_model_predicts_and_goes_live_and_outdates_the_staged_one(original, project):
    loaded, run, staged = load(project.path), original.last.run, staging_of(project).current()
    output = project.folder / "out.csv"
    written = predicting.predict(loaded, str(project.folder / "data.csv"), str(output), run=run)
    assert (written.model, len(pd.read_csv(output))) == (f"the candidate of the run {run}", 600)
    with pytest.raises(ConfigError, match="--reason"):
        releasing.promote(loaded, "", run)
    project.write(customers(seed=1))
    made = releasing.promote(loaded, "urgent", run)
    assert (made.version, made.run, made.metrics["auc"] > 0.8) == (2, run, True)
    trained = all_runs(project.root)[2].records["Trainer"]
    assert project.registry.live().fingerprint == trained.fingerprint
    assert statuses(project) == ["replaced"]
    with pytest.raises(ConfigError, match="Version 2 has just gone live"):
        releasing.promote_staged(loaded, staged, "better")
    assert str(staged.model.folder) in releasing.gc(loaded, STRICT, dry_run=False).removed


def test_gc_spares_a_staged_candidate_until_it_has_ended(project):
    loaded, staging = load(project.path), staging_of(project)
    staged, run = staging.current(), all_runs(project.root)[1]
    old = log_traffic(project, staged, "20200101T000000-0123456789ab.parquet")
    new = log_traffic(project, staged)
    backup = shutil.copytree(staged.model.folder, staging.folder / "backup")
    cut_off = shutil.copytree(staged.model.folder, staging.folder / f"{run.id}.2")
    releasing.gc(loaded, STRICT, dry_run=False)
    assert [path.exists() for path in (old, new, backup, cut_off)] == [False, True, True, False]
    assert staged.model.is_intact
    assert candidate_of(run, DigestMemo(project.root.digest_memo)).model.exists()
    staging.end(run.id, "withdrawn", "worse")
    removed = releasing.gc(loaded, STRICT, dry_run=False).removed
    assert {str(staged.model.folder), str(run.stages["Trainer"].folder)} <= set(removed)
    assert statuses(project) == ["withdrawn"]


def test_a_first_model_is_approved_from_another_machine(project, bucket, monkeypatch):  # noqa: F811
    monkeypatch.setattr("pipeline.workspace.storage.conditional._SECONDS_FOR_A_RIVAL", 0)
    settings = ("push.path=s3://bucket/models", "push.approve=true")
    bucket.on("first", "models")
    assert "staged for approval" in push_again(project, "a", *settings).summary
    assert Registry(bucket.on("second", "models")).live() is None
    assert releasing.promote(load(project.path, settings), "", "a").version == 1
    assert Registry(bucket.on("third", "models")).live().is_intact
    releasing.gc(load(project.path, settings), STRICT, dry_run=False)
    assert bucket.keys("models/staged") == ["a.ended.json", "a.json"]
