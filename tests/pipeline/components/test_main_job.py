"""One table with every column type and awkward names, from CSV to predictions."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import tensorflow_data_validation as tfdv
import tensorflow_model_analysis as tfma
import tensorflow_transform as tft
from ml_metadata import MetadataStore
from sklearn import metrics
from tfx.types import standard_component_specs as specs

from headrace_common.errors import ConfigError, DataError
from headrace_common.progress import watched_by
from pipeline.components.dag import STAGES
from pipeline.registry.candidates import candidate_of
from pipeline.serving.batch.files import predict_files
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.metadata.connection import connection_config
from pipeline.workspace.metadata.runs import all_runs
from pipeline.workspace.storage.digests import DigestMemo
from tests.support import TINY_TRAIN, Notes, Project, customers

SPEND, PLAN = "Spend ($/month)", "größe"

ONLY_TENSORFLOW = """
import json, sys
sys.modules.update(dict.fromkeys(["pipeline", "trainer_module", "tensorflow_transform", "tfx"]))
import tensorflow as tf
folder, columns = sys.argv[1], json.loads(sys.argv[2])

def feature(value):
    if isinstance(value, str):
        return tf.train.Feature(bytes_list={"value": [value.encode()]})
    return tf.train.Feature(float_list={"value": [value]})

rows = [dict(zip(columns, values)) for values in zip(*columns.values())]
examples = [
    tf.train.Example(features={"feature": {k: feature(v) for k, v in row.items() if v == v != ""}})
    .SerializeToString() for row in rows
]
results = {}
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    signatures = tf.compat.v1.saved_model.loader.load(session, ["serve"], folder).signature_def
    for name, inputs in (("serving_default", columns), ("examples", {"examples": examples})):
        signature = signatures[name]
        assert set(signature.inputs) == set(inputs), signature.inputs
        feed = {signature.inputs[key].name: value for key, value in inputs.items()}
        results[name] = session.run(signature.outputs["probabilities"].name, feed)[:, 1].tolist()
model = tf.saved_model.load(folder)
outputs = model.signatures["serving_default"](**{k: tf.constant(v) for k, v in columns.items()})
results["python"] = outputs["probabilities"].numpy()[:, 1].tolist()
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def table():
    table = customers(1200).rename(columns={"spend": SPEND, "plan": PLAN})
    random = np.random.default_rng(1)
    table.insert(0, "customer_id", np.arange(5000, 5000 + len(table)))
    table["zip"] = random.choice(["02134", "2134", "10001"], len(table))
    table["is.new"] = random.choice(["true", "false", ""], len(table))
    table["1st seen"] = (
        pd.Timestamp("2024-01-01") + pd.to_timedelta(table.index % 300, "D")
    ).astype(str)
    table["note"] = [" ".join(random.choice(list("abcdefgh"), 6)) for _ in table.index]
    table["city"] = random.choice(["Gene\u0300ve", "Bern"], len(table))
    table["floor"] = random.choice(["3.0", "12.0", "ground", "attic"], len(table))
    table.loc[::3, "visits"] = np.nan
    return table


@pytest.fixture(scope="module")
def pushed(tmp_path_factory, table):
    settings = {"gate": {"slices": [PLAN]}, "train": {**TINY_TRAIN, "steps": 100}}
    project = Project(tmp_path_factory.mktemp("main"), table, **settings)
    project.run()
    return project


def predictions(project, table, suffix=".csv", model=None, **options):
    project.write(table, "input.csv")
    output = project.folder / f"output{suffix}"
    model = model or project.registry.live()
    with watched_by(notes := Notes()):
        predict_files(model, str(project.folder / "input.csv"), output, ReadOptions(), **options)
    project.prediction_notes = str(notes)
    return pd.read_csv(output, dtype={"zip": str}) if suffix == ".csv" else output


def test_the_model_learns_and_is_pushed(pushed):
    assert (pushed.last.verdict, pushed.last.version) == ("pushed", 1)
    assert pushed.last.metrics["auc"] > 0.9
    assert "beats the constant predictor" in pushed.last.reasons[0]
    assert 'Left out as identifiers: "customer_id"' in str(pushed.notes)


