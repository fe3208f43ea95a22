"""The modules in the `tfx` package run with no edit. Penguins and digits are made up here."""

import json
import shutil
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_transform as tft
from tensorflow.python.autograph.impl.conversion import is_allowlisted

from headrace_common.errors import SettingError, UserCodeError
from pipeline.components.tfx_modules import process
from pipeline.components.tfx_modules.raw_signature import features_for
from pipeline.components.tfx_modules.tracing import libraries_unconverted
from tests.support import Project, customers, in_a_session, summary

pytestmark = pytest.mark.slow

EXAMPLES = Path(str(resources.files("tfx") / "examples"))
MEASURES = ["culmen_length_mm", "culmen_depth_mm", "flipper_length_mm", "body_mass_g"]


@pytest.fixture(scope="module")
def project_for(tmp_path_factory):
    """Makes projects whose runs share one process for the modules, which spares its imports."""
    folder = tmp_path_factory.mktemp("examples")
    shared = process.ModuleProcess(folder, 3, {})

    def make(module, data, steps, **task):
        (own := folder / Path(module).stem).mkdir()
        task = {"type": "tfx", "module_file": shutil.copy(EXAMPLES / module, own), **task}
        task |= {"project_folder": str(folder), "eval_steps": 2}
        return Project(own, data=data, task=task, train={"steps": steps})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(process, "ModuleProcess", lambda *_: shared)
        patch.setattr(shared, "end", lambda: 0)
        yield make
    shared.end()


def record(**features):
    example = tf.train.Example()
    for name, values in features.items():
        feature = example.features.feature[name]
        kind = feature.int64_list if isinstance(values[0], int) else feature.float_list
        kind.value.extend(values)
    return example.SerializeToString()


def test_penguin_is_tuned_pushed_and_served_by_its_own_signature(project_for):
    data = {"path": "data.csv", "label": "species"}
    project = project_for("penguin/penguin_utils_keras.py", data, steps=60)
    species = np.arange(400) % 3
    sizes = 10 + 3 * np.eye(3, 4)[species] + np.random.default_rng(0).normal(size=(400, 4)) / 2
    project.write(table := pd.DataFrame(sizes.round(3), columns=MEASURES).assign(species=species))

    result = project.run("tune.trials=1")

    assert result.verdict == "pushed"
    assert "Keras 3" in summary(result, "Trainer")
    best = project.output("Tuner", "best_hyperparameters/best_hyperparameters.txt")
    assert set(json.loads(best.read_text())["values"]) == {"learning_rate", "num_layers"}
    assert "got its hyperparameters" in project.root.report(result.run).read_text()
    predicted = pd.read_csv(project.predict(project.folder / "data.csv", "out.csv"))
    # TF Serving's loader fails on what this module saves, unless that is repaired.
    records = [record(**{n: [row[n]] for n in MEASURES}) for _, row in table.iterrows()]
    own = in_a_session(project.registry.live().folder, "serving_default", {"examples": records})
    assert (own["outputs"].argmax(axis=1) == predicted["prediction"]).all()
    assert (predicted["prediction"] == species).mean() > 0.6


def test_imdb_takes_text_and_returns_one_logit(project_for):
    data = {"path": "data.csv", "label": "label"}
    project = project_for("imdb/imdb_utils_native_keras.py", data, steps=1)
    shutil.copy(EXAMPLES / "imdb/data/imdb_small_with_labels.txt", project.folder / "data.csv")

    assert 'the logit of "1"' in summary(project.run(through="Trainer"), "Trainer")


def test_mnist_takes_lists_of_pixels_from_tfrecords(project_for):
    data = {"path": "digits.tfrecord", "label": "image_class"}
    project = project_for("mnist/mnist_utils_native_keras.py", data, steps=40)
    random = np.random.default_rng(0)
    shapes = random.random((10, 784)) - 0.5
    with tf.io.TFRecordWriter(str(project.folder / data["path"])) as file:
        for digit in list(range(10)) * 40:
            pixels = shapes[digit] + random.normal(size=784) / 10
            file.write(record(image_floats=pixels.tolist(), image_class=[digit]))

    project.run(through="Evaluator")

    assert project.verdict().metrics["accuracy"] > 0.9


