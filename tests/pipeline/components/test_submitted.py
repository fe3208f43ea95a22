"""`headrace submit`: its checks, and ONNX and SavedModels from the gate to the monitor."""

import base64
import json

import grpc
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from headrace_common.errors import ConfigError
from headrace_common.progress import watched_by
from pipeline.project import monitoring, predicting, releasing, running
from pipeline.workspace.config.loader import load
from tests.media import save
from tests.outside_models import churn_chances, onnx_churn, saved_churn, write_onnx
from tests.serving import serving
from tests.support import Notes, Project, customers

SEPARATE = {"files": {"train": "data.csv", "test": "test.csv"}, "label": "churn"}


def submit(project, model, *overrides, test_rows=None):
    with watched_by(Notes()):
        return running.submit(load(project.path, overrides), str(model), test_rows, False)


def test_the_test_rows_must_be_apart_or_vouched_for(project):
    model = f"submitted.model={onnx_churn(project.folder)}"
    with pytest.raises(ConfigError, match="(?s)may have learned from the test rows.*none of this"):
        project.check(model)
    project.check(model, "submitted.test_rows=unseen")
    apart = Project(project.folder, data=SEPARATE)
    apart.write(customers(seed=1), "test.csv")
    assert apart.check(model).source.needs.as_written


def test_a_task_that_one_output_cannot_do_is_refused(project):
    given = json.dumps({"model": str(onnx_churn(project.folder)), "test_rows": "unseen"})
    with pytest.raises(ConfigError, match="task.quantiles: a submitted model predicts one number"):
        project.check(f"submitted={given}", "data.label=spend", "task.quantiles=[0.9]")


@pytest.mark.slow
def test_two_kinds_are_compared_served_rolled_back_and_monitored(tmp_path):
    project = Project(tmp_path, customers(), data=SEPARATE, monitor={"id": "id"})
    project.write(test := customers(400, seed=1), "test.csv")
    columns = "signature.columns=[spend, visits]"
    assert submit(project, onnx_churn(tmp_path / "first.onnx"), columns).version == 1
    project.write(test[["spend", "visits"]], "taken.csv")  # The model takes no other column.
    predicting.predict(load(project.path), str(tmp_path / "taken.csv"), str(tmp_path / "out.csv"))
    assert len(pd.read_csv(tmp_path / "out.csv")) == 400
    assert submit(project, onnx_churn(tmp_path / "copy.onnx"), columns).verdict == "unchanged"
    with pytest.raises(ConfigError, match="takes 2 values a row, but the data has 3 features"):
        submit(project, tmp_path / "first.onnx")
    with pytest.raises(ConfigError, match="cannot be compared with version 1"):
        submit(project, onnx_churn(tmp_path / "other.onnx", 2), columns, test_rows="seen")
    better = submit(project, saved_churn(tmp_path / "pushed" / "1700000000").parent)
    assert better.version == 2
    assert any("is better than" in reason for reason in better.reasons)

    rows = json.loads(test.drop(columns="churn").assign(id=test.index).to_json(orient="records"))
    feature = {
        "spend": {"float_list": {"value": [0.5]}},
        "plan": {"bytes_list": {"value": [b"pro"]}},
        "id": {"int64_list": {"value": [400]}},
    }
    record = tf.train.Example(features={"feature": feature}).SerializeToString()
    with serving(project, "--grpc-port", 0) as client:
        served = [row["probabilities"][1] for row in client.predictions(rows)]
        assert served == pytest.approx(churn_chances(test).tolist(), abs=1e-5)
        # Existing clients get the model's own output, which is a logit.
        assert client.predictions([{"b64": base64.b64encode(record).decode()}]) == [[2.5]]
        with grpc.insecure_channel(client.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
            request = predict_pb2.PredictRequest(
                model_spec={"name": "model", "signature_name": "serving_default"},
                inputs={"records": tf.make_tensor_proto([record])},
                output_filter=["output_0"],
            )
            answer = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request)
        assert answer.outputs["output_0"].float_val == [2.5]

        releasing.rollback(load(project.path), None, "a test", hold=False)
        client.wait_for(3)
        row, *_ = client.predictions([{"spend": 0.5, "visits": n} for n in range(30)])
        assert row["probabilities"][1] == pytest.approx(1 / (1 + np.exp(-1.5)))
    project.write(pd.DataFrame({"id": range(401), "churn": [*test["churn"], "yes"]}), "labels.csv")
    found = monitoring.monitor(load(project.path), str(tmp_path / "labels.csv"), act=False)
    assert [(own.version, own.rows) for own in found.by_version] == [(2, 401)]
    assert found.by_version[0].metrics["auc"] == pytest.approx(better.metrics["auc"], abs=0.01)


