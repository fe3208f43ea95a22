"""The loader module of an exported MLflow model. It runs in the process that loads the model."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from headrace_common.errors import DataError
from pipeline.registry.version_folder import Version
from pipeline.serving.batch.data_frames import FramePredictor


class LoadedVersion:
    """What `mlflow.pyfunc` calls, once it has checked the input against the signature."""

    def __init__(self, folder: Path) -> None:
        self._predictor = FramePredictor(Version(folder))

    def predict(self, frame: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            return self._predictor.predict(frame, **params or {})
        except DataError as error:
            # MLflow's server tells its client the cause only for MLflow's own exceptions.
            cause = str(error).replace("Nothing was written. ", "")
            cause = cause.replace("use --accept-data", "set the param accept_data")
            raise MlflowException.invalid_parameter_value(cause) from None


def _load_pyfunc(data_path: str) -> LoadedVersion:
    """MLflow looks for a function of this name."""
    return LoadedVersion(Path(data_path))
