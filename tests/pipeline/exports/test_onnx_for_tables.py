"""`export --to onnx` for tables, with the file used as its users will use it."""

import json
import stat

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

from headrace_common.errors import ConfigError
from pipeline.exports.unusual_rows import first_difference
from pipeline.project.exporting import export
from pipeline.workspace.config.loader import load
from tests.outside_models import onnx_churn
from tests.stored.test_release import RELEASE, StoredProject
from tests.support import TINY_TASK, Project, customers

pytestmark = pytest.mark.slow

ROWS = {
    "Spend (€)": np.float32([0.3, np.nan, -1e30, 2, -0.4]),
    "plan": np.array(["pro", "", "never seen", "rare", "basic"], object),
    "visits": np.float32([3, 0, np.nan, 1e9, 7]),
    "prediction": np.float32([1, 0, np.nan, 1, 0]),
    "since": np.array(["2026-01-03", "", "1950-05-05 10:11:12", "soon", "2026-02-01"], object),
}


def exported(project):
    file = project.folder / "model.onnx"
    made = export(load(project.path, ()), "onnx", str(file))
    assert made.written
    assert made.same_rows == made.rows
    return made, file, json.loads(file.with_name("model.onnx.json").read_text())


@pytest.fixture(scope="module")
def blend(tmp_path_factory):
    table, random = customers().rename(columns={"spend": "Spend (€)"}), np.random.default_rng(1)
    table.loc[:3, "plan"], table.loc[10:40, "visits"] = "rare", None
    table["prediction"] = random.random(len(table)) > 0.5
    table["since"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(random.integers(0, 50, 600), "D")
    trees = {"learners": ["trees", "network"], "trees": {"rounds": 20, "leaves": 4, "folds": 1}}
    task = TINY_TASK | trees | {"threshold": 0.2, "min_count": 1}
    project = Project(tmp_path_factory.mktemp("blend"), table, task=task)
    (project.folder / "data.csv").chmod(0o600)
    project.run()
    return project, *exported(project)


def test_the_file_answers_as_the_version_does_for_any_number_of_rows(blend):
    project, _, file, interface = blend
    session, version = onnxruntime.InferenceSession(file), project.served()
    names = {own["column"]: own["name"] for own in interface["inputs"]}
    assert names == {name: name for name in ROWS} | {"prediction": "prediction_input"}
    for count in (0, 1, 5, 1100):
        rows = {name: np.resize(values, count) for name, values in ROWS.items()}
        feed = {names[name]: values for name, values in rows.items()}
        classes, chances = session.run(["prediction", "probabilities"], feed)
        expected = version.predict_canonical(rows)["probabilities"]
        np.testing.assert_allclose(chances, expected, atol=1e-5)
        is_yes = chances[:, interface["classes"].index("yes")] >= 0.2
        assert classes.tolist() == np.where(is_yes, "yes", "no").tolist()


def test_the_file_is_standard_onnx_and_names_its_classes(blend):
    project, _, file, _ = blend
    onnx.checker.check_model(model := onnx.load(file), full_check=True)
    assert {own.domain for own in model.opset_import} == {"", "ai.onnx.ml"}
    metadata = {own.key: own.value for own in model.metadata_props}
    assert json.loads(metadata["classes"]) == project.served().description.dataset.label.classes


def test_a_file_that_names_rare_categories_is_as_private_as_the_data(blend):
    _, made, file, interface = blend
    assert b"rare" in file.read_bytes()
    assert '"plan" in plain text' in made.notes[0]
    assert not file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    assert "rare" not in json.dumps(interface)


def test_a_difference_on_missing_values_alone_is_found(blend):
    version = blend[0].served()

    def with_zero_for_missing(rows):
        return version.predict_canonical(
            {**rows, "Spend (€)": np.nan_to_num(rows["Spend (€)"]) - 9}
        )

    assert first_difference(version.predict_canonical, version, ROWS) is None
    assert first_difference(with_zero_for_missing, version, ROWS) == '"Spend (€)" is nan'


def test_a_version_of_an_earlier_release_is_exported(tmp_path):
    made, _, interface = exported(StoredProject(tmp_path, "trees", RELEASE.with_name("c4767c6")))
    assert made.rows > 0
    assert "zip" in [own["name"] for own in interface["inputs"]]


def test_a_text_column_is_refused_by_name(tmp_path):
    project = StoredProject(tmp_path, "tabular")
    with pytest.raises(ConfigError, match=r'the text in "note"\. .*data\.ignore.*--to mlflow'):
        exported(project)
    assert not list(tmp_path.glob("*onnx*"))


def test_a_submitted_file_is_copied_with_the_way_to_feed_it(project):
    theirs = onnx_churn(project.folder / "theirs.onnx")
    settings = json.loads(project.path.read_text())
    settings["data"]["ignore"] = ["plan"]
    project.path.write_text(json.dumps(settings))
    submitted = project.command("submit", theirs.name, "--test-rows", "unseen")
    assert submitted.returncode == 0, submitted.stderr
    made, file, interface = exported(project)
    assert file.read_bytes() == theirs.read_bytes()
    assert interface["inputs"][0]["columns"] == ["spend", "visits"]
    assert "not built in" in made.notes[0]
