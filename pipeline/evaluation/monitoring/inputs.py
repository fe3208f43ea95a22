"""Compares the latest served inputs and predictions with those that the version was trained on."""

import math
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.durations import as_times
from pipeline.data.kinds import source_type
from pipeline.data.validation import drift
from pipeline.data.validation.masks import unmask
from pipeline.data.validation.schemas import read_schema
from pipeline.data.validation.statistics import Statistics, statistics_of
from pipeline.evaluation.gate.importance import summary_of
from pipeline.evaluation.gate.prediction_mix import mix_of
from pipeline.evaluation.monitoring.alerts import FEWEST_LABELS, change_point
from pipeline.evaluation.monitoring.cameras import check_camera
from pipeline.evaluation.monitoring.falls import nearest_start
from pipeline.evaluation.monitoring.prediction_drift import drift_in
from pipeline.evaluation.monitoring.served import Served
from pipeline.registry.known_categories import KnownCategories
from pipeline.registry.versions import SCHEMA_FILE, STATISTICS_FILE, Version
from pipeline.serving.input_check import InputCheck
from pipeline.workspace.records.monitoring import Alert
from pipeline.workspace.records.prediction_log import DATA_TIME, LABEL, TIME, inputs_in, outputs_in
from trainer_module.data.dataset import Label
from trainer_module.metrics.charts import Chart
from trainer_module.metrics.labels import by_label

_DRIFT = 0.1
_MOST_PICTURES = 12


@dataclass
class InputFindings:
    alerts: list[Alert] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pictures: list[Chart] = field(default_factory=list)
    broken_images: pa.RecordBatch | None = None
    """The logged rows behind an alert about the camera."""


def check_inputs(
    live: Version, served: Served, label: Label, test_rows: int, harm: float, is_metric_fine: bool
) -> InputFindings:
    """Returns alerts for broken columns, and notes and charts for drift.

    A broken column is an alert if its importance is at least `harm`, until enough labels show that
    the metric has held. Otherwise it is a note.
    """
    found, kept = InputFindings(), served.latest
    if kept is None:
        return found
    logged = kept[max(len(kept) - served.window, 0) :]
    inputs, train = inputs_in(logged), Statistics.read(live.folder / STATISTICS_FILE)
    columns = [c for c in served.layout.columns if c.role == "feature" and c.name in inputs]
    if not source_type(served.layout.needs.kind).has_plain_columns:
        _check_images(live, served, is_metric_fine, found)
        _check_mix(live, served, label, logged, found)
        _check_predictions(live, served, label, logged, test_rows, found)
        return found
    columns = [column for column in columns if column.is_plain]
    rows = pa.record_batch({column.name: inputs[column.name] for column in columns})
    known = KnownCategories.of(live)
    layout = served.layout.model_copy(update={"columns": columns})
    check = InputCheck(layout, train, read_schema(live.folder / SCHEMA_FILE), known)
    check.add(rows)
    importance = {own.column: own.importance for own in live.reference.columns}
    labels = logged[LABEL].flatten() if label.several else [logged[LABEL]]
    labelled = len(logged) - max(own.null_count for own in labels)
    is_cleared = is_metric_fine and labelled >= max(len(logged) / 2, FEWEST_LABELS)
    for name, problem in check.problems():
        message = f'The column "{name}" {problem}'
        if is_cleared or importance.get(name, harm) < harm:
            why = "the metric has held" if is_cleared else "the model hardly depends on it"
            found.notes.append(f"{message} This is not an alert, because {why}.")
        else:
            first = change_point(_oddness(inputs_in(kept)[name], name, train, known))
            first = nearest_start(times := kept[DATA_TIME].to_numpy(), first)
            since, value = served.clock.since(float(times[first]), kept[TIME][first].as_py())
            found.alerts.append(
                Alert(kind="input", message=message, column=name, since=since, since_value=value)
            )

    now = statistics_of(rows)
    unmask(train, None, [now])
    if moved := [d for d in drift.drifts(columns, train, now) if d.exceeds(_DRIFT)]:
        found.notes.append(drift.describe(moved, "", live.number))
        largest = sorted(moved, key=lambda own: -own.distance)[:_MOST_PICTURES]
        found.pictures += [drift.then_and_now(own.column, train, now) for own in largest]
    _check_predictions(live, served, label, logged, test_rows, found)
    return found


