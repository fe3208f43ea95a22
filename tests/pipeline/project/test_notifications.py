from contextlib import suppress
from datetime import UTC, datetime

import pytest

from headrace_common.errors import ConfigError, DataError, HeadraceError, UserCodeError
from headrace_common.progress import watched_by
from pipeline.project import compiling, history, releasing, running
from pipeline.project.notifications import messages, webhook
from pipeline.project.notifications.failures import Failure
from pipeline.project.notifications.notifier import announcing, load_announcing
from pipeline.workspace.config.loader import load
from pipeline.workspace.records.monitoring import Alert, Monitoring
from pipeline.workspace.records.trial import Trial
from tests.support import TINY_TREES, Notes, Project, customers
from tests.webhooks import SECRET_PATH, webhook_in_the_environment


@pytest.fixture
def hook(monkeypatch, tmp_path_factory):
    with webhook_in_the_environment(monkeypatch, tmp_path_factory.mktemp("cache")) as hook:
        yield hook


def end_run(project, error=None, *overrides):
    with suppress(HeadraceError), announcing(load(project.path, overrides), "run") as notifier:
        if error:
            raise error
        notifier.ran(None)


def test_a_failure_is_told_once_and_again_after_a_success(project, hook):
    for port in (5432, 5433):
        end_run(project, HeadraceError(f"The database is unreachable from port {port}."))
    assert hook.events == ["failed"]
    assert hook.posts[0]["next"] == f"headrace run {project.path}"
    end_run(project)
    end_run(project, HeadraceError("The database is unreachable from port 1."))
    end_run(project, DataError("There is no data."), "notify.events=failed")
    assert hook.events == ["failed", "failed"]


@pytest.mark.parametrize("status", [500, None])
def test_what_a_dead_webhook_missed_is_sent_later_in_order(project, hook, monkeypatch, status):
    hook.status, notes = status, Notes()
    notes.told = notes.noted
    with watched_by(notes), monkeypatch.context() as patch:
        patch.setattr(webhook, "SECONDS_TO_ANSWER", 0.1)
        end_run(project, DataError("There is no data."))
        end_run(project, HeadraceError("It broke."))
    assert "2 messages will be sent later" in str(notes)
    stored = (project.root.monitoring / "notifications.json").read_text()
    assert SECRET_PATH not in str(notes) + stored
    hook.status = 200
    end_run(project)
    end_run(project)
    assert hook.events == ["refused", "failed"]


def test_a_broken_root_or_config_is_told_once(project, hook):
    (project.folder / "runs").write_text("a file in the root's place")
    for _ in range(2):
        end_run(project, HeadraceError("Cannot write to the root."))
    good = project.path.read_text()
    for text in ("name: [", "name: [", good, "name: ["):
        project.path.write_text(text)
        with suppress(ConfigError):
            load_announcing(project.path, [])
    assert hook.events == ["failed"] * 3


def test_an_alert_keeps_its_fields_and_is_told_once_while_it_lasts(project, hook):
    for message in ("@all fell to 0.6.", "It fell to 0.5.", None, "It fell to 0.7."):
        alerts = [Alert(kind="metric", message=message, since=datetime.now(UTC))] if message else []
        found = Monitoring.model_construct(version=1, alerts=alerts, metrics={"auc": 0.6})
        with announcing(load(project.path), "monitor") as notifier:
            notifier.monitored(found)
    first, _ = hook.posts
    assert first.keys() >= {"name", "text", "version", "alerts", "metrics", "action"}
    assert first["alerts"][0]["message"] == "@all fell to 0.6."
    assert "@all" not in first["text"]


@pytest.mark.parametrize(
    ("kind", "facts", "then"),
    [
        ("metric", {"version": 1}, "run"),
        ("metric", {}, "monitor --act"),
        ("metric", {"action": "No rollback."}, "run"),
        ("metric", {"action": "Promoted.", "replaced_by": 3}, "versions"),
        ("metric", {"trial": Trial.model_construct(verdict="better", next="promote")}, "promote"),
        ("input", {}, "schema"),
    ],
)
def test_an_alert_names_the_command_that_helps(kind, facts, then):
    alerts = [Alert(kind=kind, message="It fell.", since=datetime.now(UTC))]
    found = Monitoring.model_construct(**{"version": 2, "alerts": alerts, "metrics": {}} | facts)
    assert messages.of_alerts(found, str).next == then


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        (DataError('a.csv, line 3, column "x": "a "Ada" b" is not a number.'), '"x": … is not a'),
        (DataError('a.csv, line 3, column "x": "Ada\nAda" is not a number.'), "line 3"),
        (DataError('a.csv has no column "y". Choose from: Ada, 7.'), 'no column "y"'),
        (HeadraceError("Could not convert 'Ada'\nOriginal Line: 1,Ada"), "Could not convert"),
        (HeadraceError("Cannot reach postgresql://me:Ada@db/x?password=Ada"), "@db/x"),
        (HeadraceError("The server refused Ada1815."), "The server refused"),
        (DataError('The data was refused.\nThe column "x" breaks a.pbtxt: Ada (1%)'), '"x" breaks'),
        (UserCodeError("KeyError: Ada"), "Your code"),
        (ValueError("Ada"), "ValueError"),
    ],
)
def test_no_value_or_password_leaves_the_machine(error, kept, monkeypatch):
    monkeypatch.setenv("HEADRACE_DATABASE_PASSWORD", "Ada1815")
    reason = Failure.of(error).reason
    assert kept in reason
    assert "Ada" not in reason


@pytest.mark.slow
def test_each_outcome_of_a_pipeline_is_told_once(tmp_path, hook):
    project = Project(tmp_path, customers(), task=TINY_TREES, train={}, gate={"tolerance": 0.2})

    def run(*overrides):
        return running.run(load(project.path, overrides), "local", False, False)

    run(), run()
    project.write(customers(seed=1))
    on_trial = run("push.trial=0.1")
    releasing.withdraw(load(project.path), "complaints", None)
    releasing.promote(load(project.path), "all the same", on_trial.run)
    releasing.rollback(load(project.path), None, "<!channel> undo", hold=False)
    run("gate.floors.accuracy=1", "notify.stale_days=0.000001")
    project.write(customers().assign(spend=lambda t: ["Ada", *t["spend"][1:]]))
    with pytest.raises(DataError):
        run()
    with pytest.raises(DataError):
        for stage in ("LiveModel", "ExampleGen"):  # As a DAG does.
            compiling.run_stage(load(project.path).config.to_json(), "daily", stage)
    assert hook.events == [
        *("pushed", "staged", "withdrawn", "promoted", "rolled_back"),
        *("rejected", "stale", "refused"),
    ]
    assert all(post["reason"] and post["next"].startswith("headrace ") for post in hook.posts)
    assert "&lt;!channel&gt; undo" in hook.posts[4]["text"]
    assert "Ada" not in str(hook.posts)
    assert "needs traffic from `serve` or `predict`" in hook.posts[1]["text"]
    assert "complaints" in hook.posts[2]["text"]
    statuses = {own.run: own.status for own in history.runs(load(project.path))}
    assert statuses[hook.posts[-1]["run"]] == "refused"
