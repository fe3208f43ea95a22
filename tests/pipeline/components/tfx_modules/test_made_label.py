"""A label that `preprocessing_fn` makes is judged by the gate, and made again by the monitor."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from headrace_common.errors import ConfigError
from pipeline.project.monitoring import monitor
from pipeline.project.predicting import predict
from pipeline.workspace.config.loader import load
from tests.support import Project
from trainer_module.data.dataset import Dataset

# The model is a formula, so that the test spends no time on training. It calls
# tf.Transform as only its earlier releases allow.
MODULE = """
import tensorflow as tf
import tensorflow_hub
import tensorflow_transform as tft

def preprocessing_fn(inputs):
    return {
        "city_xf": tft.compute_and_apply_vocabulary(inputs["city"], -1, 10),
        "band": tft.bucketize(inputs["fare"], 4, always_return_num_quantiles=False),
        "fare_xf": tft.scale_to_z_score(inputs["fare"]),
        "mood_xf": inputs["mood"],
        "is_generous": tf.cast(inputs["tip"] > 0.2 * inputs["fare"], tf.int64),
    }

def run_fn(fn_args):
    spec = tft.TFTransformOutput(fn_args.transform_output).raw_feature_spec()
    del spec["tip"]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(records):
        rows = tf.io.parse_example(records, spec)
        is_upside_down = tf.equal(rows["city"], fn_args.custom_config["wrong_in"])
        trace = 1e-5 * tf.cast(tf.strings.length(rows["ticket"]), tf.float32)
        return {"logit": tf.where(is_upside_down, -2.0, 2.0) * rows["mood"] + trace}

    tf.saved_model.save(tf.Module(), fn_args.serving_model_dir, signatures=serve)
"""
EVAL_CONFIG = """
model_specs { label_key: "is_generous" prediction_key: "ignored_for_a_single_output" }
slicing_specs { feature_keys: "city" }
metrics_specs { metrics {
  class_name: "BinaryAccuracy"
  threshold { change_threshold { direction: HIGHER_IS_BETTER absolute { value: 0 } } }
} }
"""


def trips(rows=3000, seed=0):
    random = np.random.default_rng(seed)
    mood, fare = random.normal(size=rows).round(3), random.uniform(5, 50, rows).round(2)
    share = 0.2 + 0.04 * mood + random.normal(0, 0.03, rows)
    city = random.choice(["Bern", "Graz", "Linz"], rows, p=[0.5, 0.35, 0.15])
    table = pd.DataFrame({"city": city, "fare": fare, "mood": mood, "tip": (share * fare).round(5)})
    return table.assign(ticket=[f"{number:x}" for number in random.integers(2**40, size=rows)])


def is_generous(table):
    return (table["tip"] > 0.2 * table["fare"]).astype(int)


def project_in(folder, table, module=MODULE, **data):
    (folder / "module.py").write_text(module)
    (folder / "eval.pbtxt").write_text(EVAL_CONFIG)
    task = {"type": "tfx", "module_file": "module.py", "eval_config": "eval.pbtxt"}
    task["custom_config"] = {"wrong_in": "nowhere"}
    data = {"path": "data.csv", **data}
    return Project(folder, table, data=data, task=task, train={}, monitor={"id": "trip"})


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    project = project_in(tmp_path_factory.mktemp("made_label"), trips())
    assert project.run().verdict == "pushed"
    project.test_rows, project.first = project.examples("test"), project.verdict()
    return project


@pytest.mark.slow
def test_the_gate_scores_the_made_label_by_slice_against_the_live_model(pushed):
    rows = pushed.test_rows
    assert rows["is_generous"].astype(int).tolist() == is_generous(rows).tolist()
    expected = roc_auc_score(is_generous(rows), rows["mood"])
    assert pushed.first.metrics["auc"] == pytest.approx(expected, abs=1e-3)

    assert pushed.run("task.custom_config.wrong_in=Linz").verdict == "rejected"
    assert any("in city=Linz, BinaryAccuracy went" in own for own in pushed.verdict().reasons)


@pytest.mark.slow
@pytest.mark.parametrize("column", ["tip", "is_generous"])
def test_the_monitor_takes_the_raw_outcome_or_the_label(pushed, column):
    new = trips(400, seed=1).assign(trip=np.arange(400), is_generous=is_generous)
    pushed.write(new.drop(columns=["tip", "is_generous"]), "new.csv")
    pushed.write(new[["trip", column]][:300], "labels.csv")
    loaded = load(pushed.path, ())
    predict(loaded, str(pushed.folder / "new.csv"), str(pushed.folder / f"{column}.csv"))

    found = monitor(loaded, str(pushed.folder / "labels.csv"), act=False)

    expected = roc_auc_score(new["is_generous"][:300], new["mood"][:300])
    assert (found.labelled, found.metrics["auc"]) == (300, pytest.approx(expected, abs=1e-3))
    assert len(found.by_slice) == 3


@pytest.mark.slow
def test_a_label_that_is_only_recoded_keeps_its_names(pushed):
    pushed.run("task.label_key=city_xf", "root=other", through="ExampleGen")
    label = Dataset.of_examples(pushed.output("ExampleGen", "examples")).label
    assert (label.name, label.classes) == ("city", ["Bern", "Graz", "Linz"])


@pytest.mark.slow
def test_an_explanation_leaves_the_identifier_that_the_model_requires(pushed):
    pushed.write(trips(20, seed=2), "few.csv")
    output = pushed.predict(pushed.folder / "few.csv", "why.csv", explain=True)
    assert pd.read_csv(output)["reason_1"].mode()[0] == "mood"


def test_without_a_preprocessing_fn_the_data_needs_a_label(tmp_path):
    with pytest.raises(ConfigError, match=r"data\.label: is required"):
        project_in(tmp_path, trips(50), "def run_fn(fn_args): ...").check()


@pytest.mark.parametrize(
    ("outputs", "is_doubted"),
    [('{"a": inputs["mood"]}', False), ('{"a": inputs["refund"]}', True), ("dict(inputs)", True)],
)
def test_only_a_column_that_the_module_may_take_can_leak_the_label(tmp_path, outputs, is_doubted):
    table = trips(600).assign(is_generous=is_generous, refund=lambda t: t["is_generous"] * 5)
    module = f"def preprocessing_fn(inputs): return {outputs}\ndef run_fn(fn_args): 'fare'"
    project = project_in(tmp_path, table.drop(columns="tip"), module, label="is_generous")
    assert bool(project.check().survey.doubts) == is_doubted
