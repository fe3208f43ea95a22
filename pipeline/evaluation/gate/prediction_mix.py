"""Summarises what an image model predicts, so that the monitor can tell when that has drifted."""

import numpy as np

from pipeline.serving.image_log import CLASS_SHARES
from pipeline.workspace.records.reference import PredictionMix
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.classification import class_ids


def mix_of(outputs: Outputs, label: Label, rows: int) -> PredictionMix:
    """Summarises outputs that are in the form in which the log keeps them."""
    centre, variance = [], 0.0
    if (vectors := outputs.get("embedding")) is not None and np.isfinite(vectors).all():
        centre, variance = vectors.mean(axis=0).tolist(), float(vectors.var(axis=0).sum())
    amounts = np.nan_to_num(_class_totals(outputs, label) / rows).tolist()
    return PredictionMix(rows=rows, amounts=amounts, centre=centre, variance=variance)


def _class_totals(outputs: Outputs, label: Label) -> np.ndarray:
    """Adds up each class's images, share of the pixels, or boxes. A box counts by its score."""
    if CLASS_SHARES in outputs:
        return np.asarray(outputs[CLASS_SHARES].sum(axis=0))
    names = outputs.get("prediction")
    if names is None or names.dtype != object or not label.classes or label.has_tags:
        return np.zeros(0)
    weights = outputs["scores"].ravel() if "boxes" in outputs and "scores" in outputs else None
    ids = class_ids(names.ravel(), label.classes)
    return np.bincount(ids, weights, len(label.classes) + 1)[:-1]
