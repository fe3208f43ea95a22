"""Makes the user's estimator, and fits it in the first form of the data that it accepts."""

import inspect
import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from headrace_common.errors import SettingError, listing
from headrace_common.user_code import module_at
from trainer_module.estimators import introspection
from trainer_module.estimators.failures import EstimatorError, FailedCallError, Origin
from trainer_module.estimators.frames import LabelValue, Words, as_given
from trainer_module.estimators.pickling import code_by_value, user_modules
from trainer_module.estimators.predictor import Conventions, Predictor, positions_in
from trainer_module.estimators.training_table import TrainingTable
from trainer_module.tasks.supervised import SupervisedTask
from trainer_module.train_settings import TrainSettings

_METHODS = ("predict_proba", "decision_function", "predict")
# How LightGBM, XGBoost, CatBoost, scikit-learn and pandas refuse a column of the dtype `object`.
_REFUSAL_OF_STRINGS = re.compile(r"\bdtypes\b|convert (string|')|\.cat accessor")


@dataclass(frozen=True)
class Form:
    """How the data is given to `fit`. The default is what `pandas.read_csv` would give."""

    has_category_dtype: bool = False
    has_numbered_classes: bool = False

    def __str__(self) -> str:
        changes = ["categories of the dtype category"] * self.has_category_dtype
        return " and ".join(changes + ["classes numbered from 0"] * self.has_numbered_classes)


