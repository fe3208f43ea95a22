"""These share one root, and each leaves it with the plain config's outputs cached."""

import os

import pytest

from pipeline.workspace import code_digests
from tests.support import Project, customers, ran, summary

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("cache"), customers())
    assert len(ran(project.run())) == 8
    return project


def test_nothing_reruns_when_nothing_that_matters_has_changed(project):
    (project.folder / "data.csv").touch()
    result = project.run("beam.workers=2", "train.checkpoint_every=7")
    assert (result.verdict, result.version, ran(result)) == ("unchanged", 1, [])
    assert len(project.registry.versions()) == 1


def test_a_gate_setting_reruns_only_the_evaluator_and_can_reject(project):
    result = project.run("gate.floors.auc=0.9999")
    assert (result.verdict, ran(result)) == ("rejected", ["Evaluator"])
    assert "is below the floor of 0.9999" in result.reasons[0]


@pytest.mark.parametrize("override", ["train.learning_rate=0.01", "task.dropout=0.4"])
def test_a_training_setting_leaves_transform_alone(project, override):
    project.run(through="Trainer")
    result = project.run(override, through="Trainer")
    assert ran(result) == ["Trainer"]
    assert f"ran because {override.partition('=')[0]} changed" in summary(result, "Trainer")


def test_a_preprocessing_setting_reruns_transform(project):
    assert ran(project.run("task.min_count=3", through="Transform")) == ["Transform"]


def test_a_damaged_output_is_made_again_and_nothing_else(project):
    project.run()
    for stage, pattern in (("ExampleGen", "*.parquet"), ("Trainer", "variables.data*")):
        victim = next(project.output(stage).rglob(pattern))
        victim.write_bytes(bytes(victim.stat().st_size))
    result = project.run()
    assert (result.verdict, ran(result)) == ("unchanged", ["ExampleGen", "Trainer"])
    assert "its cached output was damaged" in summary(result, "Trainer")


def test_an_edit_that_keeps_size_and_time_is_seen_and_a_resave_is_not(project):
    path = project.folder / "data.csv"
    original, status = path.read_bytes(), path.stat()
    try:
        path.write_bytes(original.replace(b"\n", b"\r\n"))
        assert ran(project.run()) == ["ExampleGen"]
        path.write_bytes(original.replace(b"\n0.1", b"\n0.2", 1))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        result = project.run(through="StatisticsGen")
    finally:
        path.write_bytes(original)
    assert ran(result) == ["ExampleGen", "StatisticsGen"]
    assert "ran because the input files changed" in summary(result, "ExampleGen")


def test_a_far_worse_model_does_not_replace_the_live_one(project):
    result = project.run("train.learning_rate=0.00001", "train.steps=1", "gate.floors.auc=0")
    assert result.verdict == "rejected"
    assert "the live model's" in result.reasons[0]
    assert project.registry.live().number == 1


def test_code_counts_through_imports_but_comments_do_not(tmp_path):
    (tmp_path / "task.py").write_text("def f():\n    import helper\n")
    (tmp_path / "helper.py").write_text("from deep import more\n")
    (tmp_path / "unrelated.py").write_text("")
    (tmp_path / "deep").mkdir()
    digests = []
    for text in ("x = 1\n", "x = 1  # One.\n", "x = 2\n"):
        (tmp_path / "deep" / "more.py").write_text(text)
        digests.append(code_digests.task_code(f"{tmp_path}/task.py:T"))
    assert digests[0] == digests[1] != digests[2]
    assert "unrelated.py" not in digests[0]