def test_the_gate_s_metrics_equal_scikit_learn_s_and_stock_tfma_s(pushed):
    test = pushed.examples("test")
    scored = predictions(pushed, test.drop(columns=["__row_key__", "__source__"]))
    truth, probability = scored["churn"] == "yes", scored["probability_yes"]
    ours = pushed.last.metrics
    assert ours["auc"] == pytest.approx(metrics.roc_auc_score(truth, probability), abs=1e-3)
    assert ours["log_loss"] == pytest.approx(metrics.log_loss(truth, probability), abs=1e-5)
    assert ours["accuracy"] == pytest.approx((scored["prediction"] == scored["churn"]).mean())

    stock = tfma.analyze_raw_data(
        pd.DataFrame(
            {"label": truth.astype(float), "prediction": probability, "plan": scored[PLAN]}
        ),
        tfma.EvalConfig(
            model_specs=[tfma.ModelSpec(label_key="label", prediction_key="prediction")],
            metrics_specs=tfma.metrics.specs_from_metrics(
                [tfma.metrics.AUC(num_thresholds=10_000), tfma.metrics.Recall()]
            ),
            slicing_specs=[tfma.SlicingSpec(), tfma.SlicingSpec(feature_keys=["plan"])],
        ),
        output_path=str(pushed.folder / "stock"),
    )
    written = tfma.load_eval_result(
        str(pushed.output("Evaluator", "evaluation")), model_name="candidate"
    )
    by_slice = [
        {tuple(value for _, value in key): found[""][""] for key, found in result.slicing_metrics}
        for result in (written, stock)
    ]
    assert by_slice[0].keys() == by_slice[1].keys() == {(), ("basic",), ("plus",), ("pro",)}
    for key, theirs in by_slice[1].items():
        for name in ("auc", "recall", "example_count"):
            assert by_slice[0][key][name]["doubleValue"] == pytest.approx(
                theirs[name]["doubleValue"], abs=1e-3
            )


def test_the_export_serves_with_tensorflow_alone_under_both_loaders(pushed, table, tmp_path):
    shutil.copytree(pushed.last.model_dir, tmp_path / "1")
    rows = table.drop(columns=["customer_id", "churn"])[:4].copy()
    rows.loc[1, PLAN], rows.loc[2, "1st seen"] = "never seen", ""
    expected = predictions(pushed, rows)["probability_yes"].tolist()
    rows["is.new"] = rows["is.new"].map({"true": 1.0, "false": 0.0})
    hidden = pushed.root.path.rename(pushed.folder / "hidden")
    try:
        command = [
            sys.executable,
            "-c",
            ONLY_TENSORFLOW,
            tmp_path / "1",
            json.dumps(rows.to_dict("list")),
        ]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    finally:
        hidden.rename(pushed.root.path)
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads(done.stdout)
    assert found == {
        name: pytest.approx(expected, abs=1e-5)
        for name in ("serving_default", "examples", "python")
    }


def test_predict_keeps_order_columns_and_text(pushed, table):
    rows = table[:50].assign(comment='=HYPERLINK("x"), or so')
    scored = predictions(pushed, rows)
    assert list(scored.columns) == [
        *rows.columns,
        "prediction",
        "probability_no",
        "probability_yes",
    ]
    assert scored["customer_id"].tolist() == rows["customer_id"].tolist()
    assert scored["zip"].tolist() == rows["zip"].tolist()
    assert set(scored["prediction"]) == {"yes", "no"}
    assert set(scored["comment"]) == {"'" + rows["comment"][0]}
    for suffix, reader in (
        (".parquet", pd.read_parquet),
        (".jsonl", lambda p: pd.read_json(p, lines=True)),
    ):
        other = reader(predictions(pushed, rows, suffix))
        assert other["probability_yes"].tolist() == pytest.approx(
            scored["probability_yes"].tolist()
        )
        assert set(other["comment"]) == set(rows["comment"])


def test_a_leading_zero_makes_another_category_in_serving(pushed, table):
    twins = pd.concat([table[:1].assign(zip="02134"), table[:1].assign(zip="2134")])
    assert predictions(pushed, twins)["probability_yes"].nunique() == 2


def test_predict_refuses_bad_input_and_keeps_the_earlier_output(pushed, table):
    before = predictions(pushed, table[:3])
    with pytest.raises(DataError, match='has no column "visits". It has "visit"'):
        predictions(pushed, table.rename(columns={"visits": "visit"}))
    with pytest.raises(DataError, match='line 3, column "visits": "lots" is not a number'):
        predictions(pushed, table[:2].assign(visits=["1", "lots"]))
    assert len(pd.read_csv(pushed.folder / "output.csv")) == len(before)


def test_another_spelling_of_a_category_predicts_alike(pushed, table):
    as_trained = table[:1].assign(city="Gene\u0300ve", floor="12.0")
    rows = [
        as_trained,
        as_trained.assign(city="Gen\u00e8ve", floor="12"),
        as_trained.assign(floor="12th"),
    ]
    scored = predictions(pushed, pd.concat(rows))
    assert scored["probability_yes"][0] == pytest.approx(scored["probability_yes"][1], abs=1e-6)
    assert scored["probability_yes"][0] != scored["probability_yes"][2]
    assert scored["city"][1] == "Gen\u00e8ve"


