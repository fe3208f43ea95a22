"""Checks that an estimator gives a row the same prediction alone as in a batch."""

from contextlib import suppress

import numpy as np
import pandas as pd

from trainer_module.estimators.failures import EstimatorError, FailedCallError
from trainer_module.estimators.predictor import Predictor

_BATCH_ROWS, _ROWS_ALONE, _MOST_COLUMNS = 256, 8, 8
_SLACK = 1e-4  # As a share of the predictions' range.
_ADVICE = (
    "A server predicts for single rows, so whatever a step needs from other rows, such as a "
    "median or the list of categories, must be learned in fit."
)


def require_independent_rows(predictor: Predictor, frame: pd.DataFrame) -> None:
    """Tries some training rows, and some that lack a value, which a batch's median may fill.

    One row that differs proves nothing, since rounding can break a tie between two neighbours.
    """
    gappy = [name for name in frame if frame[name].hasnans][:_MOST_COLUMNS]
    spread = np.unique(np.linspace(0, len(frame) - 1, _BATCH_ROWS).astype(int))
    groups = [spread[:_ROWS_ALONE], *(np.flatnonzero(frame[n].isna())[:_ROWS_ALONE] for n in gappy)]
    with suppress(FailedCallError):  # A failure on whole batches has its own message later on.
        for rows in groups:
            together = _answers(predictor, frame.take([*rows, *spread]))
            alone = np.concatenate([_alone(predictor, frame.take([row])) for row in rows])
            gaps = np.abs(alone - together[: len(rows)]).max(axis=1)
            if (gaps > _SLACK * np.ptp(together) + 1e-6 * np.abs(together).max()).sum() > 2:
                problem = "gives a row another prediction alone than in a batch"
                raise EstimatorError(f"{predictor.conventions.origin} {problem}. {_ADVICE}")


def _alone(predictor: Predictor, row: pd.DataFrame) -> np.ndarray:
    try:
        return _answers(predictor, row)
    except FailedCallError as error:
        raise EstimatorError(f"{error}\nIt takes that row in a batch. {_ADVICE}") from error


def _answers(predictor: Predictor, rows: pd.DataFrame) -> np.ndarray:
    return predictor.answers(rows.reset_index(drop=True))
