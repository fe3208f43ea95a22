"""Estimates the live classifier's scores on its latest predictions that have no label yet."""

import numpy as np

from pipeline.evaluation.gate.calibration import FEWEST_ROWS, Answers, estimate
from pipeline.evaluation.monitoring.labels import Labels
from pipeline.evaluation.monitoring.served import Served
from pipeline.registry.versions import Version
from pipeline.workspace.records.monitoring import Estimate, EstimatedScore
from pipeline.workspace.records.prediction_log import ID, outputs_in
from trainer_module.data.dataset import Label


def estimate_of(live: Version, served: Served, label: Label, labels: Labels) -> Estimate | None:
    """Returns None if the version has no calibration, or too few of its latest rows lack labels."""
    if not (live.record and (fit := live.reference.calibration)) or served.latest is None:
        return None
    rows = served.latest[max(len(served.latest) - served.window, 0) :]
    is_waiting = np.ones(len(rows), bool)
    is_waiting[labels.find(rows[ID])[0]] = False  # Its label may have gone to another prediction.
    rows = rows.filter(is_waiting)
    if len(rows) < FEWEST_ROWS or not (answers := Answers.of(outputs_in(rows), label)):
        return None
    scores = {}
    for name, (value, margin) in estimate(fit, answers).items():
        low, score, high = np.clip([value - margin, value, value + margin], 0, 1).tolist()
        expected = live.record.metrics.get(name)
        scores[name] = EstimatedScore(score=score, interval=(low, high), expected=expected)
    return Estimate(rows=len(rows), metrics=scores) if scores else None
