"""Exports a project's live version to MLflow, and loads it in the test's own process."""

import sys

import pandas as pd

from pipeline.project.exporting import export
from pipeline.workspace.config.loader import load


def exported(project):
    """Returns the loaded model, after checking that it answers every test row as the version."""
    from mlflow import pyfunc

    result = export(load(project.path), "mlflow", str(project.folder / "exported"))
    assert result.written
    assert result.same_rows == result.rows > 0
    import_path = sys.path.copy()
    model = pyfunc.load_model(str(project.folder / "exported"), suppress_warnings=True)
    sys.path = import_path
    return model


def added_by_predict(project, name="data.csv"):
    """Returns the columns that `headrace predict` adds to a table."""
    written = pd.read_parquet(project.predict(project.folder / name, "_predicted.parquet"))
    return written.iloc[:, len(pd.read_csv(project.folder / name).columns) :]
