"""A few made-up rows with an estimator's answers, to warm it up and to try it after an upgrade."""

from typing import Self

import numpy as np
import pandas as pd

from headrace_common.base_models import Record
from trainer_module.data.dataset import Column
from trainer_module.estimators.failures import EstimatorError
from trainer_module.estimators.frames import Cells
from trainer_module.estimators.predictor import Predictor

_ROWS = 16
_FEWEST_ROWS_OF_A_CATEGORY, _MOST_CATEGORIES = 5, 4
_TEXTS = ["a made-up text", "this is not one of the rows"]


class Probe(Record):
    """Quantiles and common categories in random combinations, so it holds no row of the data."""

    columns: dict[str, list[float] | list[str]]
    answers: list[float]

    @classmethod
    def of(cls, predictor: Predictor, frame: pd.DataFrame) -> Self | None:
        """Returns None if the estimator refuses such rows, as one that parses a text may."""
        random = np.random.default_rng(0)
        columns = {
            c.name: random.permutation(np.resize(_typical(frame[c.name], c), _ROWS)).tolist()
            for c in predictor.features
        }
        try:
            return cls(columns=columns, answers=_answers(predictor, _as_cells(columns)).tolist())
        except EstimatorError:
            return None

    @property
    def cells(self) -> Cells:
        return _as_cells(self.columns)

    def is_repeated_by(self, predictor: Predictor) -> bool:
        slack = 1e-4 * np.ptp(self.answers)
        return np.allclose(_answers(predictor, self.cells), self.answers, rtol=1e-6, atol=slack)


def _typical(values: pd.Series, column: Column) -> list[float] | list[str]:
    if column.type == "text":
        return _TEXTS
    if column.type == "category":
        counts = values.value_counts()[:_MOST_CATEGORIES]
        return list(counts.index[counts >= _FEWEST_ROWS_OF_A_CATEGORY]) or [""]
    found = values.quantile((np.arange(_ROWS) + 0.5) / _ROWS, interpolation="nearest")
    return list(map(str, found.to_numpy())) if column.type == "datetime" else found.tolist()


def _as_cells(columns: dict[str, list[float] | list[str]]) -> Cells:
    return {name: pd.Series(values).to_numpy() for name, values in columns.items()}


def _answers(predictor: Predictor, cells: Cells) -> np.ndarray:
    outputs = predictor.outputs(cells)
    return outputs.get("probabilities", outputs["prediction"]).ravel()