@dataclass
class Fitter:
    """Fits the estimator that `task.estimator` names.

    Attributes:
        spellings: Each of the label's classes as the user's files spell it.
        words: How they spell the features that are written as yes and no.
        dtypes: The columns that the estimator gets as `int64` or `bool`.
        notes: What the user should know about the fits so far.
    """

    task: SupervisedTask
    train: TrainSettings
    spellings: Sequence[LabelValue]
    words: Words = field(default_factory=dict)
    dtypes: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def fit(self, table: TrainingTable, form: Form | None = None) -> Predictor:
        """Fits a new estimator. Without `form`, it tries each form of the data in turn.

        No estimator declares that it needs numbered classes, as XGBoost's does, or the dtype
        `category`, as LightGBM's does. Both say so as soon as `fit` is called.
        """
        failures: list[tuple[Form, FailedCallError]] = []
        for tried in [form] if form else self._forms(failures):
            estimator = self._made()
            try:
                return self._fitted(estimator, table, tried)
            except FailedCallError as error:
                if isinstance(error.__cause__, MemoryError):
                    advice = "Lower task.max_megabytes to fit it on fewer rows."
                    raise EstimatorError(f"{error}\n{advice}") from error
                failures.append((tried, _without_locals(error)))
        (_, first), (last_form, last) = failures[0], failures[-1]
        again = f"\nWith {last_form}: {last}" if str(last) != str(first) else ""
        raise EstimatorError(f"{first}{again}") from first

    @cached_property
    def file(self) -> Path:
        return Path(self.task.settings.estimator.rpartition(":")[0])

    def _forms(self, failures: Sequence[tuple[Form, FailedCallError]]) -> Iterator[Form]:
        """Yields the forms that are worth trying, given the `failures` so far.

        Code that looks for the dtype `object` finds no columns of the dtype `category`. It could
        then succeed without them, so only a refusal of strings leads to that dtype.
        """
        has_categories = bool(self.words or self.task.dataset.features("category"))
        selected = introspection.dtype_of_categories(self._made()) if has_categories else "object"
        numberings = [False, True] if self.task.classes else [False]
        yield from (Form(selected == "category", numbered) for numbered in numberings)
        causes = (str(error.__cause__) for _, error in failures)
        if not selected and any(map(_REFUSAL_OF_STRINGS.search, causes)):
            yield from (Form(True, numbered) for numbered in numberings)

    def _made(self) -> Any:
        maker = self._maker
        with self._origin().blamed("to be made"):
            estimator = maker()
        can_predict = hasattr(estimator, "fit") and hasattr(estimator, "predict")
        if not can_predict or isinstance(estimator, type):
            given = f"{self._origin().maker} returns {repr(estimator)[:80]}"
            problem = f"{given}, but an object with the methods fit and predict is needed."
            raise SettingError("task.estimator", problem)
        self._require_kind(introspection.kind_of(estimator))
        introspection.set_seeds(estimator, self.train.seed)
        return estimator

    @cached_property
    def _maker(self) -> Any:
        with Origin(maker=self.file.name, files=[str(self.file)]).blamed("to be imported"):
            module = module_at(self.file)
        name = self.task.settings.estimator.rpartition(":")[2]
        if not callable(maker := getattr(module, name, None)):
            raise SettingError("task.estimator", f'{self.file} has no function "{name}".')
        return maker

    def _origin(self) -> Origin:
        code = getattr(inspect.unwrap(self._maker), "__code__", None)
        maker = f"{Path(code.co_filename).name}:{code.co_firstlineno}" if code else self.file.name
        files = (vars(module).get("__file__") for module in user_modules(self.file.parent))
        return Origin(maker=maker, files=sorted(filter(None, files)))

    def _require_kind(self, kind: str | None) -> None:
        label, has_classes = self.task.label.name, bool(self.task.classes)
        if kind != ("regressor" if has_classes else "classifier"):
            return
        read_as, other = ("classes", "number") if has_classes else ("a number", "category")
        problem = f'{self._origin().maker} returns a {kind}, but "{label}" is read as {read_as}.'
        can_change = not any(isinstance(spelling, str | bool) for spelling in self.spellings)
        advice = f" If the {kind} is right, set data.types to {{{label}: {other}}}."
        raise SettingError("task.estimator", problem + advice * can_change)

    def _fitted(self, estimator: Any, table: TrainingTable, form: Form) -> Predictor:
        task, frame, targets = self.task, table.frame, table.targets
        categories: dict[str, list[str]] = {}
        if form.has_category_dtype:
            names = (column.name for column in task.dataset.features("category"))
            categories = {name: sorted(frame[name].dropna().unique()) for name in names}
            categories |= {name: list(pair) for name, pair in self.words.items()}
        labels: dict[str, LabelValue] = {}
        if task.classes:
            present, targets = np.unique(targets, return_inverse=True)
            for number, position in enumerate(present.tolist()):
                own = self.spellings[position]
                labels[task.classes[position]] = number if form.has_numbered_classes else own
            targets = pd.Series(list(labels.values())).to_numpy()[targets]
        weights = self._weights_for(estimator, table)
        given = (
            as_given(frame, self.words, categories, self.dtypes),
            pd.Series(targets, name=task.label.name, copy=True),
        )
        # With `n_jobs`, joblib sends the estimator to processes that cannot import the user's file.
        with code_by_value(self.file.parent), self._origin().blamed("in fit"):
            estimator.fit(*given, **weights)
        conventions = Conventions(
            origin=self._origin(),
            sklearn_config=introspection.sklearn_config(),
            words=dict(self.words),
            categories=categories,
            dtypes=self.dtypes,
            classes=task.classes,
            labels=self._in_order_of(estimator, labels) if labels else {},
            are_numbered=form.has_numbered_classes,
            method=next(name for name in _METHODS if hasattr(estimator, name)),
            positive=task.positive,
        )
        return Predictor(estimator, conventions, task.dataset.features())

    def _weights_for(self, estimator: Any, table: TrainingTable) -> dict[str, np.ndarray]:
        if table.weights is None:
            return {}
        if keyword := introspection.weight_keyword(estimator):
            return {keyword: table.weights.copy()}
        problem = f"the estimator from {self._origin().maker} takes no sample_weight"
        if self.task.settings.class_weights or self.train.half_life:
            key = "train.half_life" if self.train.half_life else "task.class_weights"
            raise SettingError(key, f"cannot be applied, because {problem}.")
        if (note := f"data.weight counts in the gate but not in fit: {problem}.") not in self.notes:
            self.notes.append(note)
        return {}

    def _in_order_of(self, estimator: Any, labels: dict[str, LabelValue]) -> dict[str, LabelValue]:
        """Orders the labels as the estimator's columns are. Without `classes_`, that is sorted."""
        pairs = list(labels.items())
        theirs = getattr(estimator, "classes_", np.unique(list(labels.values())))
        try:
            order = positions_in(list(labels.values()), theirs)
        except (KeyError, TypeError):
            order = []
        if sorted(order) != list(range(len(pairs))):
            raise FailedCallError(
                f"{self._origin()} is not usable: its classes_ are {str(theirs)[:200]}, but it "
                f"was fitted on {listing(map(repr, labels.values()))}."
            )
        return dict(pairs[position] for position in order)


def _without_locals(error: FailedCallError) -> FailedCallError:
    """Frees the copies of the table that a failed fit's frames refer to."""
    for raised in filter(None, [error, error.__cause__]):
        traceback.clear_frames(raised.__traceback__)
    return error
