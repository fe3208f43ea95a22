"""Calls a fitted estimator, checks what it returns, and makes a model's outputs of that."""

import threading
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from joblib import parallel_config
from numpy.typing import ArrayLike

from headrace_common.base_models import Record
from trainer_module.data.dataset import Column
from trainer_module.estimators.failures import EstimatorError, FailedCallError, Origin
from trainer_module.estimators.frames import Cells, LabelValue, as_given, frame_of, rows_by_dtypes
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.costs import CostMatrix

_SLACK_OF_A_SUM = 0.01
_FEWEST_ROWS_FOR_THREADS = 256


class Conventions(Record):
    """The form in which an estimator was given its data, and how its answers are read."""

    origin: Origin
    sklearn_config: dict[str, str | bool] = {}
    """What the user's code may have chosen with `sklearn.set_config`, which no pickle holds."""
    words: dict[str, tuple[str, str]] = {}
    """The words for false and for true in each boolean column that it gets as words."""
    categories: dict[str, list[str]] = {}
    """The values of each column that it gets with the dtype `category`."""
    dtypes: dict[str, str] = {}
    """The columns that it gets as `int64` or `bool`, in the rows where they have such a value."""
    classes: list[str] = []
    labels: dict[str, LabelValue] = {}
    """What stood for each class in `fit`, in the order of the estimator's own `classes_`."""
    are_numbered: bool = False
    """Whether those are the numbers from 0, because it refused the classes' own spelling."""
    method: Literal["predict_proba", "decision_function", "predict"] = "predict"
    """The method from which the probabilities are made."""
    scaling: tuple[float, float] = (1.0, 0.0)
    """The slope that turns scores into logits, and the last class's intercept."""
    class_weights: list[float] = []
    """The weights that it was fitted with, if the probabilities are to undo them."""
    positive: str | None = None
    threshold: float | None = None
    """The probability from which `positive` is predicted. Without one, `predict` decides."""
    costs: CostMatrix = CostMatrix()
    """The costs by which one of more than two classes is predicted, if there are any."""


