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

from pipeline.components.tfx_modules import process
from pipeline.components.tfx_modules.tracing import libraries_unconverted
from tests.support import Project, in_a_session, summary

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


def test_autograph_skips_tf_transform_only_while_it_is_told_to():
    with libraries_unconverted():
        assert is_allowlisted(tft.TFTransformOutput.raw_feature_spec)
    assert not is_allowlisted(tft.TFTransformOutput.raw_feature_spec)
