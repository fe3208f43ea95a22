import os
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from headrace_common.errors import DataError
from pipeline.components.runners.results import RunResult
from pipeline.project import releasing
from pipeline.project.watching import steps
from pipeline.project.watching.changes import Attempt, LatestRun, look, why_due
from pipeline.project.watching.loop import Retries
from pipeline.workspace.config.loader import load
from tests.support import HEADRACE, TINY_TREES, Project, customers
from tests.webhooks import webhook_in_the_environment


def step(project, *overrides, settle=0):
    return list(steps.take(steps.run_if_due, project.path, overrides, settle, None))


def test_a_run_that_keeps_failing_is_tried_ever_less_often_but_daily():
    retries, attempt, tried = Retries(3600), Attempt(inputs={}, live=0, is_on_hold=False), []
    for hour in range(80):
        if retries.next_round() is None:
            tried.append(hour)
            retries.failed(attempt)
    assert tried == [0, 1, 3, 7, 15, 31, 55, 79]


def test_a_file_that_is_fresh_or_open_for_writing_is_waited_for(project):
    assert "data.csv may still" in step(project, settle=600)[0].reason
    with (project.folder / "data.csv").open("w") as half:
        half.write("spend,pl")
        half.flush()
        assert "data.csv may still" in step(project)[0].reason


def test_a_locked_root_is_waited_for(project):
    with project.root.locked():
        assert "Another Headrace command" in step(project)[0].reason


def test_only_a_change_of_content_makes_a_run_due(project):
    def why(*overrides):
        loaded = load(project.path, overrides)
        return why_due(look(loaded, 0), latest, loaded.config)

    latest = LatestRun(attempt=look(load(project.path), 0), verdict="rejected")
    project.write(customers())
    assert why("notify.stale_days=3") is None
    assert why("train.seed=2") == "the config changed"
    held = latest.attempt.model_copy(update={"is_on_hold": True})
    config, during_hold = load(project.path).config, LatestRun(attempt=held, verdict="rejected")
    assert why_due(latest.attempt, during_hold, config) == "the hold was lifted"
    project.write(customers(seed=1))
    assert why() == "the data changed"


def test_a_querys_rows_count_and_their_order_does_not(tmp_path):
    data = {"query": "select * from t", "database": "sqlite:///a.db", "label": "churn"}
    project, seen = Project(tmp_path, data=data), []
    for table in (customers(), customers()[::-1], customers(601)):
        with closing(sqlite3.connect(tmp_path / "a.db")) as database:
            table.to_sql("t", database, index=False, if_exists="replace")
        seen.append(look(load(project.path), 600))
    assert seen[0] == seen[1] != seen[2]


@pytest.mark.slow
def test_a_run_is_repeated_only_if_its_outcome_could_differ(tmp_path):
    settings = {"task": TINY_TREES, "train": {}, "gate": {"tolerance": 0.2}}
    project = Project(tmp_path, customers(), **settings)

    def verdicts(*overrides):
        found = [*step(project, *overrides), *step(project, *overrides)]
        return [own.verdict for own in found if isinstance(own, RunResult)]

    assert verdicts("push.approve=true") == ["staged"]
    latest, config = LatestRun.of(project.root), load(project.path).config
    overtaken = latest.attempt.model_copy(update={"live": 1})
    assert why_due(overtaken, latest, config) == "the staged candidate is out of date"
    releasing.promote(load(project.path), "ready", latest.candidate)
    assert verdicts("push.approve=true") == []
    project.write(customers().assign(spend=lambda t: ["Ada", *t["spend"][1:]]))
    with pytest.raises(DataError):
        step(project)
    assert verdicts() == []


@pytest.mark.slow
def test_the_watcher_outlives_a_broken_config_and_a_killed_run(project, monkeypatch, tmp_path):
    def start():
        words = [*HEADRACE, "watch", project.path, "--every=1s", "--settle=0"]
        return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def wait_for(process, text):
        assert any(text in line for line in process.stdout), text

    def step_of(process):
        return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())

    good = project.path.read_text()
    project.path.write_text("name: [")
    with webhook_in_the_environment(monkeypatch, tmp_path / "cache") as hook, start() as first:
        try:
            for _ in range(2):
                wait_for(first, "not valid YAML")
            project.path.write_text(good)
            wait_for(first, "Running, because")
            wait_for(first, "model  ")
            os.kill(step_of(first), signal.SIGKILL)
            wait_for(first, "Running, because")
            assert "tensorflow" not in Path(f"/proc/{first.pid}/maps").read_text()
            assert hook.events == ["failed", "failed"]
            with start() as second:
                try:
                    wait_for(second, "Another `headrace watch`")
                    first.kill()
                    first.stdout.read()  # This ends only when the step has ended too.
                    wait_for(second, "Running, because")
                    worker = step_of(second)
                finally:
                    second.terminate()
                assert "Stopped." in second.stdout.read()
            assert second.returncode == 0
            assert not Path(f"/proc/{worker}").exists()
        finally:
            first.kill()