def test_predict_says_what_is_off_and_strict_refuses_it(pushed, table):
    predictions(pushed, table, strict=True)
    assert not pushed.prediction_notes
    broken = table.assign(visits=np.nan, **{SPEND: table[SPEND] * 100})
    with pytest.raises(DataError, match=r"(?s)far outside.*--accept-data"):
        predictions(pushed, broken)
    assert len(predictions(pushed, broken, accept_data=True)) == len(table)
    assert '"visits" is missing in 100%' in pushed.prediction_notes
    assert f'"{SPEND}" is far outside' in pushed.prediction_notes
    source, output = str(pushed.folder / "input.csv"), pushed.folder / "new" / "out.csv"
    with pytest.raises(DataError, match='version 1.\n.*\n.*"visits" is missing'):
        options = {"strict": True, "accept_data": True}
        predict_files(pushed.registry.live(), source, output, ReadOptions(), **options)
    assert not output.parent.exists()


def test_an_output_has_types_and_says_which_model_made_it(pushed, table):
    written = pq.read_table(predictions(pushed, table[:9], ".parquet"))
    assert written.schema.metadata[b"headrace.model_version"] == b"1"
    assert "model_version" not in written.schema.names
    types = [written[name].type for name in ("customer_id", SPEND, "zip", "is.new", "1st seen")]
    assert types == [pa.int64(), pa.float64(), pa.string(), pa.bool_(), pa.date32()]
    live = predictions(pushed, table[:9], with_version=True)
    candidate = candidate_of(all_runs(pushed.root)[-1], DigestMemo(pushed.root.digest_memo))
    judged = predictions(pushed, table[:9], model=candidate, with_version=True)
    assert set(live.pop("model_version")) == {1}
    assert set(judged.pop("model_version")) == {pushed.last.run}
    assert judged.equals(live)


def test_an_output_inside_the_input_folder_is_refused(pushed, table):
    pushed.write(table[:3], "batch/a.csv")
    with pytest.raises(ConfigError, match="would be read as INPUT"):
        pushed.predict(pushed.folder / "batch", "batch/scored.csv")
    assert [path.name for path in (pushed.folder / "batch").iterdir()] == ["a.csv"]


def test_statistics_and_the_transform_graph_open_with_stock_tools(pushed):
    train = pushed.examples("train")
    (statistics,) = tfdv.load_stats_binary(
        str(pushed.output("StatisticsGen", "statistics/Split-train/FeatureStats.pb"))
    ).datasets
    visits = next(
        column.num_stats for column in statistics.features if column.path.step == ["visits"]
    )
    assert visits.mean == pytest.approx(train["visits"].mean())
    assert visits.common_stats.num_missing == train["visits"].isna().sum()
    assert visits.num_zeros == (train["visits"] == 0).sum() > 0

    graph = tft.TFTransformOutput(str(pushed.output("Transform", "transform_graph")))
    median = train["visits"].median()
    raw = {n: tf.zeros(2, spec.dtype) for n, spec in graph.raw_feature_spec().items()}
    encoded = graph.transform_features_layer()(
        {**raw, "visits": tf.constant([median, np.nan], tf.float32)}
    )
    # Had the missing third counted as zeros, the median would lie far from the middle.
    assert float(encoded["rank"][0, 1]) == pytest.approx(0.5, abs=0.06)
    assert encoded["missing"][:, 1].numpy().tolist() == [0, 1]


def test_lineage_leads_from_the_pushed_model_back_to_the_examples(pushed):
    store = MetadataStore(connection_config(pushed.root))
    (version,) = store.get_artifacts_by_type("PushedModel")
    assert version.uri == str(pushed.last.model_dir)
    assert version.custom_properties["pushed"].int_value == 1
    (model,) = (a for a in store.get_artifacts_by_type("Model") if "Trainer" in a.uri)
    made = next(e for e in store.get_events_by_artifact_ids([model.id]) if e.type == e.OUTPUT)
    used = [
        e.artifact_id
        for e in store.get_events_by_execution_ids([made.execution_id])
        if e.type == e.INPUT
    ]
    assert str(pushed.output("ExampleGen", "examples")) in [
        a.uri for a in store.get_artifacts_by_id(used)
    ]


@pytest.mark.parametrize(
    "stage", [s for s in STAGES[1:] if s.__name__ != "Refitter"], ids=lambda stage: stage.__name__
)
def test_outputs_have_the_stock_components_names_and_types(stage):
    name = stage.__name__.replace("ExampleGen", "FileBasedExampleGen")
    stock = {key: channel.type for key, channel in getattr(specs, f"{name}Spec").OUTPUTS.items()}
    assert stage.outputs.items() <= stock.items()
