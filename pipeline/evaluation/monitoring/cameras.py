"""Finds a broken camera in the logged measures of images, and since when it has been broken."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.data.media.camera_check import WINDOW, CameraCheck, CameraReference, Fault
from pipeline.data.media.image_measures import SIDE, measure_names, picture_column
from pipeline.evaluation.monitoring.alerts import change_point
from pipeline.evaluation.monitoring.served import Served
from pipeline.registry.version_folder import CAMERA_FILE, Version
from pipeline.serving.image_log import MEASURE
from pipeline.workspace.records.prediction_log import inputs_in


class CameraFindings(NamedTuple):
    faults: list[tuple[Fault, pa.RecordBatch]]
    """The faults of the latest images, each with the logged rows since it began."""
    notes: list[str]


def check_camera(live: Version, served: Served) -> CameraFindings:
    if not (column := picture_column(served.layout.columns)):
        return CameraFindings([], [])
    names, notes = measure_names(column), []
    rows, measures = _measured(served.latest, names)
    if not (reference := CameraReference.at(live.whole().folder / CAMERA_FILE)):
        first = _measured(served.earliest, names)[1][: max(len(measures) - WINDOW, 0) // 2]
        reference = CameraReference.of(first, names, SIDE) if len(first) >= WINDOW else None
        notes.append(
            f"Version {live.number} has no measures of its training images. Once it has logged "
            f"{3 * WINDOW} images, the earliest of them take their place."
        )
    if rows is None or not reference:
        return CameraFindings([], notes)
    check = CameraCheck(reference)
    check.add(measures[-served.window :])
    check.judge()
    for fault, _ in (own for kind, own in check.found.items() if kind not in check.current):
        notes.append(f"Some earlier images {fault.problem} The latest ones are not affected.")
    faults = [(fault, rows[_onset(check, fault, measures) :]) for fault in check.current.values()]
    return CameraFindings(faults, notes)


def _measured(
    rows: pa.RecordBatch | None, names: list[str]
) -> tuple[pa.RecordBatch | None, np.ndarray]:
    """Returns the rows that have measures, and those. An earlier release logged none."""
    inputs = inputs_in(rows) if rows is not None else {}
    if rows is None or any(MEASURE + name not in inputs for name in names):
        return None, np.zeros((0, len(names)))
    measures = np.array([inputs[MEASURE + name].to_numpy(False) for name in names]).T
    is_known = np.isfinite(measures).all(axis=1)
    return rows.filter(is_known), measures[is_known]


def _onset(check: CameraCheck, fault: Fault, measures: np.ndarray) -> int:
    """Goes back to the last window without the fault, and finds the change within or after it."""
    for windows in range(2, math.ceil(len(measures) / WINDOW) + 1):
        start = max(len(measures) - windows * WINDOW, 0)
        if all(own.kind != fault.kind for own in check.faults(measures[start : start + WINDOW])):
            values = fault.direction * measures[start : start + 2 * WINDOW, fault.measure]
            return start + (change_point(values) or min(WINDOW, len(measures) - start - WINDOW))
    return 0
