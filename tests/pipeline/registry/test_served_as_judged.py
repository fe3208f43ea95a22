"""What is served loads anywhere, has sound probabilities, and follows the user's files."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from headrace_common.errors import HeadraceError
from pipeline.project import checking
from pipeline.registry.fresh_process import run_elsewhere
from pipeline.workspace.config.loader import load
from tests.support import TINY_TASK, TINY_TREES, Project, customers, ran
from trainer_module.export.session_loader import outputs_in_a_session

pytestmark = pytest.mark.slow

PREPROCESSING = """
import json
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_transform as tft


def preprocessing_fn(inputs):
    spend = inputs["spend"]
    return {{**inputs, "spend": {expression}}}
"""


def with_preprocessing(folder, expression, **task):
    (folder / "own.py").write_text(PREPROCESSING.format(expression=expression))
    task = TINY_TASK | {"preprocessing": "own.py:preprocessing_fn"} | task
    return Project(folder, customers(), task=task)


def test_a_model_that_needs_its_python_does_not_load_elsewhere(tmp_path):
    def exported(name, body):
        function = tf.function(body, input_signature=[tf.TensorSpec([None], tf.float32, "x")])
        tf.saved_model.save(tf.Module(), str(tmp_path / name), signatures=function)
        return str(tmp_path / name)

    calls = [("serving_default", {"x": np.float32([1, 2])})]
    with pytest.raises(ChildProcessError, match="PyFunc"):
        run_elsewhere(
            outputs_in_a_session,
            exported("a", lambda x: tf.numpy_function(abs, [x], tf.float32)),
            calls,
        )
    (found,) = run_elsewhere(outputs_in_a_session, exported("b", lambda x: {"y": 2 * x}), calls)
    assert found["y"].tolist() == [2, 4]


def test_preprocessing_that_calls_python_is_refused_at_check(tmp_path):
    project = with_preprocessing(tmp_path, "tf.numpy_function(np.abs, [spend], spend.dtype)")
    with pytest.raises(HeadraceError, match="numpy_function"):
        checking.check(load(project.path))


def test_trees_on_scaled_numbers_take_the_same_branches_when_loaded(tmp_path):
    project = with_preprocessing(tmp_path, "tft.scale_to_z_score(spend)", **TINY_TREES)
    assert project.run().verdict == "pushed"


def test_an_edit_to_a_file_that_the_code_reads_reruns_its_stages(tmp_path):
    factor = tmp_path / "factor.json"
    factor.write_text("1")
    project = with_preprocessing(
        tmp_path, 'spend * json.loads(Path(__file__).with_name("factor.json").read_text())'
    )
    project.run(through="Transform")
    assert ran(project.run(through="Transform")) == []
    factor.write_text(json.dumps(2.5))
    assert ran(project.run(through="Transform")) == ["Transform"]


def unlikely(rows, seed, case):
    """No row is likelier to be a case than not, and an eighth are."""
    random = np.random.default_rng(seed)
    risk = random.random(rows).round(4)
    is_case = random.random(rows) < np.where(risk > 0.6, 0.3, 0.02)
    names = np.where(is_case == (case == "yes"), "yes", "no")
    return pd.DataFrame({"risk": risk, "other": random.normal(size=rows).round(3), "churn": names})


def probabilities(folder, case, **task):
    project = Project(folder, unlikely(2500, 0, case), task=TINY_TREES | task, train={})
    assert project.run().verdict == "pushed"
    project.write(unlikely(2000, 1, case), "new.csv")
    return pd.read_csv(project.predict(folder / "new.csv", "predicted.csv"))


@pytest.mark.parametrize("case", ["yes", "no"])
def test_the_threshold_moves_until_both_classes_are_predicted(tmp_path, case):
    found = probabilities(tmp_path, case, positive="yes")
    assert (found.prediction[found.churn == case] == case).mean() > 0.6


def test_class_weights_leave_the_probabilities_calibrated(tmp_path):
    found = probabilities(tmp_path, "yes", class_weights="balanced")
    assert found.probability_yes.mean() == pytest.approx((found.churn == "yes").mean(), abs=0.04)