class Predictor:
    """A fitted estimator. Threads take turns, since a user's transformer may not be thread-safe."""

    def __init__(
        self, estimator: Any, conventions: Conventions, features: Sequence[Column]
    ) -> None:
        self.estimator, self.conventions, self.features = estimator, conventions, features
        self._lock = threading.Lock()

    def but(self, **changes: Any) -> "Predictor":
        """Returns the same estimator with some other conventions."""
        return Predictor(self.estimator, self.conventions.model_copy(update=changes), self.features)

    def outputs(self, cells: Cells) -> Outputs:
        """Returns what `Runtime.run` describes. Raises `EstimatorError` if the estimator fails."""
        frame, how = frame_of(cells, self.features), self.conventions
        if not how.classes:
            return {"prediction": self._numbers("predict", frame, 1)[:, 0]}
        probabilities = self.probabilities(self.scores(frame))
        if how.threshold is None or how.positive is None:
            chosen = (
                how.costs.cheapest(probabilities) if how.costs.extras else self._predicted(frame)
            )
        else:
            positive = how.classes.index(how.positive)
            chosen = np.where(probabilities[:, positive] >= how.threshold, positive, 1 - positive)
        names = np.array([name.encode() for name in how.classes], object)
        return {"prediction": names[chosen], "probabilities": probabilities}

    def answers(self, frame: pd.DataFrame) -> np.ndarray:
        """Returns a row of numbers for each row: the estimator's scores, or its prediction."""
        has_classes = self.conventions.classes
        return self.scores(frame) if has_classes else self._numbers("predict", frame, 1)

    def scores(self, frame: pd.DataFrame) -> np.ndarray:
        """Returns the estimator's scores, with a column for each class that it was fitted on."""
        method, count = self.conventions.method, len(self.conventions.labels)
        if method == "predict":
            return (self._predicted(frame)[:, None] == self._fitted_classes).astype(float)
        if method == "decision_function" and count == 2:
            return np.pad(self._numbers(method, frame, 1), [(0, 0), (1, 0)])
        scores = self._numbers(method, frame, count)
        is_off = (abs(scores.sum(axis=1) - 1) > _SLACK_OF_A_SUM).any() or (scores < 0).any()
        if method == "predict_proba" and is_off:
            raise self._unusable(method, "rows that are not probabilities which add up to 1")
        return scores

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Converts `scores` to the probability of each of the label's classes."""
        how = self.conventions
        if how.method != "predict_proba":
            logits = how.scaling[0] * scores
            logits[:, -1] += how.scaling[1]
            scores = np.exp(logits - logits.max(axis=1, keepdims=True))
        found = np.zeros((len(scores), len(how.classes)))
        found[:, self._fitted_classes] = scores
        if how.method == "predict_proba" and not how.class_weights:
            return found
        found /= how.class_weights or 1
        return found / found.sum(axis=1, keepdims=True)

    @property
    def _fitted_classes(self) -> np.ndarray:
        positions = {name: position for position, name in enumerate(self.conventions.classes)}
        return np.array([positions[name] for name in self.conventions.labels])

    def _predicted(self, frame: pd.DataFrame) -> np.ndarray:
        """Returns the position of each row's predicted class."""
        rows, distinct = pd.factorize(self._call("predict", frame, 1)[:, 0], use_na_sentinel=False)
        labels = list(self.conventions.labels.values())
        try:
            return self._fitted_classes[positions_in(labels, distinct)][rows]
        except KeyError as error:
            raise self._unusable("predict", f"{error}, which is not one of the classes") from None

    def _numbers(self, method: str, frame: pd.DataFrame, width: int) -> np.ndarray:
        try:
            found = self._call(method, frame, width).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise self._unusable(method, f"something other than numbers ({error})") from None
        if count := int((~np.isfinite(found)).any(axis=1).sum()):
            what = f"NaN or infinity for {count:,} of {len(found):,} rows"
            raise FailedCallError(str(self._unusable(method, what)))
        return found

    def _call(self, method: str, frame: pd.DataFrame, width: int) -> np.ndarray:
        groups = rows_by_dtypes(frame, self.conventions.dtypes)
        if len(groups) == 1:
            return self._call_once(method, frame, width)
        parts = (frame.take(rows).reset_index(drop=True) for rows in groups)
        found = np.concatenate([self._call_once(method, part, width) for part in parts])
        return found[np.argsort(np.concatenate(groups))]

    def _call_once(self, method: str, frame: pd.DataFrame, width: int) -> np.ndarray:
        from sklearn import config_context

        if not (rows := len(frame)):  # scikit-learn refuses an empty table.
            return np.zeros((0, width))
        how = self.conventions
        given = as_given(frame, how.words, how.categories, how.dtypes)
        config = config_context(**how.sklearn_config)
        # With `n_jobs`, joblib would start processes, which cannot import the user's code.
        jobs = parallel_config("threading" if rows >= _FEWEST_ROWS_FOR_THREADS else "sequential")
        with self._lock, config, jobs, how.origin.blamed(f"in {method}"):
            found = np.asarray(getattr(self.estimator, method)(given))
        expected = (rows,) if width == 1 else (rows, width)
        if found.shape not in (expected, (rows, width)):
            what = f"the shape {found.shape} for {rows:,} rows, where {expected} is needed"
            raise self._unusable(method, what)
        return found.reshape(rows, width)

    def _unusable(self, method: str, what: str) -> EstimatorError:
        function = getattr(getattr(self.estimator, method), "__code__", None)
        origin, place = self.conventions.origin, ""
        if function and function.co_filename in origin.files:
            place = f", at {function.co_filename.rpartition('/')[2]}:{function.co_firstlineno},"
        return EstimatorError(f"{origin} is not usable: its {method}{place} returned {what}.")


def positions_in(labels: Sequence[LabelValue], values: ArrayLike) -> list[int]:
    """Finds each value among the labels, or raises `KeyError`. CatBoost returns True as "True"."""
    known: dict[Any, int] = {str(label): position for position, label in enumerate(labels)}
    known |= {label: position for position, label in enumerate(labels)}
    return [known[value] for value in np.asarray(values).tolist()]
