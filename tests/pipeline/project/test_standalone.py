"""`predict` and `serve` on a version's folder, without its config or root."""

import json
import shutil
import subprocess

import pandas as pd
import pytest

import headrace
from headrace_common.errors import ConfigError
from pipeline.exports.requirements import serving_lock
from pipeline.project import predicting
from pipeline.registry.rollback import roll_back
from pipeline.registry.standalone import StandaloneVersion
from pipeline.registry.version_folder import VERSION_FILE
from pipeline.workspace.storage.digests import folder_digests
from tests.small_install import small_python
from tests.stored.test_release import StoredProject, require_alike
from tests.support import REPOSITORY


@pytest.fixture
def stored(tmp_path):
    (tmp_path / "project").mkdir()
    return StoredProject(tmp_path / "project", "tabular")


@pytest.fixture
def folder(stored, tmp_path):
    return shutil.copytree(stored.registry.folder / "3", tmp_path / "far" / "my [model]")


def test_a_renamed_copy_knows_its_number_unless_an_early_release_wrote_it(stored, folder):
    assert StandaloneVersion.at(stored.registry.folder / "3").number == 3
    assert StandaloneVersion.at(folder).number == 0
    pushed = roll_back(stored.registry, stored.registry.named("2"), "a drill", "us")
    assert headrace.load_version(shutil.copytree(pushed.folder, folder.parent / "2024")).number == 4


@pytest.mark.parametrize("file", ["saved_model.pb", str(VERSION_FILE)])
@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_text("{")])
def test_a_damaged_folder_is_refused_with_the_name_of_the_file(folder, file, harm):
    harm(folder / file)
    with pytest.raises(ConfigError, match=f"is damaged.*{file}"):
        headrace.load_version(folder)


def test_a_folder_that_is_no_version_is_refused_with_advice(stored, folder):
    for above in (stored.folder, stored.root.path, stored.registry.folder):
        with pytest.raises(ConfigError, match="not the folder of a version.*serving/3"):
            headrace.load_version(above)
    with pytest.raises(ConfigError, match="There is no folder"):
        headrace.load_version(folder / "absent")
    shutil.rmtree(folder / "assets.extra")
    with pytest.raises(ConfigError, match="a model that Headrace has not pushed"):
        headrace.load_version(folder)


def test_what_needs_a_config_is_refused(folder):
    with pytest.raises(ConfigError, match="Only these can be set: data.columns"):
        headrace.load_version(folder, {"task.threshold": 0.9})
    with pytest.raises(ConfigError, match="data.decimal"):
        headrace.load_version(folder, {"data.decimal": "!"})
    with pytest.raises(ConfigError, match="--version and --run need a config"):
        predicting.predict(StandaloneVersion.at(folder), "in.csv", "out.csv", version="1")


def test_the_output_harms_neither_the_version_nor_its_training_data(stored, folder):
    record, data = json.loads((folder / VERSION_FILE).read_text()), stored.folder / "data.csv"
    record["config"]["data"]["path"] = str(data)
    (folder / VERSION_FILE).write_text(json.dumps(record))
    for output, problem in ((folder / "out.csv", "belongs to a version"), (data, "training data")):
        with pytest.raises(ConfigError, match=problem):
            predicting.predict(StandaloneVersion.at(folder), "in.csv", str(output))


def test_the_lock_file_for_serving_is_up_to_date_and_has_no_training_library():
    lock = (REPOSITORY / "requirements-serving.lock").read_text()
    assert lock == serving_lock((REPOSITORY / "requirements.lock").read_text())
    names = {line.partition("==")[0] for line in lock.splitlines()}
    assert "tensorflow-cpu" in names
    assert not names & {"tensorflow", "tfx", "tfx-bsl", "apache-beam", "ml-metadata", "boto3"}


@pytest.mark.slow
def test_the_small_install_predicts_from_a_copy_and_explains_what_it_lacks(stored, folder):
    for name in ("input", "output"):
        shutil.copy(stored.folder / stored.recorded[name], folder.parents[1] / f"{name}.csv")
    shutil.rmtree(stored.folder)
    here, before = folder.parents[1], folder_digests(folder.parent)
    lock = (REPOSITORY / "requirements-serving.lock").read_text().splitlines()
    python, environment = small_python(here / "libraries", lock, REPOSITORY)

    def command(*words):
        line = [*python, "-m", "pipeline.cli.main", *words]
        return subprocess.run(line, cwd=here, env=environment, capture_output=True, text=True)

    pd.read_csv(here / "input.csv", dtype=str).to_csv(here / "input.txt", sep="~", index=False)
    done = command("predict", folder, "input.txt", "-o", "again.csv", "--set", "data.separator='~'")
    assert done.returncode == 0, done.stderr
    require_alike(here / "again.csv", here / "output.csv")
    assert folder_digests(folder.parent) == before
    for words in (["run", "model.yaml"], ["predict", folder, "select 1", "-o", "query.csv"]):
        refused = command(*words)
        assert (refused.returncode, "Traceback" in refused.stderr) == (2, False)
        assert "The small install" in refused.stderr