@pytest.mark.slow
def test_what_stock_tfx_pushed_is_the_baseline_though_it_saw_the_test_rows(project):
    data, push = {"path": "*.csv", "label": "churn"}, {"path": "pushed"}
    project = Project(project.folder, data=data, push=push)
    stock = saved_churn(project.folder / "pushed" / "1700000000")
    assert submit(project, stock.parent, test_rows="seen").version == 1700000001

    def challenge():
        columns = "signature.columns=[spend, visits]"
        project.last = submit(project, onnx_churn(project.folder), columns, test_rows="unseen")
        project.last_root = project.root
        return project.verdict().slices[0].compared_rows

    assert challenge() == len(project.examples("test"))
    assert "its score is too good" in project.last.reasons[-1]
    project.write(later := customers(seed=1), "later.csv")
    assert challenge() == len(project.examples("test").merge(later, on=["spend", "visits", "plan"]))


@pytest.mark.slow
def test_an_image_classifier_is_judged_and_monitored(tmp_path):
    random = np.random.default_rng(0)
    files = [(f"{kind}/{n}.png", kind) for kind in ("dark", "light") for n in range(60)]
    for name, kind in files:
        pixels = random.integers(0, 100, (8, 8, 3), np.uint8) + 150 * (kind == "light")
        save(tmp_path / "photos" / name, pixels)
    settings = {"signature": {"pixels": "-1..1"}, "monitor": {"id": "file"}}
    project = Project(tmp_path, data={"path": "photos"}, task="image_classification", **settings)
    graph = "(float[n, 3, 4, 4] x) => (float[n] y) { flat = Flatten(x) y = MatMul(flat, w) }"
    result = submit(project, write_onnx(tmp_path, graph, w=[0.1] * 48), test_rows="unseen")
    assert (result.verdict, result.metrics["accuracy"]) == ("pushed", 1)

    predicting.predict(load(project.path), str(tmp_path / "photos"), str(tmp_path / "out.csv"))
    swapped = [(name, "dark" if kind == "light" else "light") for name, kind in files]
    project.write(pd.DataFrame(swapped, columns=["file", "label"]), "labels.csv")
    found = monitoring.monitor(load(project.path), str(tmp_path / "labels.csv"), act=False)
    assert (found.labelled, [alert.kind for alert in found.alerts]) == (120, ["metric"])
    assert b"PNG" not in min(project.root.predictions.glob("1/*.parquet")).read_bytes()

    pixels = np.full((64, 64, 3), 140, np.uint8)
    pixels[16:24, 48:56] = 255
    lamp = save(tmp_path / "lamp.png", pixels)
    why = pd.read_csv(project.predict(lamp, "why.csv", explain=True))
    assert why[["prediction", "reason_x", "reason_y"]].values.tolist() == [["light", 52, 20]]

    listed = pd.DataFrame({"image": [f"photos/{name}" for name, _ in files], "id": range(120)})
    project.write(listed.assign(taken=["2025-01-31", "2025-02-28"] * 60), "new.csv")
    by_columns = load(project.path, ["monitor.id=id", "monitor.time=taken"])
    predicting.predict(by_columns, str(tmp_path / "new.csv"), str(tmp_path / "out.csv"))
    assert "taken" not in (tmp_path / "out.csv").read_text()
    project.write(listed.assign(label=[kind for _, kind in files]), "labels.csv")
    found = monitoring.monitor(by_columns, str(tmp_path / "labels.csv"), act=False)
    assert [(own.period, own.rows) for own in found.by_period] == [("2025-01", 60), ("2025-02", 60)]
