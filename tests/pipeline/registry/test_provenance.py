import itertools

import pytest

from pipeline.registry.provenance import ModelProvenance
from pipeline.workspace.records.input_files import Input
from pipeline.workspace.records.stages import StageRecord

PHOTOS = {"cats/1.png": "aa", "cats/2.png": "bb", "dogs/3.png": "cc"}
COUNT = itertools.count()


def provenance(home="/home", task=(), used=(), files=PHOTOS, examples=None, schema=None):
    """Each has examples of its own, as if another Headrace had written them."""
    task = {"type": f"{home}/task.py:Pets", "words": f"{home}/words.txt", **dict(task)}
    ingredients = {
        "ExampleGen": {"the input files": home, "data.split": {"test": 0.2}},
        "SchemaGen": {"validation.schema": schema},
        "Trainer": {
            "task.rate": 0.1,
            **{f"task.{name}": value for name, value in task.items()},
            "task.type": "task.py:Pets",
            "task.py": "code",
            f"{home}/words.txt": "words",
            **dict(used),
        },
    }
    marks = {"run": "", "fingerprint": examples or str(next(COUNT))}
    stages = {name: StageRecord(ingredients=own, **marks) for name, own in ingredients.items()}
    inputs = [Input(path=f"{home}/photos/{name}", sha256=own) for name, own in files.items()]
    config = {"root": f"{home}/runs", "data": {"path": f"{home}/photos"}, "task": task}
    return ModelProvenance.of(config, stages, inputs)


def repeats(now, then):
    return now.repeats(then, located_inputs=lambda move: "")


@pytest.mark.parametrize(
    "change",
    [
        {"used": {"Headrace's code": "new", "the task's code": "new", "keras": "9.0"}},
        {"used": {"task.rate": 0.5}},
        {"used": {"train.refit": False, "data.split": {"test": 0.2, "gap": 0}}},
        {"task": {"rate": 0.1}},
        {"home": "/mnt/restored"},
        {"files": dict(reversed(PHOTOS.items()))},
    ],
    ids=["code", "a default", "new settings", "a default spelled out", "a move", "order"],
)
def test_what_headrace_chooses_and_where_the_project_lies_do_not_count(change):
    assert repeats(provenance(**change), provenance())


@pytest.mark.parametrize(
    "change",
    [
        {"task": {"rate": 0.5}},
        {"task": {"depth": 3}},
        {"used": {"task.py": "edited"}},
        {"used": {"helper.py": "imported"}},
        {"used": {"/home/words.txt": "edited"}},
        {"used": {"the live model": "other weights"}},
        {"files": {**PHOTOS, "dogs/3.png": "dd"}},
        {"files": {"cats/1.png": "aa", "dogs/2.png": "bb", "dogs/3.png": "cc"}},
        {"schema": "curated"},
    ],
)
def test_what_the_user_changes_makes_another_model(change):
    assert not repeats(provenance(**change), provenance())
    assert not repeats(provenance(), provenance(**change))


def test_a_setting_that_names_another_file_makes_another_model():
    assert not repeats(provenance(task={"words": "/home/other/words.txt"}), provenance())


def test_files_that_were_saved_again_to_the_same_examples_are_the_same_data():
    resaved = provenance(files={**PHOTOS, "dogs/3.png": "dd"}, examples="same")
    assert repeats(resaved, provenance(examples="same"))
