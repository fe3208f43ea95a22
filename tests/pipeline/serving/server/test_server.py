import base64
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from pipeline.registry.export_check import BrokenExportError, verify_export
from pipeline.workspace.records.evaluated_rows import read_sample
from tests.serving import serving, wait_until
from tests.support import Project, customers

PREDICT = "/v1/models/model:predict"
ROW = {"spend": 0.5, "plan": "pro", "visits": 3, "zip": "02134", "since": "2024-03-25"}


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    table = customers()
    table["zip"] = np.resize(["02134", "2134", ""], len(table))
    table["since"] = [f"{13 + index % 15}/03/2024" for index in table.index]
    table.loc[::5, "visits"] = None
    project = Project(tmp_path_factory.mktemp("served"), table)
    project.run()
    return project


@pytest.fixture(scope="module")
def client(pushed):
    with serving(pushed, "--max-body-mb", 0.1) as client:
        yield client


def chances(predictions):
    return [row["probabilities"][1] for row in predictions]


def test_server_predict_signatures_and_evaluator_agree(pushed, client):
    rows, evaluated = read_sample(pushed.output("Evaluator", "evaluation/sample"))
    table = rows.to_pandas()[list(ROW)].assign(since=lambda t: t["since"].astype(str))
    expected = pytest.approx(chances(evaluated), abs=1e-5)
    records = json.loads(table.to_json(orient="records"))
    assert chances(client.predictions(records)) == expected
    columns = {name: [record[name] for record in records] for name in ROW}
    assert [
        p[1] for p in client.ask(PREDICT, {"inputs": columns})[1]["outputs"]["probabilities"]
    ] == expected

    def example(record):
        feature = {
            name: {"bytes_list": {"value": [v.encode()]}}
            if isinstance(v, str)
            else {"float_list": {"value": [v]}}
            for name, v in record.items()
            if v is not None
        }
        return {
            "b64": base64.b64encode(
                tf.train.Example(features={"feature": feature}).SerializeToString()
            ).decode()
        }

    body = {"signature_name": "examples", "instances": list(map(example, records))}
    assert chances(client.ask(PREDICT, body)[1]["predictions"]) == expected
    pushed.write(table, "rows.csv")
    assert (
        pd.read_csv(pushed.predict(pushed.folder / "rows.csv", "out.csv"))[
            "probability_yes"
        ].tolist()
        == expected
    )


def test_absent_null_and_nan_are_missing_and_the_reader_s_spellings_work(client):
    absent = {name: value for name, value in ROW.items() if name != "visits"}
    rows = [absent, *({**ROW, "visits": v} for v in (None, float("nan"), "NA"))]
    missing, *same = chances(client.predictions(rows))
    assert same == pytest.approx([missing] * 3)
    spelled = {**ROW, "spend": "0.5", "since": "25/03/2024", "plan": {"b64": "cHJv"}, "extra": [{}]}
    plain, other, as_number = chances(client.predictions([ROW, spelled, {**ROW, "zip": 2134}]))
    assert plain == pytest.approx(other)
    assert plain not in (missing, as_number)


@pytest.mark.parametrize(
    ("path", "body", "status", "problem"),
    [
        (
            PREDICT,
            {"instances": [ROW, {"spend": "lots"}]},
            400,
            'Row 1: "spend": "lots" is not a number',
        ),
        (PREDICT, {"instances": [{"plan": ["a"]}]}, 400, '"plan" must be one category'),
        (PREDICT, {"instances": [{"spnd": 1}]}, 400, 'Did you mean "spend"'),
        (PREDICT, {"instances": [7]}, 400, "must be an object"),
        (PREDICT, {"instances": []}, 400, "at least one row"),
        (PREDICT, {"inputs": {"spend": [1], "plan": ["a", "b"]}}, 400, '"plan" has 2 values'),
        (PREDICT, {"instances": [ROW], "inputs": {}}, 400, "exactly one"),
        (
            PREDICT,
            {"instances": [ROW], "signature_name": "example"},
            400,
            'Did you mean "examples"',
        ),
        (
            PREDICT,
            {"instances": [{"b64": "CgNhYmM="}], "signature_name": "examples"},
            400,
            "Could not parse",
        ),
        (PREDICT, b"[" * 50_000, 400, "not JSON"),
        (PREDICT, b" " * 110_000, 413, "over the limit"),
        (PREDICT, None, 404, "not found"),
        ("/v1/models/other:predict", {}, 404, "Servable not found for request: Latest(other)"),
        ("/v1/models/model/versions/9:predict", {}, 404, "Specific(model, 9)"),
    ],
    ids=range(14),
)
def test_a_bad_request_gets_its_cause(client, path, body, status, problem):
    found, answer = client.ask(path, body)
    assert (found, list(answer)) == (status, ["error"])
    assert problem in answer["error"]


def test_concurrent_requests_are_batched_and_a_bad_one_fails_alone(client):
    rows = [{**ROW, "spend": index / 100} for index in range(200)]
    bodies = [
        {"instances": [{"spend": "bad"} if index == 77 else row]} for index, row in enumerate(rows)
    ]
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda body: client.ask(PREDICT, body), bodies))
    assert answers.pop(77)[0] == 400
    del rows[77]
    assert [chances(a["predictions"])[0] for _, a in answers] == pytest.approx(
        chances(client.predictions(rows)), abs=1e-5
    )
    counts = dict(line.rsplit(" ", 1) for line in client.ask("/metrics")[1].splitlines())
    assert float(counts["headrace_batch_rows_count"]) < float(
        counts['headrace_requests_total{status="200"}']
    )


def test_status_metadata_and_a_version_that_does_not_load(pushed, client):
    available = {
        "version": "1",
        "state": "AVAILABLE",
        "status": {"error_code": "OK", "error_message": ""},
    }
    assert client.ask("/v1/models/model") == (200, {"model_version_status": [available]})
    metadata = client.ask("/v1/models/model/versions/1/metadata")[1]
    inputs = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]
    assert (set(inputs), inputs["spend"]["dtype"]) == (set(ROW), "DT_FLOAT")

    broken = shutil.copytree(pushed.last.model_dir, pushed.folder / "broken")
    (broken / "saved_model.pb").write_bytes(b"torn")
    broken = broken.rename(pushed.registry.folder / "2")
    wait_until(
        lambda: client.ask("/v1/models/model")[1]["model_version_status"][0]["state"] == "END"
    )
    assert client.predictions([ROW])[0]["prediction"] == "yes"
    shutil.rmtree(broken)


def test_an_export_that_predicts_otherwise_is_not_pushed(pushed):
    rows, evaluated = read_sample(pushed.output("Evaluator", "evaluation/sample"))
    evaluated[2]["probabilities"] += 0.01
    with pytest.raises(BrokenExportError, match='another "probabilities"'):
        verify_export(pushed.last.model_dir, rows, evaluated)
