"""Computes the metrics that an EvalConfig's thresholds name, as sums over the test rows."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
from scipy import sparse

from pipeline.evaluation.gate.tfma_metrics import (
    COUNTS,
    OF_DECISIONS,
    OF_NUMBERS,
    OF_RANKS,
    Formula,
    Measure,
)
from pipeline.evaluation.gate.thresholds import Thresholds
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Metric, Outputs, Scorecard, SparseMetric
from trainer_module.metrics.classification import Ranking, class_ids, log_loss
from trainer_module.metrics.regression import Errors
from trainer_module.metrics.sums import Totals
from trainer_module.task_settings import TaskSettings


def scorecard_for(thresholds: Thresholds, label: Label, task: TaskSettings) -> Scorecard | None:
    """Returns the metrics that the thresholds name, or None if there are no thresholds."""
    measures = dict.fromkeys(threshold.measure for threshold in thresholds.each)
    metrics = [
        _Pooled([_metric(own, label, name) for name in label.classes])
        if own.is_pooled(label.classes)
        else _metric(own, label, _class_meant(own, label, task))
        for own in measures
    ]
    return Scorecard(metrics, thresholds.weight) if metrics else None


def _class_meant(measure: Measure, label: Label, task: TaskSettings) -> str:
    """TFMA knows classes by their ids. Of two classes that have names, 1 is the positive one."""
    class_id = 1 if measure.class_id is None else measure.class_id
    if {"0", str(class_id)} <= set(label.classes):
        return str(class_id)
    positive = task.positive_class(label) or ""
    return positive if class_id else next(name for name in label.classes if name != positive)


def _metric(measure: Measure, label: Label, positive: str) -> Metric:
    if measure.kind == "r2_score":
        return _Renamed(measure.name, Errors(label), "r2")
    if measure.kind == "categorical_crossentropy":
        return _Renamed(measure.name, log_loss(label), "log_loss")
    if measure.kind in OF_RANKS:
        own = "auc" if measure.kind == "auc" else "pr_auc"
        return _Renamed(measure.name, Ranking(label, positive), own)
    return _OfTwoSums(measure, label, positive)


class _Renamed(SparseMetric):
    """One score of one of Headrace's own metrics, under the user's name for it."""

    def __init__(self, name: str, metric: Metric, score: str) -> None:
        self.names, self.width = (name,), metric.width
        self._metric, self._index = metric, metric.names.index(score)

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray | sparse.sparray:
        return self._metric.terms(rows, outputs)

    def values_of(self, totals: Totals) -> Sequence[float]:
        return [self._metric.values_of(totals)[self._index]]


class _Pooled(SparseMetric):
    """The micro average of one metric, which is given once for each class."""

    def __init__(self, by_class: Sequence[Metric]) -> None:
        self.names, self.width, self._by_class = by_class[0].names, by_class[0].width, by_class

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray | sparse.sparray:
        return reduce(operator.add, (own.terms(rows, outputs) for own in self._by_class))

    def values_of(self, totals: Totals) -> Sequence[float]:
        return self._by_class[0].values_of(totals)


class _OfTwoSums(Metric):
    width = 2

    def __init__(self, measure: Measure, label: Label, positive: str) -> None:
        self.names = (measure.name,)
        self._measure, self._label, self._positive = measure, label, positive

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        first, second = self._formula.terms(*self._truth_and_answer(rows, outputs))
        return np.column_stack([first, np.broadcast_to(second, len(rows))])

    def values(self, sums: np.ndarray) -> Sequence[float]:
        return [self._formula.value(sums[0], sums[1])]

    @property
    def _formula(self) -> Formula:
        formulas = OF_DECISIONS | OF_NUMBERS | COUNTS
        return formulas.get(self._measure.kind, OF_NUMBERS["mean_prediction"])

    def _truth_and_answer(
        self, rows: pa.RecordBatch, outputs: Outputs
    ) -> tuple[np.ndarray, np.ndarray]:
        """For an accuracy over all classes, the answer is 1 where the model is right."""
        label, measure = self._label, self._measure
        if not label.classes:
            return rows[label.name].to_numpy(), outputs["prediction"].astype(np.float64)
        truth = class_ids(rows[label.name], label.classes)
        probabilities = outputs["probabilities"].astype(np.float64)
        if measure.kind in (*OF_DECISIONS, *OF_NUMBERS):
            positive = label.classes.index(self._positive)
            truth, answer = (truth == positive).astype(float), probabilities[:, positive]
            answer = (
                (answer > measure.cut).astype(float) if measure.kind in OF_DECISIONS else answer
            )
        else:
            best = np.argsort(-probabilities, axis=1, kind="stable")[:, : measure.top_k]
            answer = (best == truth[:, None]).any(axis=1)
        return truth, np.where(np.isnan(probabilities).any(axis=1), math.nan, answer)
