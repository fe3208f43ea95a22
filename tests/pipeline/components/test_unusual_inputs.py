"""Names, paths and numbers that the frameworks would misread, through the whole pipeline."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from headrace_common.literal_paths import literal_path
from tests.support import TINY_TRAIN, Project, batch, customers, in_a_session
from trainer_module.data.tf_examples import to_tf_examples

pytestmark = pytest.mark.slow

START = 1_900_000_000_000
NAMES = ["self", "class", "column_1_", "None", "kwargs", "name", "unknown", "inputs", "examples"]
NAMES += ["a/b:0", "a b 0", "Rate", "rate", "größe", "1st", "_x", "saver_filename", "{x}%s"]


def test_any_column_name_is_served_under_that_name(tmp_path):
    noise = np.random.default_rng(1).normal(size=(600, len(NAMES))).round(2)
    table = pd.DataFrame(noise, columns=NAMES)
    table["self"], table["churn"] = customers()["spend"], customers()["churn"]
    project = Project(tmp_path, table)
    assert project.run().metrics["auc"] > 0.85
    inputs = {name: table[name].to_numpy(np.float32) for name in NAMES}
    served = in_a_session(project.last.model_dir, "serving_default", inputs)["probabilities"]
    written = pd.read_csv(project.predict(tmp_path / "data.csv", "out.csv"))
    assert served[:, 1] == pytest.approx(written["probability_yes"].to_numpy(), abs=1e-5)


@pytest.fixture(scope="module")
def odd_paths(tmp_path_factory):
    """Two spans, in folders whose names look like globs. Three columns start out empty."""
    folder = tmp_path_factory.mktemp("paths") / "trial [a-z] *?"
    folder.mkdir()
    data = {"path": "in [1]/{SPAN}/rows [2].csv", "label": "churn"}
    data["types"] = {"score": "number", "seen": "datetime", "shop": "category"}
    settings = {"root": "root [!x]", "push": {"path": "live\\ [3]"}, "gate": {"tolerance": 1}}
    project = Project(folder, data=data, **settings)
    for span in (1, 2):
        table = customers(seed=span).assign(score=None, seen=None, shop=None)
        project.write(table, f"in [1]/{span}/rows [2].csv")
    project.registry = type(project.registry)(folder / settings["push"]["path"])
    project.run()
    project.first_notes, project.first_model = str(project.notes), project.served()
    return project


def test_columns_that_are_empty_in_the_train_split_are_named_and_never_used(odd_paths):
    assert '"score", "seen", "shop" are empty in the train split' in odd_paths.first_notes
    usual = {"spend": [0.1] * 2, "plan": ["plus"] * 2, "visits": [3.0] * 2}
    rows = batch(**usual, score=[None, 9.5], seen=[None, "2024-05-06"], shop=[None, "north"])
    absent, present = odd_paths.first_model.predict(rows)["probabilities"]
    assert present == pytest.approx(absent, abs=1e-6)


def test_paths_with_glob_characters_serve_gate_and_reuse_spans(odd_paths):
    table = customers(seed=3).assign(score=None, seen=None, shop=None)
    odd_paths.write(table, "in [1]/3/rows [2].csv")
    result = odd_paths.run()
    assert (result.version, "the live model's" in "".join(result.reasons)) == (2, True)
    assert len(pd.read_csv(odd_paths.predict(odd_paths.folder / "in [1]/1", "out [4].csv"))) == 600


def test_a_literal_path_follows_a_folder_that_is_replaced(tmp_path):
    folder = tmp_path / "a[1]"
    for text in ("first", "second"):
        folder.mkdir()
        (folder / "note").write_text(text)
        (found,) = tf.io.gfile.glob(literal_path(folder / "note"))
        assert tf.io.gfile.GFile(found).read() == text
        folder.rename(tmp_path / text)
    assert literal_path(tmp_path / "first") == str(tmp_path / "first")


def test_milliseconds_are_learned_and_predicted_exactly_enough(tmp_path):
    sent = START + np.random.default_rng(2).integers(0, 5_000, 900)
    table = pd.DataFrame({"sent": sent, "load": customers(900)["spend"], "churn": sent + 250})
    project = Project(tmp_path, table, train={**TINY_TRAIN, "steps": 150})
    result = project.run("data.known_in_advance=[sent]")
    assert result.metrics["rmse"] < 150  # float32 has steps of 131,072 here.
    times, folder = [START + 1_001.0, START + 4_003.0, np.nan], project.last.model_dir
    served = in_a_session(folder, "serving_default", {"sent": times, "load": [0, 0, 0]})
    assert served["prediction"][:2] == pytest.approx(np.add(times[:2], 250), abs=300)

    columns = [c for c in project.served().description.dataset.columns if c.name != "churn"]
    records = to_tf_examples(batch(sent=[*times[:2], None], load=[0.0] * 3), columns)
    parsed = in_a_session(folder, "examples", {"examples": records})
    assert parsed["prediction"] == pytest.approx(served["prediction"], abs=0.01)
    written = pd.read_csv(project.predict(tmp_path / "data.csv", "out.csv"))
    assert (written["prediction"] - written["churn"]).abs().mean() < 150
    signature = tf.saved_model.load(str(folder)).signatures["serving_default"]
    dtypes = {name: spec.dtype for name, spec in signature.structured_input_signature[1].items()}
    assert dtypes == {"sent": tf.float64, "load": tf.float32}
