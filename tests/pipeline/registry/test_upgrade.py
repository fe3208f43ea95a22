"""A model that was rolled back stays withdrawn when a later Headrace trains it again."""

import json
import shutil

import pytest

from pipeline.components import example_gen, trainer
from pipeline.registry.promotion import promote
from pipeline.registry.receipts import in_serving_folder
from pipeline.registry.rollback import roll_back
from pipeline.registry.versions import VERSION_FILE, Registry
from pipeline.workspace import code_digests
from pipeline.workspace.metadata.runs import all_runs
from tests import media
from tests.support import Project, ran
from trainer_module.tasks.tabular.settings import TabularSettings

pytestmark = pytest.mark.slow

LENIENT = "gate.tolerance=0.5"


def upgrade(monkeypatch, release):
    """Other code, which writes other bytes for the same examples."""

    def later_code(*arguments):
        return {**code_digests.own_code(*arguments), "Headrace's code": release}

    monkeypatch.setattr(example_gen, "own_code", later_code)
    monkeypatch.setattr(trainer, "own_code", later_code)
    monkeypatch.setattr(example_gen.ExampleGen, "identifying_files", ())


def withdraw_first_as_released_and_collect(project):
    """Version 4 then has only the fingerprint of version 1, of which ML Metadata alone knows."""
    registry = Registry(project.registry.folder, project.root)
    assert project.run(LENIENT, "train.seed=1").version == 2
    roll_back(registry, registry.named("1"), "back", "ann")
    file = roll_back(registry, registry.named("2"), "forth", "ann").folder / VERSION_FILE
    record = json.loads(file.read_text())
    file.write_text(json.dumps({key: value for key, value in record.items() if key != "recipes"}))
    in_serving_folder(registry.folder).unlink()
    first_examples = all_runs(project.root)[0].stages["ExampleGen"].folder
    receipts = project.root.path / "pushed"
    for folder in (receipts, registry.folder / "1", registry.folder / "3", first_examples):
        shutil.rmtree(folder)


def test_a_table_model_of_the_release_stays_withdrawn_until_it_is_promoted(released, monkeypatch):
    withdraw_first_as_released_and_collect(released)
    upgrade(monkeypatch, "0.2")
    defaults = {**TabularSettings().defaults_for_training(), "weight_decay": 0.002}
    monkeypatch.setattr(TabularSettings, "defaults_for_training", lambda _: defaults)
    again = released.run(LENIENT)
    assert (again.verdict, again.version, "Trainer" in ran(again)) == ("unchanged", 4, True)
    assert "rolled back" in again.reasons[0]

    # The next version keeps the recipe, so that the run is no longer needed.
    assert released.run(LENIENT, "train.seed=2").version == 5
    (model,) = released.registry.live().record.withdrawn
    assert released.registry.live().record.recipes[model].given["train.steps"] == 60

    run = next(run for run in all_runs(released.root) if run.id == again.run)
    promoted = promote(released.root, released.registry, run, "it was fine", "ann")
    assert (promoted.number, promoted.record.withdrawn) == (6, [])


def test_an_image_model_stays_withdrawn_in_a_project_that_has_moved(tmp_path, monkeypatch):
    settings = {
        "data": {"path": "photos"},
        "task": {"type": "image_classification", "size": 24, **media.TINY_BACKBONE},
        "train": {"steps": 60, "batch_size": 16, "learning_rate": 0.02, "warmup_steps": 5},
    }
    media.write_class_folders(tmp_path / "here/photos")
    project = Project(tmp_path / "here", **settings)
    assert project.run().version == 1
    withdraw_first_as_released_and_collect(project)
    moved = Project(project.folder.rename(tmp_path / "there"), **settings)
    upgrade(monkeypatch, "0.2")
    again = moved.run(LENIENT)
    assert (again.verdict, again.version, "Trainer" in ran(again)) == ("unchanged", 4, True)
