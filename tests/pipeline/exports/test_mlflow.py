"""`export --to mlflow`, mostly on versions that earlier releases stored."""

import base64
import json
import os
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations
from pandas.testing import assert_frame_equal

from headrace_common.errors import ConfigError
from pipeline.data.tables.formats.data_frames import DataFrameFile
from pipeline.data.tables.reader import read
from pipeline.exports.mlflow_metadata import with_valid_names
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.records.layout import ColumnLayout, Layout
from tests.estimators import LINEAR, write_code
from tests.mlflow_models import added_by_predict, exported
from tests.outside_models import onnx_churn
from tests.stored.commands import command
from tests.stored.test_release import StoredProject
from tests.support import Project, customers
from trainer_module.data.arrays import decode
from trainer_module.export.runtime import ModelError


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    project = StoredProject(tmp_path_factory.mktemp("a #b"), "tabular")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        patch.setattr("socket.socket.connect", lambda *_: pytest.fail("It contacted a host."))
        before = set(os.listdir())
        project.model = exported(project)
        project.new_files = set(os.listdir()) - before
    project.table = pd.read_csv(project.folder / "data.csv")
    project.expected = added_by_predict(project)
    return project


def posted(model, body, content_type="application/json"):
    """Calls the handler of `mlflow models serve`."""
    answer = invocations(body, content_type, model, model.metadata.get_input_schema())
    return pd.DataFrame(json.loads(answer.response)["predictions"])


