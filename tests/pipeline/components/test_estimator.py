"""`task.type: estimator` in the pipeline, beside Headrace's own model."""

import json
import shutil

import grpc
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from headrace_common.errors import ConfigError, UserCodeError
from pipeline.project import evaluating, explaining, monitoring, releasing, running
from pipeline.project.starter import write_taxi_example
from pipeline.registry.retention import Rule
from pipeline.workspace.config.loader import load
from tests.estimators import FIRST_LINE, LINEAR, write_code
from tests.serving import serving
from tests.support import REPOSITORY, TINY_TREES, Project, customers, ran, summary

ESTIMATOR = {"type": "estimator", "estimator": "mine.py:make"}
# Only float64 tells these amounts apart, and they decide the label.
FINE = """
def make():
    fine = FunctionTransformer(lambda X: X.assign(spend=(X.spend - 1) * 1e9))
    slim = FunctionTransformer(lambda X: X.drop(columns=["order_id", "visits"]))
    return make_pipeline(fine, slim, encoded(), LogisticRegression())
"""


def configure(project, task):
    project.path.write_text(json.dumps(json.loads(project.path.read_text()) | {"task": task}))


@pytest.mark.parametrize(
    "setting",
    ["tune.trials=2", "train.init_from=live", "train.device=tpu", "task.estimator=mine.py:absent"],
)
def test_what_an_estimator_cannot_do_is_refused_before_a_run(tmp_path, setting):
    write_code(tmp_path, LINEAR)
    project = Project(tmp_path, customers(), task=ESTIMATOR, train={})
    project.check()
    with pytest.raises(ConfigError, match='an estimator |no function "absent"'):
        project.check(setting)


def test_the_layout_says_how_the_files_write_integers_and_yes_or_no(tmp_path):
    write_code(tmp_path, LINEAR)
    table = customers().eval("is_new = visits < 5")
    table["paid"] = np.where(table["spend"] > 1, "Yes", "No")
    table["stars"] = table["visits"] // 6 * 1.0
    layout = Project(tmp_path, table, task=ESTIMATOR, train={}).check().survey.layout
    assert (layout.yes_no_words, layout.integers) == ({"paid": ("No", "Yes")}, ["visits"])


def test_an_estimator_gets_the_identifiers_that_its_code_names_but_no_ignored_column(tmp_path):
    write_code(tmp_path, "DROPPED = ['order_id', 'visits']", "names.py")
    write_code(tmp_path, f"import names\n{LINEAR}")
    table = customers().rename_axis("order_id").reset_index()
    table["user_id"] = table["order_id"] + 1000
    data = {"path": "data.csv", "label": "churn", "ignore": ["visits"]}
    layout = Project(tmp_path, table, data=data, task=ESTIMATOR, train={}).check().survey.layout
    assert [c.name for c in layout.columns if c.role == "feature"] == ["order_id", "spend", "plan"]
    assert layout.key_columns == ["plan", "spend"]


@pytest.mark.parametrize("leak", ["order_id", "refund"])
def test_a_leak_is_found_in_a_named_identifier_and_in_a_column_without_mention(tmp_path, leak):
    write_code(tmp_path, f"KEY = 'order_id'\n{LINEAR}")
    table = customers().sort_values("churn", ignore_index=True).rename_axis(leak).reset_index()
    if leak == "refund":
        table["refund"] = (table["churn"] == "yes") * 9.5
    survey = Project(tmp_path, table, task=ESTIMATOR, train={}).check().survey
    assert f'"{leak}" alone predicts' in str(survey.doubts)


def test_commands_that_need_a_network_say_so(tmp_path):
    loaded = load(Project(tmp_path, customers(), task=ESTIMATOR).path)
    with pytest.raises(ConfigError, match="--overfit needs Headrace's own network"):
        running.overfit(loaded, 1, False)
    with pytest.raises(ConfigError, match="Without --version"):
        next(evaluating.evaluate(loaded))


