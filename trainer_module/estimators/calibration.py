"""Chooses on the eval split how a classifier's scores become probabilities and decisions."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainer_module.data.dataset import bundles, row_groups
from trainer_module.data.tensors import canonical_cells
from trainer_module.estimators.frames import frame_of
from trainer_module.estimators.introspection import parameters_of
from trainer_module.estimators.predictor import Predictor
from trainer_module.estimators.training_table import targets_of
from trainer_module.tasks.supervised import SupervisedTask

_MOST_SCORES = 1_000_000
_FLOOR = 1e-12


def calibrated(predictor: Predictor, task: SupervisedTask, examples: Path) -> Predictor:
    """Returns the predictor with its scaling and default threshold. It tries it on some rows."""
    groups = list(bundles(row_groups(examples, task.dataset.shards_of("eval"))))

    def batches() -> Iterator[pa.RecordBatch]:
        return (group.load() for group in groups)

    settings, first = task.settings, groups[0].load()
    if not task.classes:
        predictor.outputs(canonical_cells(first, predictor.features))
        return predictor
    if _has_scores_by_pair(predictor):
        predictor = predictor.but(method="predict")
    if predictor.conventions.method != "predict_proba":
        predictor = predictor.but(scaling=_scaling(predictor, task, batches()))
    outputs = predictor.outputs(canonical_cells(first, predictor.features))
    if predictor.conventions.method == "predict_proba":
        likeliest = np.array(task.classes, object)[outputs["probabilities"].argmax(axis=1)]
        is_clear = outputs["probabilities"].max(axis=1) > 0.5 + 1e-6
        differs = likeliest != [name.decode() for name in outputs["prediction"]]
        has_own_rule = (differs & is_clear).any()  # As `TunedThresholdClassifierCV` has.
        if settings.class_weights and settings.calibrated:
            weights = task.class_weights_of(np.arange(len(task.classes)))
            predictor = predictor.but(class_weights=weights.tolist())
    else:
        has_own_rule = predictor.conventions.method == "predict"
    if has_own_rule:
        return predictor
    scored = (
        (rows, predictor.outputs(canonical_cells(rows, predictor.features))) for rows in batches()
    )
    threshold = task.calibrate(scored).get("threshold")
    return predictor if threshold == 0.5 else predictor.but(threshold=threshold)


def _has_scores_by_pair(predictor: Predictor) -> bool:
    """Returns whether `decision_function` has a column for each pair of classes, as SVC's can."""
    how, parameters = predictor.conventions, parameters_of(predictor.estimator)
    shapes = [value for name, value in parameters.items() if name.endswith("function_shape")]
    return how.method == "decision_function" and len(how.labels) > 2 and "ovo" in shapes


def _scaling(
    predictor: Predictor, task: SupervisedTask, batches: Iterator[pa.RecordBatch]
) -> tuple[float, float]:
    """Fits Platt's scaling, or a temperature for more than two classes.

    The slope is positive, so the scaling cannot reorder the rows and flatter the estimator.
    """
    from scipy import optimize

    features, all_scores, all_targets = predictor.features, [], []
    for rows in batches:
        all_scores.append(predictor.scores(frame_of(canonical_cells(rows, features), features)))
        all_targets.append(targets_of(rows, task))
        if sum(scores.size for scores in all_scores) > _MOST_SCORES:
            break
    scores, targets = np.concatenate(all_scores), np.concatenate(all_targets)
    unit = float(np.ptp(scores, axis=1).mean()) or 1.0
    doubt = 1 / (len(targets) + 2)  # Without it, a separable split would give 0 and 1.

    def scaling(point: np.ndarray) -> tuple[float, float]:
        return float(np.exp(point[0]) / unit), float(point[1]) * (scores.shape[1] == 2)

    def loss(point: np.ndarray) -> float:
        logs = np.log(predictor.but(scaling=scaling(point)).probabilities(scores) + _FLOOR)
        return -(1 - doubt) * logs[np.arange(len(targets)), targets].mean() - doubt * logs.mean()

    return scaling(optimize.minimize(loss, [0.0, 0.0], bounds=[(-5, 5), (-30, 30)]).x)
