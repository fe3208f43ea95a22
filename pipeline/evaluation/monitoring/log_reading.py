"""Reads the prediction logs of all versions with the live one's label, and joins the labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from headrace_common.errors import counted
from pipeline.evaluation.gate.recorded_scores import recorded_scores
from pipeline.evaluation.gate.thresholds import Thresholds
from pipeline.evaluation.monitoring.clock import Clock
from pipeline.evaluation.monitoring.join import Join
from pipeline.evaluation.monitoring.labels import Labels
from pipeline.evaluation.monitoring.served import Served
from pipeline.evaluation.monitoring.time_column import TimeColumn
from pipeline.registry.logged_version import LoggedVersion, as_logged
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.prediction_log import (
    inputs_in,
    logged_files,
    logged_rows,
    outputs_in,
)
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.time_step import step_in_days
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.detection import AveragePrecision
from trainer_module.metrics.labels import by_label
from trainer_module.metrics.names import COST
from trainer_module.metrics.tags import tag_lists
from trainer_module.task_settings import SupervisedSettings, TaskSettings
from trainer_module.tasks.registry import create_task

_MOST_NAMED = 10

Settings = TypeVar("Settings", bound=TaskSettings)
MakeLabels = Callable[[pa.RecordBatch, pa.StructArray], pa.Array]
"""Makes the labels of some logged rows from their outcomes, which are null where none is known."""


@dataclass(frozen=True)
class LogReading:
    by_version: dict[int, Served]
    """What each version served. It has the live version even if that has no log."""
    expected: dict[str, float | None]
    """The live version's scores on its test split, by the costs that the logs are scored with."""
    join: Join
    notes: list[str]


def read_logs(
    config: Config,
    live: Version,
    labels: Labels,
    checked: datetime | None,
    time: TimeColumn | None,
    make_labels: MakeLabels | None = None,
) -> LogReading:
    """Reads and scores the logs. `checked` is when the monitor last ran, if it has."""
    folder, damaged, notes = Root.of(config).predictions, dict[Path, str](), []
    files, versions = logged_files(folder), {v.number: v for v in Registry.of(config).versions()}

    def rows_of(number: int) -> Iterator[pa.RecordBatch]:
        return logged_rows(files.get(number, []), damaged.setdefault)

    ours, found = as_logged(live), {}
    assert ours and live.record
    expected = recorded_scores(live, config.task, ours.dataset.label)
    if getattr(config.task, "costs", None) and COST not in expected:
        notes.append(
            f"Version {live.number} was not judged by today's task.costs, so it is monitored as it "
            "was judged. Run again to use them."
        )
    if not (getattr(config.task, "costs", None) and COST in expected):
        expected, task = live.record.metrics, Config.model_validate(ours.config).task
        config = config.model_copy(update={"task": _with_costs_of(task, config.task)})
    assert config.monitor
    # A version that has only just gone live has no log, and the earlier ones keep their periods.
    dating = live.number if files.get(live.number) else max(files, default=live.number)
    layout = live.record.layout
    is_split_time = time and time.name == layout.split.time
    step = step_in_days(layout, live.record.stages["ExampleGen"]) if is_split_time else 0
    clock = Clock.fitted(time, config.monitor.period, labels, rows_of(dating), step)
    for number in sorted({*files, live.number}):
        own = as_logged(versions[number]) if number in versions else None
        own = own or LoggedVersion.beside_log(folder, number)
        if not own and (rows := next(rows_of(number), None)):
            # An earlier release's `gc`, or a person, has deleted the version.
            own = _described_as(ours, rows, config)
            if not own:
                notes.append(
                    f"The log of version {number} is skipped: that version was deleted, and its "
                    "outputs do not have the form of the live version's."
                )
        if own and _label_types(own) == _label_types(ours):
            scorecard = scorecard_of(own, config)
            metric = config.gate.metric if config.gate.metric in scorecard.names else None
            window = config.monitor.window if number == live.number else 0
            found[number] = Served(
                number,
                own.layout.for_model(own.dataset),
                scorecard,
                metric or next(iter(scorecard.names or expected), ""),
                window,
                clock,
            )

    shared = set.intersection(*(set(served.features) for served in found.values()))
    join = Join(labels, (rows for n in found for rows in rows_of(n)), shared, config.monitor)
    slices = Thresholds.of(config.task).added_to(config.gate).slices
    for number, served in found.items():
        for rows in rows_of(number):
            given = join.labels_for(rows)
            served.add(rows, make_labels(rows, given) if make_labels else given, slices, checked)
    notes += _notes_on_time(time, found[live.number])
    return LogReading(
        found, expected, join, [*notes_on_damage(damaged), *notes, *labels.notes, *join.notes()]
    )


