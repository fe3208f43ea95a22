"""The runtime for a team's scikit-learn estimator, and the function that exports one."""

import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import Message
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

from headrace_common.errors import HeadraceError, SettingError
from headrace_common.progress import watcher
from trainer_module.data.dataset import Column, Dataset
from trainer_module.data.tensors import canonical_cells, dtype_of
from trainer_module.data.tokens import masked
from trainer_module.estimators import storing
from trainer_module.estimators.failures import EstimatorError, FailedCallError
from trainer_module.estimators.frames import Cells
from trainer_module.estimators.predictor import Predictor
from trainer_module.estimators.probe import Probe
from trainer_module.estimators.row_independence import require_independent_rows
from trainer_module.estimators.signing import trusted_keys
from trainer_module.export.model_files import DESCRIPTION, ModelDescription
from trainer_module.export.runtime import ModelError, RefusedInputError, Runtime
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.names import THRESHOLD

if TYPE_CHECKING:
    from trainer_module.tasks.supervised import SupervisedTask

_BATCH_ROWS = 4096
_VOCABULARY_FILE = Path("assets", "tokens")
_LONGEST_MESSAGE = 400


class _FailedError(ModelError, HeadraceError):
    """A command shows it without a traceback, because its message has the user's line."""


def export_estimator(
    predictor: Predictor, dataset: Dataset, frame: pd.DataFrame, code: Path, folder: Path
) -> None:
    """Writes the model. `frame` has the training rows, and `code` is the user's file's folder."""
    require_independent_rows(predictor, frame)
    storing.store(predictor, Probe.of(predictor, frame), code, folder)
    # With these hashes, the server does not take a rare category for a misspelling of another.
    tokens = (
        f"{column.name}={masked(value)}\n"
        for column in dataset.features("category")
        if not column.is_identifier
        for value in frame[column.name].dropna().unique()
    )
    (folder / _VOCABULARY_FILE).write_text("".join(tokens), encoding="utf-8")
    threshold = predictor.conventions.threshold
    ModelDescription(
        dataset=dataset.model_copy(update={"shards": []}),
        batch_size=_BATCH_ROWS,
        calibration={} if threshold is None else {THRESHOLD: threshold},
        runtime="estimator",
    ).write(folder / DESCRIPTION)


class EstimatorRuntime(Runtime):
    """Unpickles an estimator that a trusted key has signed, and calls it with a DataFrame."""

    def __init__(
        self, folder: Path, features: Sequence[Column], trusted: Collection[str] | None = None
    ) -> None:
        try:
            loaded = storing.load(folder, features, trusted or trusted_keys())
        except EstimatorError as error:
            raise _FailedError(f"The estimator in {folder} is not loaded: {error}") from error
        self._predictor, self._probe, remark = loaded
        if remark:
            watcher().noted(f"The estimator in {folder} {remark}")

    def run(self, columns: Mapping[str, np.ndarray]) -> Outputs:
        try:
            return self._predictor.outputs(columns)
        except EstimatorError as error:
            kind = RefusedInputError if isinstance(error, FailedCallError) else _FailedError
            message = textwrap.shorten(str(error), _LONGEST_MESSAGE, placeholder="…")
            if isinstance(error.__cause__, ImportError):
                advice = "Import your own modules at the top of the file, so that they are stored."
                raise _FailedError(f"{message}. {advice}") from error
            raise kind(message) from error

    def signatures(self) -> Mapping[str, Message]:
        def described(dtype: tf.DType, shape: Sequence[int]) -> dict[str, Any]:
            dimensions = tf.TensorShape([None, *shape]).as_proto()
            return {"dtype": dtype.as_datatype_enum, "tensor_shape": dimensions}

        inputs = {c.name: described(dtype_of(c), ()) for c in self._predictor.features}
        outputs = {
            name: described(tf.as_dtype(values.dtype), values.shape[1:])
            for name, values in self.warm_up().items()
        }
        method = tf.saved_model.PREDICT_METHOD_NAME
        return {"serving_default": SignatureDef(inputs=inputs, outputs=outputs, method_name=method)}

    def warm_up(self) -> Outputs:
        if self._probe:
            return self.run({name: values[:1] for name, values in self._probe.cells.items()})
        if not (classes := self._predictor.conventions.classes):
            return {"prediction": np.zeros(1)}  # Callers read only the names, types and shapes.
        first = np.array([classes[0].encode()], object)
        return {"prediction": first, "probabilities": np.eye(1, len(classes))}

    @classmethod
    def store_warm_up(cls, folder: Path, features: Sequence[Column], row: pa.RecordBatch) -> None:
        """Stores nothing. Most estimators refuse a row without values, so the probe is used."""

    @classmethod
    def store_decision(cls, folder: Path, task: "SupervisedTask") -> None:
        try:
            manifest = storing.signed_manifest(folder, trusted_keys())
        except EstimatorError as error:
            raise _FailedError(f"The estimator in {folder} is not loaded: {error}") from error
        if manifest.conventions.method == "predict" and task.settings.threshold != "auto":
            problem = "needs an estimator that has predict_proba or decision_function."
            raise SettingError("task.threshold", problem)
        decision = {"threshold": task.calibration.get(THRESHOLD), "costs": task.served_costs()}
        conventions = manifest.conventions.model_copy(update=decision)
        storing.sign(manifest.model_copy(update={"conventions": conventions}), folder)

    @classmethod
    def run_in_isolation(
        cls,
        folder: Path,
        features: Sequence[Column],
        rows: Sequence[pa.RecordBatch],
        run_elsewhere: Callable[..., Any],
    ) -> list[dict[str, Outputs]]:
        calls = [
            canonical_cells(row, features)
            if any(row[c.name][0].is_valid for c in features)
            else None
            for row in rows
        ]
        try:
            return run_elsewhere(_answers, folder.absolute(), features, trusted_keys(), calls)
        except ChildProcessError as error:
            raise ModelError(str(error).rstrip(".")) from error


def _answers(
    folder: Path, features: Sequence[Column], trusted: set[str], calls: Sequence[Cells | None]
) -> list[dict[str, Outputs]]:
    """Loads and calls the estimator. None stands for a row without values, which is not tried."""
    runtime = EstimatorRuntime(folder, features, trusted)
    runtime.warm_up()
    return [{"estimator": runtime.run(cells)} if cells else {} for cells in calls]