def test_taxi_is_judged_on_the_label_that_it_makes(project_for):
    data = {"path": "data.csv", "split": {"by": []}}
    module = "chicago_taxi_pipeline/taxi_utils_native_keras.py"
    project = project_for(module, data, steps=150, label_key="tips_xf")
    trips = pd.read_csv(EXAMPLES / "chicago_taxi_pipeline/data/simple/data.csv", dtype=str)
    project.write(trips[:3000])

    project.run(through="Evaluator")

    assert project.verdict().metrics["auc"] > 0.7


def test_a_curated_schema_is_used_and_a_bare_model_gets_transformed_values(project_for):
    data = {"path": "data.csv", "label": "churn"}
    project = project_for(Path(__file__).with_name("bare_module.py"), data, steps=40)
    project.write(customers().drop(columns="plan").replace({"churn": {"no": "0", "yes": "1"}}))
    (project.folder / "schema.pbtxt").write_text(
        "".join(
            f'feature {{ name: "{name}" type: {kind} presence {{ min_fraction: 1 }} '
            "shape { dim { size: 1 } } }"
            for name, kind in {"spend": "FLOAT", "visits": "FLOAT", "churn": "INT"}.items()
        )
    )

    assert project.run(f"validation.schema={project.folder}/schema.pbtxt").verdict == "pushed"

    # The module turns the sign of "spend", so raw values would give the opposite predictions.
    assert project.verdict().metrics["auc"] > 0.8
    own = in_a_session(project.registry.live().folder, "serving_default", {"spend": [[-2], [2]]})
    assert own["output_0"].round().tolist() == [[1], [0]]


@pytest.mark.parametrize("use", ["tf.identity", "tft.scale_to_0_1"])
def test_a_value_that_the_graph_refuses_shows_the_line_of_the_operation(project_for, tmp_path, use):
    line = 'plans = tf.strings.to_number(inputs["plan"])'
    (module := tmp_path / f"refusing_{use[-1]}.py").write_text(
        "import tensorflow as tf, tensorflow_transform as tft\n"
        f"def preprocessing_fn(inputs):\n    {line}\n    return {{'plan': {use}(plans)}}\n"
        "def run_fn(fn_args): ..."
    )
    project = project_for(module, {"path": "data.csv", "label": "churn"}, 1, inputs="dense")
    project.write(customers())

    with pytest.raises(UserCodeError) as raised:
        project.run(through="Transform")

    title, place, code, cause = str(raised.value).splitlines()
    assert (title, code.strip()) == (f"preprocessing_fn in {module.name} failed:", line)
    assert place.endswith(f'{module.name}", line 3, in preprocessing_fn')
    assert "Error: StringToNumberOp could not correctly convert string" in cause


@pytest.mark.parametrize(
    ("inputs", "is_bare", "features"),
    [
        (["a"], True, {"a": "a"}),
        (["a"], False, {}),
        (["examples"], False, {}),
        (["a", "b_xf_input"], False, {"a": "a", "b_xf_input": "b_xf"}),
    ],
)
def test_names_or_a_bare_export_show_that_inputs_are_transformed(inputs, is_bare, features):
    assert features_for(inputs, ["a", "b"], ["a", "b_xf"], is_bare) == features


def test_a_bare_model_whose_inputs_have_other_names_is_not_given_raw_columns():
    with pytest.raises(SettingError, match="which has no dense_input"):
        features_for(["dense_input"], ["a", "b"], ["a", "b"], is_bare=True)


def test_autograph_skips_tf_transform_only_while_it_is_told_to():
    with libraries_unconverted():
        assert is_allowlisted(tft.TFTransformOutput.raw_feature_spec)
    assert not is_allowlisted(tft.TFTransformOutput.raw_feature_spec)
