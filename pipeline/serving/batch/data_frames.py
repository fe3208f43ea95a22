"""Predicts for pandas DataFrames, with one row of answers for each row that is given."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from headrace_common.errors import ConfigError, DataError
from pipeline.data.tables.formats.data_frames import DataFrameFile
from pipeline.data.validation.schemas import read_schema
from pipeline.data.validation.statistics import Statistics
from pipeline.registry.known_categories import KnownCategories
from pipeline.registry.version_folder import Version
from pipeline.serving.batch.columns import with_predictions
from pipeline.serving.batch.model import Model
from pipeline.serving.batch.screening import ScreenedRows
from pipeline.serving.input_check import InputCheck
from pipeline.serving.screen import Screen
from pipeline.serving.server.protocol import as_bytes
from pipeline.serving.server.requests import BadRequestError, is_base64
from pipeline.serving.server.rows import Converter
from trainer_module.export.served import ServedModel
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.detection import from_score
from trainer_module.metrics.names import SCORE_THRESHOLD

_LOG = logging.getLogger("headrace")


class FramePredictor:
    """A loaded version. It reads tables as `predict` does, and images and arrays as `serve` does.

    Attributes:
        columns: The columns that it needs.
        min_score: The least score of a box that a detector returns, or None for other models.

    Raises:
        ConfigError: The version is damaged, or is not safe to load.
        ModelError: Its model does not load.
    """

    def __init__(self, version: Version) -> None:
        if damaged := version.damaged_files():
            raise ConfigError(f"{version.folder / damaged[0]} is missing or damaged.")
        self._model, self._served = Model.of(version), ServedModel(version.folder)
        self._layout, self._known = self._model.layout, KnownCategories.of(version)
        self._form = self._model.source_type.prediction_form
        self.columns = [c for c in self._layout.columns if c.role == "feature" and not c.is_spare]
        threshold = self._served.description.calibration.get(SCORE_THRESHOLD, 0.0)
        self.min_score = threshold if self._form == "boxes" else None
        self.takes_tables = self._model.source_type.has_plain_columns
        if self.takes_tables:
            self._train = Statistics.read(self._model.statistics)
            self._schema = read_schema(self._model.schema)
            self._screen = Screen(self._layout, self._train, self._schema)

    def predict(
        self,
        frame: pd.DataFrame,
        accept_data: bool = False,
        min_score: float | None = None,
        raw: bool = False,
    ) -> pd.DataFrame:
        """Returns the columns that `headrace predict` adds, under the frame's own index.

        Args:
            frame: A table that has at least `columns`.
            accept_data: Whether to predict even for a table that looks broken.
            min_score: Stands in for a detector's threshold.
            raw: Whether to return the model's own outputs instead, one in each column.

        Raises:
            DataError: The rows cannot be read, or look broken.
        """
        if not len(frame):
            return self.sample()[:0].set_axis(frame.index)
        parts = self._of_table(frame, accept_data) if self.takes_tables else self._of_media(frame)
        try:
            frames = [_as_they_are(own) if raw else self._answers(own, min_score) for own in parts]
        except BadRequestError as error:
            raise DataError(str(error)) from None
        return pd.concat(frames).set_axis(frame.index)

    def sample(self) -> pd.DataFrame:
        """Returns the answers for a made-up row, which show their names and types."""
        return self._answers(self._served.runtime.warm_up(), None)

    def _of_table(self, frame: pd.DataFrame, accept_data: bool) -> Iterator[Outputs]:
        binary = {c.name: frame[c.name].map(_plain) for c in self.columns if c.holds_bytes}
        frame = frame.assign(**binary) if binary else frame
        screened = ScreenedRows(self._layout, self._known, None if accept_data else self._screen)
        check = InputCheck(self._layout, self._train, self._schema, self._known)
        for chunk in screened.of(DataFrameFile(frame, self._layout.options)):
            check.add(chunk.rows)
            yield self._served.predict(chunk.rows)
        if findings := check.findings():
            _LOG.warning("The input is unlike the training data. %s", " ".join(findings))

    def _of_media(self, frame: pd.DataFrame) -> Iterator[Outputs]:
        converter = Converter(self._layout, self._known, self._served.features)
        for start in range(0, len(frame), size := self._served.description.batch_size):
            rows = frame.iloc[start : start + size].astype(object)
            given = {c.name: rows[c.name].where(rows[c.name].notna(), None) for c in self.columns}
            cells = {name: list(map(_plain, own)) for name, own in given.items()}
            yield self._served.predict_canonical(converter.converted(cells, start))

    def _answers(self, outputs: Outputs, min_score: float | None) -> pd.DataFrame:
        if self.min_score is not None:
            return _boxes(from_score(outputs, self.min_score if min_score is None else min_score))
        if self._form != "rows":
            return _as_they_are(outputs)
        label = self._served.description.dataset.label
        return with_predictions({}, outputs, self._layout, label, as_lists=True).to_pandas()


def _plain(cell: Any) -> Any:
    """Turns Parquet's arrays of arrays into nested lists, and JSON's `{"b64": …}` into bytes."""
    is_nested = isinstance(cell, np.ndarray) and cell.dtype == object
    if is_nested or (isinstance(cell, list) and cell and is_base64(cell[0])):
        return list(map(_plain, cell))
    if is_base64(cell):
        return as_bytes(cell, "A value")
    return bytes(cell) if isinstance(cell, bytearray) else cell


def _boxes(outputs: Outputs) -> pd.DataFrame:
    """Gives each image a list in each of the columns that `predict` writes for a box."""
    corners = zip(
        ("xmin", "ymin", "xmax", "ymax"), np.moveaxis(outputs["boxes"], 2, 0), strict=True
    )
    columns = {"prediction": _decoded(outputs["prediction"]), "score": outputs["scores"]}
    are_found = outputs["prediction"] != b""
    return pd.DataFrame(
        {
            name: [own[is_found] for own, is_found in zip(values, are_found, strict=True)]
            for name, values in (columns | dict(corners)).items()
        }
    )


def _as_they_are(outputs: Outputs) -> pd.DataFrame:
    decoded = {name: _decoded(values) for name, values in outputs.items()}
    return pd.DataFrame({name: v if v.ndim == 1 else list(v) for name, v in decoded.items()})


def _decoded(values: np.ndarray) -> np.ndarray:
    """Turns bytes, such as the names of classes, into text."""
    if not (values.size and isinstance(values.flat[0], bytes)):
        return values
    return np.frompyfunc(lambda name: name.decode(errors="surrogateescape"), 1, 1)(values)
