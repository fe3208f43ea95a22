"""`gc` on a root at `.`, in which three runs have trained and pushed."""

import json
import shutil
from pathlib import Path

import pytest

from headrace_common.progress import watched_by
from pipeline.project import releasing
from pipeline.registry.retention import Rule
from pipeline.registry.versions import Registry
from pipeline.workspace.config.loader import load
from pipeline.workspace.metadata.runs import all_runs
from pipeline.workspace.records.root import Root
from tests.files import write
from tests.support import TINY_TRAIN, Notes, Project, customers

pytestmark = pytest.mark.slow

OTHER = ("name=other", "push.path=elsewhere")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The first run has another name and serving folder. A last one only reads the data."""
    train = {**TINY_TRAIN, "steps": 40}
    project = Project(
        tmp_path_factory.mktemp("gc"), customers(), root=".", train=train, gate={"tolerance": 0.5}
    )
    assert project.run(*OTHER).verdict == "pushed"
    for seed in (1, 2):
        assert project.run(f"train.seed={seed}").verdict == "pushed"
    project.write(customers(seed=1))
    project.run(through="ExampleGen")
    return project, shutil.copytree(project.folder, tmp_path_factory.mktemp("copy") / "project")


@pytest.fixture
def project(trained):
    project, copy = trained
    shutil.rmtree(project.folder)
    shutil.copytree(copy, project.folder)
    return project


def gc(project, *overrides):
    with watched_by(notes := Notes()):
        rule = Rule(runs=1, versions=1, days=0)
        removed = releasing.gc(load(project.path, overrides), rule, dry_run=False).removed
    return set(map(Path, removed)), str(notes)


def outputs_by_run(project):
    runs = all_runs(Root(project.folder))
    return [{stage.folder for stage in run.stages.values() if stage.record} for run in runs]


def test_only_what_no_pipeline_of_the_root_needs_goes(project):
    other, superseded, live, _ = outputs_by_run(project)
    removed, notes = gc(project)
    assert removed == (superseded - other - live) | {project.folder / "training/002"}
    assert not any(folder.exists() for folder in removed)
    assert not notes


def test_a_users_files_stay_wherever_they_are(project):
    _, superseded, live, _ = outputs_by_run(project)
    (model,) = (folder for folder in superseded - live if folder.parent.name == "Trainer")
    names = [
        "training/cats/1.jpg",
        "training/2024/training.json",
        "training/002/notes.txt",
        "parts/bolts/list.csv",
        f"parts/{'a1' * 12}/train.parquet",
        "artifacts/pottery/vase/photo.jpg",
        "artifacts/Trainer/mine/weights.h5",
        "serving/0/saved_model.pb",
        "runs/marathon/config.json",
    ]
    files = [write(project.folder / name) for name in names]
    files += [write(project.folder / f"parts/{'b2' * 12}/part.json", '{"name": "bolt"}')]
    files += [shutil.copytree(model, model.with_name("c3" * 12)), write(model / "model/card.md")]
    removed, notes = gc(project)
    assert {folder.parent.name for folder in removed} == {"Evaluator"}
    assert all(file.exists() for file in files)
    assert f"Kept {model}: Headrace did not write model/card.md." in notes


def test_a_version_goes_unless_a_user_has_added_to_it(project):
    serving = project.folder / "serving"
    for copy, source in (("3", "1"), ("4", "2")):
        shutil.copytree(serving / source, serving / copy)
    write(serving / "2/README.md")
    gc(project)
    assert [version.number for version in Registry(serving).versions()] == [2, 3, 4]


def test_without_the_metadata_nothing_is_known_to_be_dispensable(project):
    (project.folder / "metadata.sqlite").unlink()
    removed, notes = gc(project)
    assert not removed
    assert "missing from ML Metadata, so gc kept" in notes


def test_each_live_version_names_its_own_outputs(project):
    """The runs that made them are neither among the latest nor in the metadata."""
    other, _, live, _ = outputs_by_run(project)
    (project.folder / "metadata.sqlite").unlink()
    project.write(customers())
    for overrides in (OTHER, ("train.seed=2",)):
        project.run(*overrides, through="Transform")
    project.write(customers(seed=2))
    for overrides in (OTHER, ()):
        project.run(*overrides, through="ExampleGen")
    gc(project)
    assert all(folder.exists() for folder in other | live)
    assert (project.folder / "training/001").exists()


def test_the_run_of_a_live_version_whose_record_is_damaged_is_kept(project):
    live = outputs_by_run(project)[2]
    write(project.folder / "serving/2/assets.extra/version.json", "{")
    gc(project)
    assert all(folder.exists() for folder in live)


def test_what_a_setting_names_is_kept(project):
    start = {"checkpoint": "training/002/checkpoints/step-00000040"}
    removed, _ = gc(project, f"train.init_from={json.dumps(start)}")
    assert {folder.parent.name for folder in removed} == {"Trainer", "Evaluator"}


def test_a_damaged_output_is_made_again_and_a_users_file_in_it_is_kept(project):
    (examples,) = outputs_by_run(project)[-1]
    (examples / "examples/dataset.json").unlink()
    write(examples / "examples/notes.txt")
    project.run(through="ExampleGen")
    assert (examples / "examples/dataset.json").exists()
    kept = [file.name for file in examples.parent.glob("*.kept-*/**/*.*")]
    assert kept == ["notes.txt"]