def _label_types(version: LoggedVersion) -> dict[str, str]:
    return {column.name: column.type for column in version.layout.labels}


def _notes_on_time(time: TimeColumn | None, served: Served) -> list[str]:
    if not (time and served.predictions):
        return []
    if not served.clock.column:
        return [
            f'Too few rows have a readable "{time.name}", so the time of each prediction is used '
            "instead. Send that column with the inputs or with the labels."
        ]
    undated = f'"{time.name}" is missing or unreadable in {counted(served.undated, "prediction")}.'
    return [f"{undated} Such rows are checked, but are in no period."] if served.undated else []


def scorecard_of(version: LoggedVersion, config: Config) -> Scorecard:
    """Returns the version's metrics, unweighted because a served row has no weight."""
    settings = Config.model_validate(version.config).task
    if isinstance(settings, SupervisedSettings):
        settings = _with_costs_of(config.task, settings)
        return Scorecard(settings.metrics(version.dataset.label))
    if not settings.takes_late_labels:
        return Scorecard([])
    if settings.type == "detection":  # Its task would import TensorFlow.
        return Scorecard([AveragePrecision(version.dataset.label)])
    return Scorecard(create_task(config.task, version.dataset).metrics())


def _with_costs_of(source: TaskSettings, task: Settings) -> Settings:
    """Returns `task` with the costs of `source`, so that all versions are scored alike."""
    if not (costs := getattr(source, "costs", None)):
        return task.model_copy(update={"costs": None}) if getattr(task, "costs", None) else task
    return task.model_copy(update={"costs": costs, "positive": getattr(source, "positive", None)})


def _described_as(
    live: LoggedVersion, rows: pa.RecordBatch, config: Config
) -> LoggedVersion | None:
    """Describes a deleted version like the live one, or returns None if its outputs differ."""
    label, outputs, inputs = live.dataset.label, outputs_in(rows), inputs_in(rows)
    try:
        for learned, own in by_label(outputs, label):
            width = own["probabilities"].shape[1] if "probabilities" in own else 0
            predicted = pa.array(own["prediction"])
            names = tag_lists(predicted).flatten() if learned.has_tags else predicted
            if width != len(learned.classes) or (
                width and {*names.unique().to_pylist()} - {*learned.classes}
            ):
                return None
            inputs[learned.name] = predicted
        scorecard_of(live, config).terms(pa.record_batch(inputs), outputs)
    except (KeyError, IndexError, ValueError):
        return None
    columns = [c for c in live.layout.columns if c.role != "feature" or c.name in inputs]
    return live.model_copy(update={"layout": live.layout.model_copy(update={"columns": columns})})


def notes_on_damage(damaged: dict[Path, str]) -> list[str]:
    notes = [
        f"Skipped the log file {path}, which cannot be read: {cause}. Restore it or delete it."
        for path, cause in damaged.items()
    ]
    if (more := len(notes) - _MOST_NAMED) > 0:
        notes[_MOST_NAMED:] = [f"Skipped {counted(more, 'more log file')}."]
    return notes