FORMS = {
    "as it is read": lambda t: t,
    "in another order": lambda t: t.iloc[:, ::-1].drop(columns="churn").assign(other=[{}] * len(t)),
    "with nullable types": lambda t: t.convert_dtypes(),
    "with Arrow's types": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "with categoricals": lambda t: t.astype("category"),
    "with timestamps": lambda t: t.assign(joined=pd.to_datetime(t["joined"])),
    "with floats": lambda t: t.astype({"visits": float, "member": float}),
    "as text": lambda t: t.astype(str),
    "mixed": lambda t: t.astype(object).mask((t.notna().T & (t.index % 2 == 0)).T, t.astype(str)),
    "with one index for all": lambda t: t.set_axis(["same"] * len(t)),
    "with two levels": lambda t: t.set_index(["clerk", "worth"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_data_frame_gets_what_predict_writes(stored, form):
    given = FORMS[form](stored.table)
    assert_frame_equal(stored.model.predict(given), stored.expected.set_axis(given.index))


@pytest.mark.parametrize("rows", [0, 1])
def test_few_rows_in_which_a_column_is_empty(stored, rows):
    given = pd.read_csv(stored.folder / "data.csv", nrows=rows)
    assert given["zip code"].isna().all()
    assert_frame_equal(stored.model.predict(given), stored.expected[:rows], check_index_type=False)


@pytest.mark.parametrize("form", ["split", "records", "csv"])
def test_the_scoring_server_answers_alike(stored, form):
    if form == "csv":
        answers = posted(stored.model, stored.table.to_csv(index=False), "text/csv")
    else:
        body = f'{{"dataframe_{form}": {stored.table.to_json(orient=form)}}}'
        answers = posted(stored.model, body)
    assert_frame_equal(answers, stored.expected, check_dtype=False)


def test_bad_input_is_refused_with_its_cause(stored):
    with pytest.raises(MlflowException, match=r"missing inputs \['plan'\]"):
        stored.model.predict(stored.table.drop(columns="plan"))
    with pytest.raises(MlflowException, match='"many" is not a number'):
        stored.model.predict(stored.table[:1].assign(visits="many"))
    broken = stored.table.assign(visits=stored.table["visits"] * 10_000)
    with pytest.raises(MlflowException, match="(?s)visits.*set the param accept_data"):
        stored.model.predict(broken)
    assert len(stored.model.predict(broken, {"accept_data": True})) == len(broken)


def test_it_has_its_signature_metrics_and_lineage_and_no_row(stored):
    model, record = stored.model.metadata, stored.registry.live().record
    assert model.get_input_schema().input_names() == list(
        stored.table.columns[[0, 1, 2, *range(4, 9)]]
    )
    outputs = {spec.name: spec.type.name for spec in model.get_output_schema()}
    assert outputs == {
        "prediction": "string",
        "probability_no": "float",
        "probability_yes": "float",
    }
    assert model.metadata["metrics"] == record.metrics
    assert model.metadata["params"]["train.steps"] == "20"
    tags = model.metadata["tags"]
    assert (tags["headrace.version"], tags["headrace.run"]) == ("3", record.run)
    assert "data.csv sha256:" in tags["headrace.input.1"]
    assert stored.new_files == {"exported"}
    files = [file for file in (stored.folder / "exported").rglob("*") if file.is_file()]
    content = b"".join(file.read_bytes() for file in files if file.suffix != ".py")
    assert [
        note for note in stored.table["note"].dropna() if " " in note and note.encode() in content
    ] == []
    pins = (stored.folder / "exported/requirements.txt").read_text().splitlines()
    assert {pin.partition("==")[0] for pin in pins} >= {"mlflow-skinny", "pandas", "pyarrow"}
    assert not any(pin.startswith(("headrace", "tfx")) for pin in pins)


def test_a_damaged_copy_does_not_load(stored, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # This restores the path, to which MLflow adds.
    copy = shutil.copytree(stored.folder / "exported", tmp_path / "copy")
    (copy / "data/3/assets/tokens").write_text("")
    with pytest.raises(ConfigError, match="tokens is missing or damaged"):
        pyfunc.load_model(str(copy), suppress_warnings=True)


def test_a_float_among_texts_keeps_its_point_where_the_mark_is_a_comma():
    layout = Layout(columns=[ColumnLayout(name="price", type="number", decimal=",")])
    file = DataFrameFile(pd.DataFrame({"price": ["1.200,5", 1.125, 3, None]}), ReadOptions())
    [chunk] = read(file, layout, for_prediction=True)
    assert chunk.rows["price"].to_pylist() == [1200.5, 1.125, 3, None]


def test_names_that_mlflow_refuses_are_replaced_and_stay_apart():
    named = with_valid_names({"ap_a&b": 1, "ap_a/b": 2, "ap_a_b": 3, "ap_é 1": 4})
    assert named == {"ap_a_b_2": 1, "ap_a_b_3": 2, "ap_a_b": 3, "ap_é 1": 4}


def images_in(folder):
    files = sorted(folder.iterdir())
    return pd.DataFrame({"image": [f.read_bytes() for f in files]}, [f.name for f in files])


@pytest.mark.slow
@pytest.mark.parametrize("task", ["image_classification", "embedding", "detection"])
def test_images_get_what_predict_writes(task, tmp_path):
    project = StoredProject(tmp_path, task)
    model, source = exported(project), tmp_path / project.recorded["input"]
    written = pd.read_parquet(project.predict(source, "again.parquet")).set_index("file")
    answers = model.predict(given := images_in(source))
    assert list(answers) == model.metadata.get_output_schema().input_names()
    records = [{"image": base64.b64encode(image).decode()} for image in given["image"]]
    served = posted(model, json.dumps({"dataframe_records": records}))
    assert served["prediction"].tolist() == [np.array(p).tolist() for p in answers["prediction"]]
    if task == "detection":
        answers = answers.explode(list(answers))
        assert not model.predict(given, {"min_score": 1.0})["score"].map(len).any()
    assert_frame_equal(answers, written, check_dtype=False, check_names=False)
    with pytest.raises(MlflowException, match="Row 0.*not an image"):
        model.predict(pd.DataFrame({"image": [b"text"]}))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["segmentation", "video_prediction"])
def test_arrays_get_what_the_version_answers(task, tmp_path):
    project = StoredProject(tmp_path, task)
    model = exported(project)
    shard = next(project.root.path.rglob("examples/**/*.parquet"))
    rows = pd.read_parquet(shard)[model.metadata.get_input_schema().input_names()][:2]
    expected = project.served().predict(pa.record_batch(rows))
    lists = rows.map(lambda cell: decode(cell).tolist()).to_dict("records")
    served = posted(model, json.dumps({"dataframe_records": lists}))
    for answers in (model.predict(rows.map(decode)), served):
        assert set(answers) == set(np.load(tmp_path / "predicted/a.npz"))
        for name, values in expected.items():
            np.testing.assert_allclose(answers[name].tolist(), values, atol=1e-5)


@pytest.mark.slow
def test_an_estimator_loads_only_where_its_key_is_trusted(tmp_path, monkeypatch):
    write_code(tmp_path, LINEAR)
    table = customers().assign(churn=lambda t: (t["churn"] == "yes").astype(int))
    project = Project(tmp_path, table, task={"type": "estimator", "estimator": "mine.py:make"})
    project.run()
    assert_frame_equal(exported(project).predict(table), added_by_predict(project))
    secret = os.environ["HEADRACE_SIGNING_KEY"].encode()
    files = [file for file in (tmp_path / "exported").rglob("*") if file.is_file()]
    assert not any(secret in file.read_bytes() for file in files)
    monkeypatch.setenv("HEADRACE_SIGNING_KEY", "the key of another account altogether")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises((ModelError, ConfigError), match="HEADRACE_TRUSTED_KEYS"):
        pyfunc.load_model(str(tmp_path / "exported"), suppress_warnings=True)


@pytest.mark.slow
def test_a_submitted_model_needs_only_the_columns_that_it_takes(tmp_path):
    project = Project(tmp_path, table := customers(), signature={"columns": ["spend", "visits"]})
    command(project, "submit", str(onnx_churn(tmp_path)), "--test-rows", "unseen")
    answers = exported(project).predict(table[["visits", "spend"]])
    assert_frame_equal(answers, added_by_predict(project))
