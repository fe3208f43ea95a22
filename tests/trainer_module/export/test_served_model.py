"""The contract that every runtime meets, shown on versions that a release has stored."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from headrace_common.errors import ConfigError
from pipeline.registry.export_check import BrokenExportError, verify_export
from pipeline.workspace.records.evaluated_rows import read_sample
from tests.estimators import LINEAR, Fitted
from tests.outside_models import Trial, onnx_churn, saved_churn
from tests.support import customers
from trainer_module.data import arrays
from trainer_module.data.tensors import canonical
from trainer_module.export.model_files import DESCRIPTION
from trainer_module.export.runtime import RefusedInputError
from trainer_module.export.served import RUNTIMES, ServedModel

STORED = Path(__file__).parents[2] / "stored"
# For each runtime, projects whose version 1 it runs: one with plain columns, one with arrays.
PROJECTS = {
    "onnx": ["adopted here"],
    "saved_model": ["adopted here"],
    "headrace": ["a971550/tabular.tar.xz", "a971550/segmentation.tar.xz"],
    "estimator": ["fitted here"],  # A stored pickle would hold for only one release of its library.
}


@pytest.fixture(scope="module", params=[(r, p) for r in RUNTIMES for p in PROJECTS[r]], ids=str)
def version(request, tmp_path_factory):
    runtime, project = request.param
    folder = tmp_path_factory.mktemp("stored")
    if project == "adopted here":
        trial = Trial(folder)
        (onnx_churn if runtime == "onnx" else saved_churn)(trial.model)
        trial.adopt(columns=["spend", "visits"] if runtime == "onnx" else None)
        return RUNTIMES[runtime], trial.model, trial.rows[:4]
    if runtime == "estimator":
        fitted = Fitted(folder, LINEAR, customers())
        return RUNTIMES[runtime], fitted.folder, fitted.rows[:4]
    with tarfile.open(STORED / project) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # New in 3.11.4.
        archive.extractall(folder)
    rows, _ = read_sample(min(folder.glob("runs/model/artifacts/Evaluator/*/evaluation/sample")))
    return RUNTIMES[runtime], folder / "runs/model/serving/1", rows[:4]


def as_lists(outputs):
    return {name: np.ravel(values.tolist()).tolist() for name, values in outputs.items()}


def close_to(outputs):
    return {name: pytest.approx(values, abs=1e-4) for name, values in as_lists(outputs).items()}


def test_a_runtime_meets_the_contract(version):
    runtime, folder, rows = version
    model = ServedModel.at(folder)
    assert type(model.runtime) is runtime
    assert ServedModel.at(folder) is model

    outputs = model.predict(rows)
    assert {(type(values), len(values)) for values in outputs.values()} == {(np.ndarray, len(rows))}
    assert model.runtime.warm_up().keys() == outputs.keys()
    classes = {name.encode() for name in model.description.dataset.label.classes}
    if "probabilities" in outputs:
        assert outputs["probabilities"].shape[1] == len(classes)
        assert set(outputs["prediction"]) <= classes
    assert len(model.predict(rows[:0]).get("prediction", [])) == 0

    # A row gets the same outputs alone, by the server's path, and in a fresh process.
    by_row = [{name: values[i] for name, values in outputs.items()} for i in range(len(rows))]
    by_row = [{name: np.array(value) for name, value in row.items()} for row in by_row]
    cells = {c.name: canonical(rows[c.name][1:2], c).to_numpy(False) for c in model.features}
    assert as_lists(model.predict(rows[1:2])) == close_to(by_row[1])
    assert as_lists(model.predict_canonical(cells)) == close_to(by_row[1])
    verify_export(folder, rows, by_row)
    assert model.runtime.warm_up().keys() == outputs.keys()
    by_row[0]["prediction"] = np.zeros((2, 3, 5))
    with pytest.raises(BrokenExportError, match='another "prediction"'):
        verify_export(folder, rows, by_row)

    # Bad input raises the shared error, and not one of the runtime's library.
    with pytest.raises(RefusedInputError):
        model.runtime.run_examples([b"\xff\xfe\x00"])
    for column in (column for column in model.features if column.type == "array"):
        wrong = pa.array([arrays.encode(np.zeros([1] * 7, column.dtype))] * len(rows))
        with pytest.raises(RefusedInputError):
            model.predict(rows.drop_columns(column.name).append_column(column.name, wrong))


def test_an_unknown_runtime_is_named(version, tmp_path):
    description = shutil.copytree(version[1], tmp_path / "1") / DESCRIPTION
    description.write_text(json.dumps(json.loads(description.read_text()) | {"runtime": "later"}))
    with pytest.raises(ConfigError, match='needs the runtime "later"'):
        ServedModel(tmp_path / "1")