def _check_images(
    live: Version, served: Served, is_metric_fine: bool, found: InputFindings
) -> None:
    faults, notes = check_camera(live, served)
    found.notes += notes
    for fault, rows in faults:
        message = f"The latest {len(rows):,} images {fault.problem}"
        if is_metric_fine and rows[LABEL].is_valid().true_count >= max(
            len(rows) / 2, FEWEST_LABELS
        ):
            found.notes.append(f"{message} This is not an alert, because the metric has held.")
            continue
        since, value = served.clock.since(rows[DATA_TIME][0].as_py(), rows[TIME][0].as_py())
        found.alerts.append(
            Alert(kind="input", message=message, fault=fault.kind, since=since, since_value=value)
        )
        found.broken_images = rows


def _check_mix(
    live: Version, served: Served, label: Label, logged: pa.RecordBatch, found: InputFindings
) -> None:
    if len(logged) < FEWEST_LABELS:
        return
    then, source = live.reference.mix, "the test split"
    if live.is_refitted or not then:
        if len(earlier := _earlier_than(logged, served)) < FEWEST_LABELS:
            return
        then, source = mix_of(outputs_in(earlier), label, len(earlier)), "the earliest images"
    # A change that has just begun hardly shows in the whole window.
    for rows in (logged[-2 * FEWEST_LABELS :], logged):
        now = mix_of(outputs_in(rows), label, len(rows))
        if drifts := list(drift_in(then, now, label.classes, source)):
            found.notes += [own for own in drifts if isinstance(own, str)]
            found.pictures += [own for own in drifts if isinstance(own, Chart)]
            return


def _earlier_than(logged: pa.RecordBatch, served: Served) -> pa.RecordBatch:
    """Returns those of the version's earliest rows that came before all of these."""
    first = served.earliest
    assert first is not None
    is_earlier = pc.less(first[TIME], logged[TIME][0])
    is_same = pc.equal(first[DATA_TIME], logged[DATA_TIME][0])
    return first.filter(
        pc.if_else(is_same, is_earlier, pc.less(first[DATA_TIME], logged[DATA_TIME][0]))
    )


def _check_predictions(
    live: Version,
    served: Served,
    label: Label,
    logged: pa.RecordBatch,
    test_rows: int,
    found: InputFindings,
) -> None:
    before = {own.name: live.reference.percentiles_of(own.name) for own in label.each}
    count, source = test_rows, "those on the test split"
    if live.is_refitted:
        # The test split's predictions are the judged model's, and the refit has trained on it.
        earlier = _earlier_than(logged, served)
        before, count = _percentiles(earlier, label), len(earlier)
        source = "this version's earliest ones"
    for name, after in _percentiles(logged, label).items():
        if not before.get(name):
            continue
        chance = 2 * math.sqrt(1 / count + 1 / len(logged))
        if (gap := drift.largest_gap(before[name], after)) > _DRIFT + chance:
            which = f' of "{name}"' if label.several else ""
            found.notes.append(
                f"The predictions{which} show drift from {source}: distance {gap:.2f}."
            )
            found.pictures.append(drift.quantile_chart(f"prediction{which}", before[name], after))


def _percentiles(logged: pa.RecordBatch, label: Label) -> dict[str, list[float]]:
    """Returns each label's percentiles, unless the predictions are too few or are not numbers."""
    if len(logged) < FEWEST_LABELS:
        return {}
    return {
        own.name: np.percentile(values, range(101)).tolist()
        for own, outputs in by_label(outputs_in(logged), label)
        if (values := summary_of(outputs)) is not None
    }


def _oddness(cells: pa.Array, name: str, train: Statistics, known: KnownCategories) -> np.ndarray:
    """Returns 1 for each value that is missing or outside what training had, and else 0."""
    if cells.type == pa.string():
        return 1.0 - known.are_known(name, cells)
    values, seen = as_times(cells), train.columns[name].num_stats
    return 1.0 - ((values >= seen.min) & (values <= seen.max))
