"""`init --from-tfx` writes a config by reading a TFX project's code."""

import importlib.util
import shutil
from pathlib import Path

import pytest

from headrace_common.errors import ConfigError
from headrace_common.progress import watched_by
from pipeline.components.checks import check
from pipeline.evaluation.gate.thresholds import Thresholds
from pipeline.project import starter
from pipeline.workspace.config.loader import load
from tests.support import Notes, customers

EXAMPLES = Path(importlib.util.find_spec("tfx").origin).with_name("examples")
TRANSFORM = """
import tensorflow as tf
import tensorflow_transform as tft
from names import LABEL, xf

def preprocessing_fn(inputs):
    return {xf("spend"): tft.scale_to_0_1(inputs["spend"]), xf(LABEL): LABEL_CODE}
"""
TRAINER = """
from names import LABEL, xf

def run_fn(fn_args):
    fn_args.data_accessor.tf_dataset_factory(fn_args.train_files, Options(label_key=xf(LABEL)))
"""
PIPELINE = """
import os
import tensorflow_model_analysis as tfma
from tfx import v1 as tfx

open("ran.txt", "w").close()

def components(data, steps, floor=0.7):
    examples = tfx.components.CsvExampleGen(input_base=data)
    transform = tfx.components.Transform(module_file=os.path.join("modules", "transform.py"))
    tfx.components.Trainer(
        module_file=f"{os.environ['HOME']}/project/modules/trainer.py",
        examples=transform.outputs["transformed_examples"],
        train_args=tfx.proto.TrainArgs(num_steps=steps),
        custom_config=CUSTOM,
    )
    bound = tfma.GenericValueThreshold(lower_bound={"value": floor})
    auc = tfma.MetricConfig(class_name="AUC", threshold=tfma.MetricThreshold(value_threshold=bound))
    tfx.components.Evaluator(eval_config=tfma.EvalConfig(
        slicing_specs=[tfma.SlicingSpec(feature_keys=[key]) for key in ("plan_xf", "gone")],
        metrics_specs=[tfma.MetricsSpec(metrics=[auc])],
    ))

if __name__ == "__main__":
    components("/home/someone/project/data", 4 * 25)
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_project(label="tft.compute_and_apply_vocabulary(inputs[LABEL])", custom="{'units': 8}"):
    for folder in ("modules", "data"):
        Path(folder).mkdir()
    customers(100).to_csv("data/customers.csv", index=False)
    Path("modules/names.py").write_text('LABEL = "churn"\ndef xf(key):\n    return key + "_xf"')
    Path("modules/transform.py").write_text(TRANSFORM.replace("LABEL_CODE", label))
    Path("modules/trainer.py").write_text(TRAINER)
    Path("local.py").write_text(PIPELINE.replace("CUSTOM", custom))


def init(folder=".", data=None, overrides=()):
    with watched_by(Notes()):
        path = starter.init(data, None, (), None, Path("model.yaml"), None, overrides, Path(folder))
    return load(path, ())


def test_the_config_has_the_pipeline_s_settings_and_none_of_its_code_runs():
    write_project()
    config = check(init()).config
    assert (config.data.path, config.data.label) == (str(Path("data").absolute()), "churn")
    assert Path(config.task.transform).name == "transform.py"
    assert Path(config.task.trainer).name == "trainer.py"
    assert (config.train.steps, config.task.custom_config) == (100, {"units": 8})
    assert config.task.label_key is None
    thresholds = Thresholds.of(config.task)
    assert [(own.measure.name, own.bound) for own in thresholds.each] == [("AUC", 0.7)]
    assert thresholds.slices == (("plan",),)
    assert not Path("ran.txt").exists()


@pytest.mark.parametrize(
    "code", ['tf.cast(inputs[LABEL] == "yes", tf.int64)', "tft.bucketize(inputs[LABEL], 2)"]
)
def test_a_label_that_may_have_another_meaning_is_the_label_key(code):
    write_project(label=code)
    assert init().config.task.label_key == "churn_xf"


def test_what_only_running_would_give_is_named_in_the_config():
    write_project(custom="settings_from_a_server()")
    assert init().config.task.custom_config is None
    assert "Set task.custom_config" in Path("model.yaml").read_text()


def test_imported_hyperparameters_are_kept_and_absent_steps_stay_absent():
    write_project(
        custom='{}, hyperparameters=tfx.dsl.Importer(source_uri="best").outputs["result"]'
    )
    Path("local.py").write_text(Path("local.py").read_text().replace("num_steps=steps", ""))
    Path("best").mkdir()
    Path("best/best_hyperparameters.txt").write_text('{"values": {"units": 3}}')
    config = init().config
    assert config.task.stated_hyperparameters() == {"values": {"units": 3}}
    assert (config.tune, config.train.steps, config.task.default_steps) == (None, None, False)


def test_subfolders_of_the_data_are_left_out_as_in_tfx():
    write_project()
    Path("data/old").mkdir()
    customers(50).to_csv("data/old/copy.csv", index=False)
    assert [path.name for path in check(init()).survey.paths] == ["customers.csv"]


def test_endless_code_is_given_up_on():
    write_project(custom="again('x')")
    again = (
        "def again(text):\n    for _ in range(99):\n        text += text\n    return again(text)"
    )
    Path("local.py").write_text(again + Path("local.py").read_text())
    assert init().config.train.steps == 100


def test_modules_without_a_pipeline_are_found_and_a_choice_is_asked_for():
    write_project()
    Path("local.py").unlink()
    shutil.copy("modules/trainer.py", "modules/older.py")
    with pytest.raises(ConfigError, match=r"older\.py.*--set task\.trainer=FILE"):
        init()
    assert init(overrides=["task.trainer=modules/older.py"]).config.data.label == "churn"


def test_tfx_s_own_taxi_example():
    config = init(EXAMPLES / "chicago_taxi_pipeline", "trips.csv").config
    assert Path(config.task.module_file).name == "taxi_utils_native_keras.py"
    assert (config.task.label_key, config.train.steps) == ("tips_xf", 1000)
    assert {own.of for own in Thresholds.of(config.task).each} == {"value", "change"}
