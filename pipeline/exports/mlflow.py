"""`--to mlflow`: a model of the flavor `python_function`, which holds the version and its code."""

import io
import os
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import tifffile
from ruamel.yaml import YAML

from headrace_common.errors import ConfigError
from pipeline.exports.base import Exported, Format, Subject
from pipeline.exports.mlflow_metadata import metadata_of
from pipeline.exports.requirements import copy_code, copy_version, pinned_requirements
from pipeline.serving.batch.data_frames import FramePredictor
from pipeline.workspace.records.layout import ColumnLayout
from trainer_module.data import arrays
from trainer_module.export.runtime import ModelError
from trainer_module.metrics.base import Outputs

# MLflow decides whether to report its use as it is imported, so each import of it comes later.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

LOADER = "pipeline.exports.mlflow_loader"
_CODE = "code"
_ENVIRONMENTS = {"conda": "conda.yaml", "virtualenv": "python_env.yaml"}
_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double"}


class MlflowFormat(Format):
    """Writes each file itself. `save_model` would also copy files from the working folder."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        try:
            self._predictor = FramePredictor(subject.version)
        except ModelError as error:
            raise ConfigError(f"Version {subject.version.number} does not load: {error}") from None
        if subject.description.runtime == "estimator":
            self.notes.append(
                "The estimator is signed. Where another account loads it, put the public key of "
                "the account that trained it in $HEADRACE_TRUSTED_KEYS."
            )

    def write(self, draft: Path) -> None:
        from mlflow import pyfunc
        from mlflow.models import Model
        from mlflow.version import VERSION

        version = self.subject.version
        data = f"data/{version.number}"
        copy_version(self.subject, draft / data)
        copy_code(draft / _CODE)
        pins = pinned_requirements(version, server=False, cpu_only=False)
        _write_environments(draft, [f"mlflow-skinny=={VERSION}", *pins])
        columns = {column.name: column.type for column in self._predictor.columns}
        facts = metadata_of(version) | {"columns": columns}
        model = Model(signature=_signature(self._predictor), metadata=facts)
        pyfunc.add_to_model(
            model, LOADER, data, _CODE, _ENVIRONMENTS["conda"], _ENVIRONMENTS["virtualenv"]
        )
        model.save(str(draft / "MLmodel"))

    @contextmanager
    def opened(self, draft: Path) -> Iterator[Exported]:
        from mlflow import pyfunc

        import_path = sys.path.copy()
        try:
            # As a URI, because MLflow would take a "#" or a ":" in a plain path for part of one.
            model = pyfunc.load_model(draft.absolute().as_uri(), suppress_warnings=True)
        finally:
            sys.path = import_path  # MLflow has put the draft's code first.
        yield _Loaded(model, self._predictor.columns)


class _Loaded(Exported):
    def __init__(self, model: Any, columns: Sequence[ColumnLayout]) -> None:
        self._model, self._columns = model, columns

    def predict(self, rows: pa.RecordBatch) -> Outputs:
        answers = self._model.predict(self._frame(rows), {"raw": True, "accept_data": True})
        return {str(name): _as_output(column) for name, column in answers.items()}

    def call_for(self, row: pa.RecordBatch) -> Callable[[], Any]:
        return partial(self._model.predict, self._frame(row), {"accept_data": True})

    def _frame(self, rows: pa.RecordBatch) -> pd.DataFrame:
        return pd.DataFrame({c.name: _as_given(rows[c.name], c) for c in self._columns})


def _as_given(cells: pa.Array, column: ColumnLayout) -> pd.Series:
    """Turns a column of the examples back into what a user would give."""
    if column.type == "array":
        return pd.Series([arrays.decode(c) if c else None for c in cells.to_pylist()], dtype=object)
    if column.type == "image" and column.band_levels:
        return pd.Series(map(_as_tiff, arrays.of_column(cells)))
    is_utc = column.type == "datetime" and column.zone
    return (cells.cast(pa.timestamp("ms", "UTC")) if is_utc else cells).to_pandas()


def _as_tiff(bands: np.ndarray) -> bytes:
    tifffile.imwrite(file := io.BytesIO(), bands, photometric="minisblack", planarconfig="contig")
    return file.getvalue()


def _as_output(column: pd.Series) -> np.ndarray:
    values = column.to_numpy()
    values = arrays.stacked(list(values)) if isinstance(values[0], np.ndarray) else values
    if not (values.size and isinstance(values.flat[0], str)):
        return values
    return np.frompyfunc(lambda name: name.encode(errors="surrogateescape"), 1, 1)(values)


def _signature(predictor: FramePredictor) -> Any:
    """Names each input, but leaves the types of a table's columns to Headrace's reader.

    MLflow would refuse int64 for a double, a Categorical for a string, and a column that is empty.
    """
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

    inputs = [
        ColSpec("binary" if column.type == "image" else AnyType(), column.name)
        for column in predictor.columns
    ]
    outputs = [ColSpec(_type_of(own.iloc[0]), name) for name, own in predictor.sample().items()]
    params = [ParamSpec("accept_data", "boolean", False), ParamSpec("raw", "boolean", False)]
    if predictor.min_score is not None:
        params.append(ParamSpec("min_score", "double", float(predictor.min_score)))
    return ModelSignature(Schema([*inputs]), Schema([*outputs]), ParamSchema(params))


def _type_of(cell: Any) -> Any:
    from mlflow.types.schema import Array, DataType

    values = np.asarray(cell)
    if values.dtype == object and values.size:
        kind = _type_of(values.flat[0])
    elif values.dtype == np.float32:
        kind = DataType.float
    else:
        kind = DataType[_TYPES.get(values.dtype.kind, "string")]
    for _ in range(values.ndim):
        kind = Array(kind)
    return kind


def _write_environments(folder: Path, pins: Sequence[str]) -> None:
    """Writes the three files from which MLflow's tools build the model's environment."""
    python = platform.python_version()
    (folder / "requirements.txt").write_text("".join(f"{pin}\n" for pin in pins), "utf-8")
    conda = [f"python={python}", "pip", {"pip": list(pins)}]
    contents = {
        "conda": {"name": "headrace", "channels": ["conda-forge"], "dependencies": conda},
        "virtualenv": {
            "python": python,
            "build_dependencies": ["pip"],
            "dependencies": ["-r requirements.txt"],
        },
    }
    for manager, content in contents.items():
        YAML().dump(content, folder / _ENVIRONMENTS[manager])