@pytest.mark.slow
def test_an_estimator_and_headraces_model_replace_each_other_under_a_server(tmp_path):
    table = customers(1500).assign(order_id=[f"A{row * 7919:x}" for row in range(1500)])
    table["spend"] = 1 + table["spend"] * 1e-9
    project = Project(
        tmp_path,
        table,
        task=ESTIMATOR,
        train={"refit": True},
        gate={"slices": ["plan"], "tolerance": 0.2},
        monitor={"id": "order_id"},
    )
    write_code(tmp_path, FINE)
    first = project.run()
    assert (first.verdict, first.metrics["auc"] > 0.93) == ("pushed", True)
    assert ran(first).index("ExampleValidator") < ran(first).index("Trainer")
    assert summary(first, "Refitter").startswith("learned from all 1,500 rows")
    assert ran(project.run()) in ([], ["LiveModel"])
    assert explaining.explain(load(project.path), None).columns[0].column == "spend"
    written = pd.read_csv(project.predict(tmp_path / "data.csv", "out.csv", explain=True))
    expected, rows = written["probability_yes"][:20].tolist(), table[:20].drop(columns="churn")
    assert np.ptp(expected) > 0.8

    def served():
        return [row["probabilities"][1] for row in client.predictions(rows.to_dict("records"))]

    write_code(tmp_path, FINE.replace("X.spend", "X.spent"))
    with pytest.raises(
        UserCodeError, match=f"(?s)mine.py:{FIRST_LINE + 1}: .*spent.*spend .number"
    ):
        project.run()

    with serving(project, "--grpc-port", 0) as client:
        assert served() == pytest.approx(expected, rel=1e-6)
        request = predict_pb2.PredictRequest(model_spec={"name": "model"})
        for name in rows:
            request.inputs[name].CopyFrom(tf.make_tensor_proto(rows[name].to_numpy()))
        with grpc.insecure_channel(client.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
            answer = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request)
        assert answer.outputs["probabilities"].double_val[1::2] == pytest.approx(expected, rel=1e-6)
        assert "DT_DOUBLE" in str(client.ask("/v1/models/model/metadata")[1])
        assert client.ask("/openapi.json")[0] == 200
        status, refusal = client.ask(
            body={"instances": [{"spend": 1, "visits": 2, "plan": "gold"}]}
        )
        assert (status, "unknown categories" in refusal["error"]) == (400, True)

        configure(project, TINY_TREES)
        assert (project.run().version, project.verdict().live_version) == (2, 1)
        client.wait_for(2)
        assert served() != pytest.approx(expected, rel=1e-6)

        configure(project, ESTIMATOR)
        (tmp_path / "mine.py").unlink()
        releasing.rollback(load(project.path), "1", "a test", False)
        client.wait_for(3)
        assert served() == pytest.approx(expected, rel=1e-6)

    report = monitoring.monitor(load(project.path), str(tmp_path / "data.csv"), False)
    assert (report.version, report.labelled >= 20) == (3, True)
    releasing.rollback(load(project.path), "2", "a test", False)
    write_code(tmp_path, FINE.replace("Regression()", "Regression(C=2)"))
    assert (project.run().version, project.verdict().live_version) == (5, 4)
    assert "LogisticRegression on" in project.command("lineage").stdout
    releasing.gc(load(project.path), Rule(runs=1, versions=1, days=0), False)
    assert 1 not in [version.number for version in project.registry.versions()]

    more = table[:90].assign(plan="gold", order_id=table["order_id"][:90] + "z")
    table.loc[::9, "visits"] = None  # The estimator takes these rows, so they are compared.
    project.write(pd.concat([table, more]))
    assert project.run(accept_data=True).version == 6
    refused = (project.examples("test")["plan"] == "gold").sum()
    assert f"{refused} test rows with new categories" in str(project.verdict().notes)


@pytest.mark.slow
def test_the_example_scores_as_scikit_learn_does_on_its_own(tmp_path):
    shutil.copytree(REPOSITORY / "examples/own_estimator", tmp_path, dirs_exist_ok=True)
    write_taxi_example(tmp_path / "taxi.yaml")
    (project := Project(tmp_path)).path = tmp_path / "tips.yaml"
    result = project.run(through="Evaluator")
    assert summary(result, "Trainer").startswith("HistGradientBoostingClassifier on")
    assert project.verdict().slices[0].candidate["auc"] > 0.94
