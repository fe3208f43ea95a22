"""The Python API, called from this process as a user's program would."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import urllib.request

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import headrace
from pipeline.cli.main import main as cli
from tests.support import REPOSITORY, TINY_TASK, TINY_TRAIN, Project, customers

pytestmark = pytest.mark.slow


def state_of_the_process():
    return {
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "streams": [os.fstat(descriptor).st_ino for descriptor in (0, 1, 2)],
        "logging": (logging.root.level, logging.root.handlers[:]),
        "folder": os.getcwd(),
        "environment": dict(os.environ),
    }


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    """A project from a dict and a DataFrame, and its first result."""
    root = tmp_path_factory.mktemp("api") / "root"
    settings = {"name": "churn", "root": root, "task": TINY_TASK, "train": TINY_TRAIN}
    project = headrace.load(settings, {"data.label": "churn"}, data=customers(), quiet=True)
    before, descriptors = state_of_the_process(), os.listdir("/proc/self/fd")
    result = project.run()
    assert (state_of_the_process(), os.listdir("/proc/self/fd")) == (before, descriptors)
    return project, result


def test_importing_loads_no_framework():
    code = "import headrace, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tensorflow", "apache_beam", "tfx", "pandas", "pyarrow"} & set(loaded)


def test_every_command_has_its_method():
    offered = {*dir(headrace.Project), *dir(headrace)}
    public = {name for name in cli.list_commands(None) if not cli.get_command(None, name).hidden}
    assert (len(public) > 10, public - offered) == (True, set())


def test_a_frame_has_the_lineage_of_a_file(pushed):
    project, result = pushed
    assert (result.verdict, result.version, result.metrics["auc"] > 0.85) == ("pushed", 1, True)
    (source,) = project.lineage()["inputs"]
    pd.testing.assert_frame_equal(pd.read_parquet(source["path"]), customers())
    assert [version.run for version in project.versions()] == [result.run]
    assert "iframe" in result._repr_html_()


def test_the_same_rows_from_another_library_change_nothing(pushed):
    assert pushed[0].run(pl.from_pandas(customers())).verdict == "unchanged"


def test_a_rejection_is_a_result(pushed):
    result = pushed[0].with_overrides({"gate.floors": {"auc": 0.9999}}).run()
    assert (result.verdict, result.version, "floor" in result.reasons[0]) == (
        "rejected",
        None,
        True,
    )


def test_predictions_come_back_in_the_kind_of_table_that_was_given(pushed):
    project, rows = pushed[0], customers(50, seed=3).drop(columns="churn").assign(prediction=7)
    rows.index = rows.index[::-1] * 2
    before = state_of_the_process()
    predicted = project.predict(rows)
    assert state_of_the_process() == before
    added = ["prediction_input", "prediction", "probability_no", "probability_yes"]
    assert (list(predicted)[3:], list(predicted.index)) == (added, list(rows.index))
    assert predicted["probability_yes"].corr(rows["spend"]) > 0.7
    for table in (pl.from_pandas(rows), pa.Table.from_pandas(rows, preserve_index=False)):
        other = project.predict(table)
        assert type(other) is type(table)
        assert other.to_pandas().equals(predicted.reset_index(drop=True))


def test_the_server_runs_while_its_block_does(pushed):
    body = json.dumps({"instances": [{"spend": 3, "plan": "pro", "visits": 1}]}).encode()
    with pushed[0].serve() as url:
        answer = json.load(urllib.request.urlopen(f"{url}:predict", body))
    assert answer["predictions"][0]["prediction"] == "yes"
    with pytest.raises(OSError, match="refused"):
        urllib.request.urlopen(url)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda p: p.with_overrides({"train.sead": 1}), headrace.ConfigError, '"seed"'),
        (lambda p: p.run(customers().drop(columns="churn")), headrace.HeadraceError, "churn"),
        (lambda p: p.run(pd.DataFrame({"a": [1, "x"]})), headrace.DataError, "column a"),
        (lambda p: p.run([1, 2]), headrace.ConfigError, "got list"),
        (lambda p: p.predict(customers()[["plan"]]), headrace.DataError, "spend"),
        (lambda p: p.predict(customers(), versoin=1), headrace.ConfigError, '"version"'),
        (lambda p: p.rollback(9), headrace.ConfigError, "9"),
        (lambda p: p.gc(keep_runs=0), headrace.ConfigError, "keep_runs"),
    ],
)
def test_a_mistake_raises_and_names_its_cause(pushed, call, kind, words):
    with pytest.raises(kind, match=words):
        call(pushed[0])


def test_an_edit_to_a_task_shows_in_the_next_call(tmp_path):
    task = tmp_path / "probe_task.py"
    shutil.copy(REPOSITORY / "tests/trainer_module/training/probe_task.py", task)
    files = Project(tmp_path, customers(), task="probe_task.py:ProbeTask")
    project = headrace.load(files.path, quiet=True)
    assert "churn" in project.check()
    task.write_text("raise ValueError('edited')\n" + task.read_text())
    with pytest.raises(headrace.HeadraceError, match=r'(?s)probe_task.py", line 1.*edited'):
        project.check()


def test_an_interrupted_call_leaves_the_root_free(pushed, request):
    project = pushed[0].with_overrides({"train.steps": 10**5, "train.patience": 10**5})
    # A shell's background job starts with this signal ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    main = threading.main_thread().ident
    threading.Timer(4, signal.pthread_kill, [main, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        project.run()
    assert project.gc(dry_run=True).dry_run  # It needs the lock that the run held.
