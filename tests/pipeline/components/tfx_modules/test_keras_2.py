"""A project for Keras 2 runs, although TFX itself no longer runs it."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from headrace_common.errors import UserCodeError
from tests.support import Project, customers, ran, summary

pytestmark = pytest.mark.slow

TASK = {
    "type": "tfx",
    "transform": "shop/models/transform.py",
    "trainer": "shop/models/trainer.py",
    "custom_config": {"plans": 3, "rate": 0.05},
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras_2") / "project"
    shutil.copytree(Path(__file__).with_name("keras_2_project"), folder)
    # The vocabulary puts the frequent class first, which here is the last by the alphabet.
    table = customers().replace({"churn": {"no": "stayed", "yes": "left"}})
    train = {"steps": 70, "refit": True}
    project = Project(folder, table, task=TASK | {"positive": "left"}, train=train)
    project.first = project.run()
    project.given = json.loads(project.output("Trainer", "model_run/files/given.json").read_text())
    project.training_rows = len(project.examples("train"))
    return project


def test_the_version_of_keras_and_sparse_inputs_need_no_setting(shop):
    assert "sparse inputs" in summary(shop.first, "Transform")
    assert "Keras 2" in summary(shop.first, "Trainer")
    assert shop.given == {"steps": 70, "rows": shop.training_rows}


def test_the_refit_is_served_with_the_classes_in_the_vocabularys_order(shop):
    assert (shop.first.verdict, "Refitter" in ran(shop.first)) == ("pushed", True)
    predicted = pd.read_csv(shop.predict(shop.folder / "data.csv", "../out.csv"))
    assert (predicted["prediction"] == pd.read_csv(shop.folder / "data.csv")["churn"]).mean() > 0.8


def test_what_the_module_writes_stays_out_of_the_project(shop):
    assert not [*shop.folder.glob("given.json"), *shop.folder.glob("shop/**/__pycache__")]


def test_an_edit_to_a_file_that_run_fn_reads_reruns_it_and_the_error_has_its_line(shop):
    live = shop.registry.live().number
    (shop.folder / "sizes.json").write_text('{"width": 8}')

    with pytest.raises(UserCodeError) as raised:
        shop.run()

    assert str(raised.value).splitlines() == [
        "run_fn in trainer.py failed:",
        f'  File "{shop.folder}/shop/models/trainer.py", line 35, in run_fn',
        '    model = _model(json.loads(Path("sizes.json").read_text())["units"])',
        "KeyError: 'units'",
    ]
    assert len(list((shop.root.artifacts / "Transform").iterdir())) == 1
    assert shop.registry.live().number == live
