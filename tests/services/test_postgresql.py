import json
import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from pipeline.config.deployment import PASSWORD_VARIABLE
from tests.services.programs import Server, free_port
from tests.serving import wait_until
from tests.support import Project, customers

PASSWORD = "it's a s3cret"


@pytest.fixture(scope="module")
def url(environment):
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    owner = {"user": "postgres"} if os.getuid() == 0 else {}  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "password").write_text(PASSWORD)
        if owner:
            shutil.chown(folder, **owner)
        initdb = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "ml",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
        ]
        subprocess.run(initdb, cwd=folder, check=True, capture_output=True, **owner)
        command = [programs / "postgres", "-D", "data", "-p", port, "-h", "127.0.0.1", "-k", folder]
        with closing(Server(command, port, folder, **owner)):
            ready = [programs / "pg_isready", "-h", "127.0.0.1", "-p", str(port)]
            wait_until(lambda: subprocess.run(ready, capture_output=True).returncode == 0)
            environment.setenv(PASSWORD_VARIABLE, PASSWORD)
            yield f"postgresql://ml@127.0.0.1:{port}/lineage"


def test_two_pipelines_share_a_server_and_no_file_has_its_password(url, tmp_path):
    project = Project(tmp_path, customers(), metadata=url)
    done = project.command("run")
    assert done.returncode == 0, done.stderr
    project.run("name=other", through="ExampleGen")
    assert project.run("train.seed=1", "gate.tolerance=0.2").verdict == "pushed"
    assert project.command("rollback").returncode == 0
    assert [run["status"] for run in json.loads(project.command("runs", "--json").stdout)] == [
        "pushed"
    ] * 2
    assert len(json.loads(project.command("lineage", "--json").stdout)["stages"]) == 8
    assert project.command("compile", "--to", "airflow", "-o", "dag.py").returncode == 0
    assert not project.root.metadata.exists()
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()
    ]


def test_a_wrong_or_misplaced_password_is_named_and_not_repeated(url, tmp_path):
    project = Project(tmp_path, customers(), metadata=url)
    wrong = project.command("run", env={PASSWORD_VARIABLE: "wrong-s3cret"})
    misplaced = project.command("check", "--set", f"metadata={url.replace('@', ':s3cret@')}")
    assert (wrong.returncode, misplaced.returncode) == (2, 2)
    assert f"Check the address, the user and ${PASSWORD_VARIABLE}" in wrong.stderr
    assert PASSWORD_VARIABLE in misplaced.stderr
    assert "s3cret" not in wrong.stderr + misplaced.stderr
