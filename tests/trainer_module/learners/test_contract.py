"""What every learner must do, and how a user's learner is checked, cached, moved and served."""

import re
import shutil

import numpy as np
import pytest
import tensorflow as tf

from headrace_common.errors import ConfigError, SettingError
from pipeline.components.beam.shipping import ShippedTask
from pipeline.registry.trainings.folders import TRAINING_FILES
from pipeline.registry.trainings.jobs import job_for, with_code_of
from pipeline.registry.trainings.search import default_space
from pipeline.registry.trainings.search_space import with_values
from pipeline.workspace.config.tune import Interval
from tests.support import (
    REPOSITORY,
    TINY_TASK,
    TINY_TREES,
    Project,
    customers,
    in_a_session,
    ran,
    summary,
)
from trainer_module.export.saved_model import export
from trainer_module.learners.fitting import fit
from trainer_module.learners.registry import BUILT_IN, learner_problems
from trainer_module.tasks.registry import parse_settings
from trainer_module.training.job import Result
from trainer_module.training.setup import Setup

EXAMPLE = REPOSITORY / "examples/own_learner/linear.py"
LINEAR = "linear.py:LinearLearner"
FAULTY = """
import tensorflow as tf
from trainer_module.learners.base import Fit, Learner, Member

class Idle(Learner):
    name = "idle"

class Flat(Learner):
    name = "flat"
    def fit(self):
        return Fit([Member(self.name, lambda batch: batch["scaled"][:, 0])])

class Namesake(Flat):
    name = "trees"

class InPython(Flat):
    def fit(self):
        scores = lambda batch: tf.numpy_function(abs, [batch["scaled"]], tf.float32)
        return Fit([Member(self.name, scores)])
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learners")
    shutil.copy(EXAMPLE, folder)
    (folder / "faulty.py").write_text(FAULTY)
    task = TINY_TASK | TINY_TREES | {"learners": [LINEAR]}
    project = Project(folder, customers(), task=task)
    project.run(through="Transform")
    return project


def config_with(project, learner):
    return project.check(f"task.learners={learner}").config


def job_with(project, learner):
    config = config_with(project, learner)
    inputs = (
        project.output("ExampleGen", "examples"),
        project.output("Transform", "transform_graph"),
    )
    return job_for(config.task, config.train, *inputs, None)


def probabilities(setup, fitted):
    arrays = setup.examples.first_rows("test", 1000)[1]
    outputs = fitted.predictor.outputs({name: tf.constant(a) for name, a in arrays.items()})
    found = outputs["probabilities"].numpy()
    assert np.mean(found.argmax(axis=1) == arrays["label"]) > 0.8
    return found


def stamps(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*.npz")}


@pytest.mark.parametrize("learner", [*BUILT_IN, LINEAR])
def test_a_learner_learns_resumes_refits_is_served_and_can_be_tuned(project, learner, tmp_path):
    job, folder = job_with(project, learner), tmp_path / "training"
    fitted = fit(setup := Setup(job), folder)
    expected, saved = probabilities(setup, fitted), stamps(folder)

    files = [str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()]
    assert [name for name in files if not TRAINING_FILES.fullmatch(name)] == []  # Or `gc` fails.
    resumed = fit(setup := Setup(job), folder)
    assert saved
    assert stamps(folder) == saved
    np.testing.assert_allclose(probabilities(setup, resumed), expected, atol=1e-6)

    judged = Result.model_validate_json(fitted.result.model_dump_json())
    refitted = fit(setup := Setup(job.model_copy(update={"refit_of": judged})), tmp_path / "refit")
    assert refitted.result.weights == judged.weights
    export(setup, refitted, tmp_path / "model")
    rows = {"spend": [-2.0, 2.0], "plan": ["basic", "unseen"], "visits": [3.0, np.nan]}
    served = in_a_session(tmp_path / "model", "serving_default", rows)
    assert served["prediction"].tolist() == [b"no", b"yes"]

    config = config_with(project, learner)
    for key, choices in default_space(setup.task, setup.settings, job.transform_graph).items():
        value = choices.high if isinstance(choices, Interval) else choices[-1]
        tuned = with_values(config, {key: value})
        assert (tuned != config, list(learner_problems(tuned.task))) == (True, [])


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("task.learners=tres", 'no learner "tres". Did you mean "trees"'),
        ("task.learners=absent.py:Mine", "there is no file .*absent.py"),
        ("task.learners=linear.py:LinearLerner", 'Did you mean "LinearLearner"'),
        ("task.learners=faulty.py:Idle", "Idle must define fit"),
        ("task.learners=faulty.py:Namesake", 'the name "trees" is taken'),
        ("task.learner_settings.liner.penalty=1", 'Did you mean "linear"'),
        ("task.learner_settings.linear.penality=1", 'Did you mean "penalty"'),
        ("tune.space={task.learner_settings.linear.penalty: [0]}", "greater than 0"),
    ],
)
def test_check_finds_a_mistake_in_a_users_learner(project, setting, words):
    with pytest.raises(ConfigError, match=words):
        project.check(setting)


@pytest.mark.parametrize(("name", "words"), [("Flat", "with shape"), ("InPython", "call Python")])
def test_scores_that_cannot_be_served_are_refused(project, name, words, tmp_path):
    setup = Setup(job_with(project, f"faulty.py:{name}"))
    with pytest.raises(SettingError, match=f"task.learners.*{words}"):
        export(setup, fit(setup, tmp_path), tmp_path / "model")


@pytest.mark.parametrize("kind", ["tabular", "/a/mine.py:Mine"])
def test_a_users_learner_moves_with_the_users_other_code(kind):
    task = parse_settings({"type": kind, "learners": ["trees", LINEAR]}, {"folder": "/a"})
    assert task.user_code() == [kind, f"/a/{LINEAR}"]
    moved = task.with_code_in("/b")
    assert list(moved.learners) == ["trees", f"/b/{LINEAR}"]
    stored = task.model_dump(mode="json")
    assert with_code_of(moved, stored)["learners"] == ["trees", f"/b/{LINEAR}"]
    with pytest.raises(ConfigError, match="which the config does not name"):
        with_code_of(parse_settings({"type": kind}), stored)


def test_a_beam_worker_without_the_file_gets_a_copy(tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    shipped = ShippedTask.of(parse_settings({"learners": [LINEAR]}, {"folder": str(tmp_path)}))
    (tmp_path / "linear.py").unlink()
    assert list(learner_problems(shipped.settings)) == []


@pytest.mark.slow
def test_the_example_joins_a_blend_for_a_number_and_an_edit_trains_again(tmp_path):
    table = customers().assign(amount=lambda t: 3 * t["spend"] + 2 * (t["visits"] // 10 == 1))
    task = TINY_TREES | {"learners": ["trees", LINEAR]}
    data = {"path": "data.csv", "label": "amount", "ignore": ["churn"]}
    project = Project(tmp_path, table, data=data, task=task, tune={"trials": 2})
    shutil.copy(EXAMPLE, tmp_path)
    result = project.run("train.refit=true")
    assert (result.verdict, result.metrics["r2"] > 0.9) == ("pushed", True)
    assert re.fullmatch(r"Blend: trees \d+%, linear \d+%", summary(result, "Trainer"))
    assert (project.root.path / "runs" / result.run / "code/linear.py").exists()
    (tmp_path / "linear.py").write_text(EXAMPLE.read_text().replace("= 200", "= 100"))
    assert "Trainer" in ran(project.run(through="Trainer"))
