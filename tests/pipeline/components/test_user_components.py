"""A team's own TFX components, and the stock ones, on Headrace's channels."""

import json
import re

import pytest
import tensorflow as tf
import tensorflow_data_validation as tfdv
import tensorflow_model_analysis as tfma
from ml_metadata import MetadataStore
from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
from tfx.orchestration.local.local_dag_runner import LocalDagRunner

import headrace
from headrace_common.errors import ConfigError, UserCodeError
from pipeline.project import checking, history, releasing
from pipeline.registry.retention import Rule
from pipeline.workspace.config.loader import load
from pipeline.workspace.metadata.connection import connection_config
from tests.support import REPOSITORY, Project, customers, summary

pytestmark = pytest.mark.slow

FILE = REPOSITORY / "tests/pipeline/components/own_components.py"
OWN, STOCK = (f"components={FILE}:{name}" for name in ("own", "stock"))


def line_of(text):
    return 1 + FILE.read_text().partition(text)[0].count("\n")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("components"), customers())
    project.run(through="Evaluator")
    return project


def test_either_kind_of_component_vetoes_the_push_and_is_named(trained, monkeypatch):
    monkeypatch.setenv("AUDIT", "no")
    monkeypatch.setenv("SMOKE", "1")
    result = trained.run(OWN)
    assert (result.verdict, trained.registry.live()) == ("rejected", None)
    assert result.reasons == ["Audit vetoed the push: legal said no; Smoke vetoed the push"]
    assert "legal said no" in result.report.read_text()


def test_an_exception_is_shown_at_the_users_line_and_stops_the_push(trained, monkeypatch):
    monkeypatch.setenv("AUDIT", "crash")
    where = f'own_components.py", line {line_of("raise LookupError")}'
    with pytest.raises(UserCodeError, match=f"(?s)component Audit .*{where}.*no auditor is in"):
        trained.run(OWN)
    assert trained.registry.live() is None
    assert history.runs(load(trained.path))[-1].status == "failed"


def test_components_have_their_line_their_record_and_their_place(trained, monkeypatch, tmp_path):
    monkeypatch.setenv("ANNOUNCE", str(tmp_path / "announced"))
    result = trained.run(OWN)
    assert (result.verdict, (tmp_path / "announced").read_text()) == ("pushed", "1")
    assert [stage.name for stage in result.stages][-2:] == ["Pusher", "Announce"]
    assert summary(result, "Audit") == summary(result, "Smoke") == "blessed the model"
    store = MetadataStore(connection_config(trained.root))
    blessing = store.get_artifacts_by_type("InfraBlessing")[-1]
    assert blessing.uri == str(trained.output("Smoke", "blessing"))
    assert not (trained.root.artifacts / "TfExamples").exists()


def test_stock_components_take_our_channels(trained):
    result = trained.run(STOCK)
    rows = len(trained.examples("test"))
    assert result.verdict in ("pushed", "unchanged")
    assert sorted(trained.output("Totals", "totals/totals").read_text().split()) == ["1", "100"]

    file = trained.output("StatisticsGen_2", "statistics/Split-test/FeatureStats.pb")
    assert tfdv.load_stats_binary(str(file)).datasets[0].num_examples == rows
    for name in ("ExampleValidator_2", "ExampleValidator_3"):
        found = trained.output(name, "anomalies/Split-test/SchemaDiff.pb").read_bytes()
        anomalies = Anomalies.FromString(found)
        assert (len(anomalies.baseline.feature), dict(anomalies.anomaly_info)) == (4, {})

    files = list(map(str, trained.output("BulkInferrer", "inference_result").glob("*.gz")))
    logs = [PredictionLog.FromString(r.numpy()) for r in tf.data.TFRecordDataset(files, "GZIP")]
    assert (len(logs), "probabilities" in logs[0].predict_log.response.outputs) == (600, True)

    evaluation = tfma.load_eval_result(str(trained.output("Evaluator_2", "evaluation")))
    auc = evaluation.get_metrics_for_slice(class_id=1)["auc"]["doubleValue"]
    assert (len(evaluation.slicing_metrics), auc) == (4, pytest.approx(result.metrics["auc"], 0.01))


def test_a_stock_evaluator_has_the_live_model_as_its_baseline(trained):
    trained.run()
    result = trained.run(f"components={FILE}:stricter", "train.steps=80", "gate.tolerance=0.2")
    assert (result.verdict, result.reasons) == ("rejected", ["Evaluator_2 vetoed the push"])


def test_gc_collects_the_outputs_of_earlier_runs(trained):
    for _ in range(3):
        trained.run(OWN)
    releasing.gc(load(trained.path), Rule(1, 1, 0), dry_run=False)
    kept = list((trained.root.artifacts / "Audit").iterdir())
    assert (trained.output("Audit") in kept, len(kept) <= 2) == (True, True)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("misspelt", f'line {line_of("modle")}, in misspelt.*Did you mean "model"'),
        ("forgetful", f"py:{line_of('def forgetful')}, must return TFX components"),
        ("stok", 'no function "stok". Did you mean "stock"'),
    ],
)
def test_check_finds_a_mistake_in_the_users_file(trained, function, words):
    loaded = load(trained.path, [f"components={FILE}:{function}"])
    with pytest.raises(ConfigError) as raised, loaded.locating_problems():
        checking.check(loaded)
    assert re.search(words, str(raised.value), re.DOTALL), raised.value


def test_the_example_runs_to_a_push_under_the_runner_of_tfx(tmp_path):
    files = Project(tmp_path, customers())
    extra = f"{REPOSITORY}/examples/own_components/extra.py:components"
    project = headrace.load(files.path, {"components": extra}, quiet=True)
    LocalDagRunner().run(project.tfx_pipeline())
    (run,) = project.runs()
    assert (run.status, run.version) == ("pushed", 1)
    assert {"SizeLimit", "BulkInferrer"} < {stage.name for stage in run.stages}
    assert json.dumps(project.lineage()["inputs"]).count("data.csv") == 1
    assert project.report().exists()
