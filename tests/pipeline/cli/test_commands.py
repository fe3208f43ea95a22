import json
import subprocess
import sys

import pandas as pd
import pytest

from pipeline.workspace.config.loader import load
from tests.support import REPOSITORY, customers, headrace

# Python's own sockets are all that Beam, Google's clients and the downloaders use.
NO_NETWORK = """
import os, runpy, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        os._exit(99)

sys.addaudithook(refuse)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
WITHOUT_FRAMEWORKS = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "tfx.types", "apache_beam", "keras", "scipy"]))
from pipeline.cli.main import main
main()
"""


def test_the_taxi_example_runs_quietly_and_offline_to_predictions(tmp_path):
    assert headrace("init", "--example", "taxi", cwd=tmp_path).returncode == 0
    command = [
        sys.executable,
        "-c",
        NO_NETWORK,
        REPOSITORY / "beam_runner.py",
        "taxi.yaml",
        "--json",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["verdict"], result["version"]) == ("pushed", 1)
    assert result["model_dir"] == str(tmp_path / "runs" / "taxi" / "serving" / "1")
    assert result["metrics"]["auc"] >= 0.94
    assert {stage["status"] for stage in result["stages"]} == {"ran"}
    assert all(line.startswith(("taxi ", "  ", "Pushed")) for line in done.stderr.splitlines())

    predicted = headrace("predict", "taxi.yaml", "trips.csv", "-o", "out.csv", cwd=tmp_path, env={})
    assert (predicted.returncode, predicted.stderr) == (0, "")
    scored = pd.read_csv(tmp_path / "out.csv")
    assert len(scored) == 15_002
    assert (scored["prediction"] == scored["big_tipper"]).mean() > 0.85

    rejected = headrace(
        "run", "taxi.yaml", "--json", "--set", "gate.floors.auc=0.999", cwd=tmp_path
    )
    assert (rejected.returncode, json.loads(rejected.stdout)["verdict"]) == (4, "rejected")


def test_init_and_check_work_without_the_frameworks_and_on_any_name(tmp_path):
    label = 'no: "${x}" #1'
    customers().rename(columns={"churn": label}).to_csv(tmp_path / "my data.csv", index=False)
    for arguments in (
        ["init", "my data.csv", "--label", label, "--ignore", "visits", "-o", "conf/a.yaml"],
        ["check", "conf/a.yaml"],
    ):
        command = [sys.executable, "-c", WITHOUT_FRAMEWORKS, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    data = load(tmp_path / "conf" / "a.yaml").require_valid().data
    assert (data.path, data.label, data.ignore) == (
        str(tmp_path / "my data.csv"),
        label,
        ("visits",),
    )


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["run", "absent.yaml"], 2, "Cannot read the config absent.yaml"),
        (["run", "model.yaml", "--set", "data.label=chrun"], 2, 'Did you mean "churn"?'),
        (["run", "model.yaml", "--set", "data.path=empty.csv"], 3, "only a header in empty.csv"),
        (["predict", "model.yaml", "data.csv", "-o", "o.csv"], 2, "There is no model in"),
        (["init", "data.csv", "-o", "model.yaml"], 2, "model.yaml exists already"),
        (["init", "data.csv", "--label", "churn", "--label", "plan"], 3, "or a yes or no"),
        (["init", "data.csv", "--label", "chrun"], 2, 'Did you mean "churn"?'),
    ],
)
def test_a_mistake_gets_its_exit_code_and_no_traceback(project, arguments, code, message):
    project.write(customers(0), "empty.csv")
    done = headrace(*arguments, cwd=project.folder)
    assert (done.returncode, done.stdout) == (code, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_inspect_prints_a_summary_or_the_rows(tmp_path):
    (tmp_path / "t.csv").write_text("zip;price;day\n02134;1,5;25/04/2024\n10001;?;03/04/2024\n")
    summary = json.loads(headrace("inspect", "t.csv", "--json", cwd=tmp_path).stdout)
    assert summary["columns"]["price"] == {"type": "number", "missing": 1, "mean": 1.5}
    rows = headrace("inspect", "t.csv", "--rows", cwd=tmp_path).stdout.splitlines()
    assert json.loads(rows[1]) == {"zip": "10001", "price": None, "day": "2024-04-03T00:00:00"}
