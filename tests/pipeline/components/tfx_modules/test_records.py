"""A module that takes encoded images and lists of strings, and learns a scaled number."""

import base64
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from pipeline.components.tfx_modules.label_change import conversion, difference
from pipeline.project.monitoring import monitor
from pipeline.project.predicting import predict
from pipeline.serving.server.rows import _column
from pipeline.workspace.config.loader import load
from pipeline.workspace.records.stages import StageRecord
from tests.support import Project, ran

# The model is a formula, so that the test spends no time on training.
MODULE = """
import tensorflow as tf
import tensorflow_transform as tft

def worth(rows):
    decode = lambda cell: tf.reduce_mean(tf.cast(tf.io.decode_png(cell[0]), tf.float32))
    light = tf.map_fn(decode, rows["photo"], fn_output_signature=tf.float32)
    is_new = tf.equal(tf.sparse.to_dense(rows["tags"], ""), "new")
    return (light + 50 * tf.reduce_sum(tf.cast(is_new, tf.float32), axis=1))[:, None]

def preprocessing_fn(inputs):
    price, guess = inputs["price"], worth(inputs)
    scaled = lambda values: (values - tft.mean(price)) / tf.sqrt(tft.var(price))
    return {"price_xf": scaled(price), "guess": scaled(guess)}

def run_fn(fn_args):
    assert fn_args.train_steps is None
    output, model = tft.TFTransformOutput(fn_args.transform_output), tf.Module()
    model.layer, spec = output.transform_features_layer(), output.raw_feature_spec()
    del spec["price"]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(records):
        guess = model.layer(tf.io.parse_example(records, spec))["guess"]
        return guess + fn_args.hyperparameters["bias"]

    tf.saved_model.save(model, fn_args.serving_model_dir, signatures=serve)
"""


def photo(light):
    Image.new("L", (2, 2), int(light)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_items(path, lights):
    tags = [[["new", "red"], ["red"], None][index % 3] for index in range(len(lights))]
    noise = np.random.default_rng(0).normal(size=len(lights))
    price = lights + 50 * (np.arange(len(lights)) % 3 == 0) + noise
    photos = pa.array(map(photo, lights), pa.large_binary())  # As a TFRecord file gives them.
    pq.write_table(
        pa.table({"photo": photos, "item": np.arange(len(lights)), "tags": tags, "price": price}),
        path,
    )
    return price


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    (folder / "module.py").write_text(MODULE)
    (folder / "best.txt").write_text('{"bias": 0}')
    task = {"type": "tfx", "module_file": "module.py", "label_key": "price_xf"}
    task |= {"hyperparameters": "best.txt", "default_steps": False}
    project = Project(
        folder, data={"path": "items.parquet"}, task=task, train={}, monitor={"id": "item"}
    )
    project.prices = write_items(folder / "items.parquet", np.arange(600) % 151)
    assert project.run().verdict == "pushed"
    return project


@pytest.mark.slow
def test_predict_and_the_server_take_bytes_and_lists_of_strings(pushed):
    found = pd.read_csv(pushed.predict(pushed.folder / "items.parquet", "out.csv"))["prediction"]
    assert np.corrcoef(found, pushed.prices)[0, 1] > 0.999

    layout, problems = pushed.registry.live().layout, {}
    given = {"photo": {"b64": base64.b64encode(photo(0)).decode()}, "tags": ["new", "red"]}
    row = {n: _column([own], layout.by_name[n], layout, problems) for n, own in given.items()}
    assert not problems
    assert pushed.served().predict(pa.record_batch(row))["prediction"] == pytest.approx([found[0]])


@pytest.mark.slow
def test_the_monitor_makes_the_label_from_logged_bytes(pushed):
    loaded = load(pushed.path, ())
    predict(loaded, str(pushed.folder / "items.parquet"), str(pushed.folder / "logged.csv"))
    pushed.write(pd.DataFrame({"item": range(600), "price": pushed.prices}), "labels.csv")
    found = monitor(loaded, str(pushed.folder / "labels.csv"), act=False)
    assert (found.labelled, found.alerts) == (600, [])
    assert found.metrics["rmse"] < 0.05


@pytest.mark.slow
def test_a_refit_predicts_on_the_scale_on_which_it_was_judged(pushed):
    result = pushed.run("train.refit=true", "root=refitted")
    assert (result.verdict, "Refitter" in ran(result)) == ("pushed", True)
    items, output = pushed.folder / "items.parquet", pushed.folder / "refitted.csv"
    predict(load(pushed.path, ["root=refitted"]), str(items), str(output))
    judged = pd.read_csv(pushed.predict(items, "judged.csv"))["prediction"]
    assert pd.read_csv(output)["prediction"].tolist() == pytest.approx(judged.tolist(), abs=1e-5)


@pytest.mark.slow
def test_a_worse_candidate_does_not_win_because_the_label_s_scale_has_moved(pushed):
    write_items(pushed.folder / "items.parquet", 40 + np.arange(600) % 149)
    (pushed.folder / "best.txt").write_text('{"bias": 0.3}')
    assert pushed.run(accept_data=True).verdict == "rejected"
    assert pushed.verdict().slices[0].live["rmse"] < 0.05


@pytest.mark.slow
def test_an_edit_that_changes_the_label_s_meaning_is_not_pushed(pushed):
    (pushed.folder / "module.py").write_text(MODULE.replace("tf.sqrt(tft.var(price))", "1000.0"))
    (pushed.folder / "best.txt").write_text('{"bias": 0}')
    assert pushed.run(accept_data=True).verdict == "rejected"
    assert 'changed meaning: the module has changed, and now makes "price_xf"' in str(
        pushed.last.reasons
    )


def test_only_more_than_an_analyzer_s_drift_is_another_meaning():
    numbers, classes = np.random.default_rng(0).normal(size=500), np.array([*"01"] * 50, object)
    assert difference(numbers, 1.02 * numbers + 0.03) is None
    assert difference(numbers, numbers + 0.5)
    assert difference(classes, np.array(["1", *classes[1:]], object)) is None
    assert difference(classes, classes[::-1]) == '"1" where it was "0"'


def test_labels_that_no_scale_relates_are_not_converted():
    theirs, other = np.random.default_rng(0).normal(size=(2, 500))
    assert conversion(theirs, other) is None
    assert conversion(theirs, 2 * theirs + 1)(np.array([10.0])) == pytest.approx([21])


@pytest.mark.slow
def test_a_column_that_gaps_make_sparse_is_named(pushed):
    notes = StageRecord.read(pushed.output("Transform", "stage.json")).notes
    assert any(note.startswith('The module gets "tags" as sparse') for note in notes)
