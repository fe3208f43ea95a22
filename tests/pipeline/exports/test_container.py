"""`export --to container`, and the Dockerfile's commands with only the libraries that it pins."""

import json
import re
import subprocess

import pyarrow as pa
import pytest
from tensorflow.core.example.example_pb2 import Example

from headrace_common.errors import ConfigError
from pipeline.project.exporting import export
from pipeline.workspace.config.loader import load
from tests.estimators import LINEAR, write_code
from tests.serving import Client
from tests.small_install import small_python
from tests.support import Project, customers
from trainer_module.data.example_coding import (
    examples_by_protobuf,
    examples_of,
    lists_by_protobuf,
    lists_in,
)
from trainer_module.estimators.signing import public_key

SECRET = "T0P-SECRET"


def test_records_are_the_same_without_the_coder_of_tfx():
    lists = pa.record_batch(
        {
            "whole": pa.array([[2**60, -1], None, []], pa.large_list(pa.int64())),
            "share": pa.array([[0.1], [], None], pa.large_list(pa.float32())),
            "é": pa.array([None, [b"\xff", b""], []], pa.large_list(pa.large_binary())),
        }
    )
    ours, theirs = examples_by_protobuf(lists), examples_of(lists)
    assert list(map(Example.FromString, ours)) == list(map(Example.FromString, theirs))
    for records in ([*ours, b""], ours[:1]):
        assert lists_by_protobuf(records).equals(lists_in(records))
    mixed = Example(features={"feature": {"whole": {"float_list": {"value": [1]}}}})
    for record in (b"\xff", mixed.SerializeToString()):
        with pytest.raises(ValueError):
            lists_by_protobuf([*ours, record])


@pytest.mark.slow
def test_the_folder_serves_an_estimator_with_its_own_pins_and_holds_no_secret(
    tmp_path, monkeypatch
):
    write_code(tmp_path, LINEAR)
    task = {"type": "estimator", "estimator": "mine.py:make"}
    monitor = {"webhook": f"http://127.0.0.1:9/{SECRET}"}
    project = Project(tmp_path, customers(), task=task, train={}, monitor=monitor)
    project.run()
    made = export(load(project.path), "container", str(folder := tmp_path / "image"))
    assert made.written and made.same_rows == made.rows > 50

    assert SECRET in (project.registry.live().folder / "assets.extra/version.json").read_text()
    content = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert SECRET.encode() not in content and b"only the tests sign with" not in content
    assert not list(folder.rglob("__pycache__"))
    pins = (folder / "requirements.txt").read_text().splitlines()
    names = {line.partition("==")[0] for line in pins}
    assert "scikit-learn" in names and not names & {"headrace", "tfx", "onnxruntime"}

    dockerfile = (folder / "Dockerfile").read_text()
    assert re.search(r"^USER [1-9]", dockerfile, re.MULTILINE)
    key = re.search(r"ENV HEADRACE_TRUSTED_KEYS=(\w+)", dockerfile)[1]
    assert key == public_key()
    monkeypatch.setenv("HEADRACE_SIGNING_KEY", "the key of an account that did not train it")
    with pytest.raises(ConfigError, match="does not trust"):
        export(load(project.path), "container", str(tmp_path / "untrusted"))

    python, environment = small_python(tmp_path / "libraries", pins, folder / "code")
    environment |= {"HEADRACE_TRUSTED_KEYS": key, "HEADRACE_TOKEN": ""}
    entry, check = (
        json.loads(re.search(rf"^{word}.*?(\[.*)", dockerfile, re.MULTILINE)[1])
        for word in ("ENTRYPOINT", "HEALTHCHECK")
    )
    command = [*python, *(word.replace("/app", str(folder)) for word in entry[1:])]
    command += ["--host=127.0.0.1", "--port=0"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            assert "Serving version 1" in line, line
            client = Client(line, server)
            rows = [{"spend": spend, "plan": "pro", "visits": 3} for spend in (-2, 2)]
            assert [row["prediction"] for row in client.predictions(rows)] == ["no", "yes"]
            probe = [*python, "-c", check[2].replace("8501", client.address.rpartition(":")[2])]
            assert subprocess.run(probe).returncode == 0
        finally:
            server.terminate()
    assert subprocess.run(probe, capture_output=True).returncode == 1
