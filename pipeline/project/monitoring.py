"""`monitor`: checks the live version against its logged predictions and their labels."""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from headrace_common.errors import ConfigError, SettingError
from headrace_common.progress import watcher
from pipeline.data.kinds import source_type
from pipeline.data.media.image_measures import picture_column
from pipeline.data.sql.connection import QueryError
from pipeline.data.sql.snapshots import rows_of
from pipeline.data.tables.formats.opening import open_input, open_table
from pipeline.data.tables.formats.partitions import tables_at_argument
from pipeline.data.tables.formats.raw import TableFile
from pipeline.evaluation.monitoring.alerts import FEWEST_LABELS, MetricWatch
from pipeline.evaluation.monitoring.box_labels import BoxLabels, annotations_at, annotations_in
from pipeline.evaluation.monitoring.estimates import estimate_of
from pipeline.evaluation.monitoring.falls import later_than, metric_alerts
from pipeline.evaluation.monitoring.inputs import InputFindings, check_inputs
from pipeline.evaluation.monitoring.intervals import coverage_alerts
from pipeline.evaluation.monitoring.labels import Labels, NoLabels
from pipeline.evaluation.monitoring.log_reading import read_logs
from pipeline.evaluation.monitoring.served import Served
from pipeline.evaluation.monitoring.then_and_now import logged_pictures, training_pictures
from pipeline.evaluation.monitoring.time_column import TimeColumn
from pipeline.evaluation.report.page import write_monitoring_page
from pipeline.project import releasing
from pipeline.project.made_labels import label_maker, outcomes_in
from pipeline.project.notifications.notifier import announcing
from pipeline.project.predicting import require_live
from pipeline.project.trials import Trials
from pipeline.registry.rollback import rollback_target
from pipeline.registry.version_folder import VersionRecord
from pipeline.registry.versions import VERDICT_FILE, Registry, Version
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.document import is_query, query_text
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.config.monitor import NO_LATE_LABELS, Monitor
from pipeline.workspace.records.monitoring import CHECK_FILE, Monitoring
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.verdict import Verdict
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.access import make_private
from trainer_module.data.dataset import Label
from trainer_module.export.model_files import DESCRIPTION, ModelDescription
from trainer_module.tasks.registry import create_task


def monitor(loaded: LoadedConfig, labels: str | None, act: bool) -> Monitoring:
    with announcing(loaded, "monitor") as notifier:
        notifier.monitored(found := _monitor(loaded, labels, act, ends_trial=act))
    return found


def monitor_on_schedule(loaded: LoadedConfig) -> Monitoring | None:
    """Monitors for `watch` and for a DAG, if there is a live model.

    Whoever sets `push.trial` wants the trial to be decided, so only a rollback needs `monitor.act`.
    """
    with announcing(loaded, "monitor") as notifier:
        config = loaded.require_valid()
        if not (config.monitor and Registry.of(config).live()):
            return None
        notifier.monitored(found := _monitor(loaded, None, config.monitor.act, ends_trial=True))
    return found


def _monitor(loaded: LoadedConfig, labels: str | None, act: bool, ends_trial: bool) -> Monitoring:
    config = loaded.require_valid()
    if not (settings := config.monitor):
        raise SettingError("monitor", "is required, so that `serve` and `predict` keep a log.")
    root, live, now = Root.of(config), require_live(loaded), datetime.now(UTC)
    if not live.record:
        raise ConfigError("monitor works only for versions that Headrace has pushed.")
    make_private(root.monitoring)
    record, earlier = root.monitoring / CHECK_FILE, Monitoring.latest(root)
    label = ModelDescription.read(live.folder / DESCRIPTION).dataset.label
    time = TimeColumn.of(config, live.record.layout)
    given, outcomes = _labels(labels, config, live.record, label, time)
    make_labels = label_maker(root, live.record) if outcomes else None
    logs = read_logs(config, live, given, earlier.checked if earlier else None, time, make_labels)
    everything, served = logs.by_version, logs.by_version[live.number]
    trials = Trials(loaded, live, earlier)
    logs.join.count_as_matched(trials.answered_by_canaries())
    trial = trials.judged(given, time, make_labels, served.metric)

    verdict, expected = Verdict.read(live.folder / VERDICT_FILE), logs.expected
    test_rows = verdict.slices[0].rows
    by_tag = {own.name: own.candidate for own in verdict.classes if label.has_tags}
    watch = MetricWatch(
        served.scorecard,
        served.metric,
        expected,
        test_rows,
        settings.tolerance,
        settings.window,
        label,
        by_tag,
    )
    alerts, notes = metric_alerts(watch, served, _last_learned(served, live))
    alerts += coverage_alerts(watch, served, _last_learned(served, live))
    explained = live.reference.metric or served.metric  # Importances are in this metric's unit.
    is_relative = explained in served.scorecard.relative
    scale = abs(expected.get(explained) or 0) * 10 if is_relative else 1
    inputs = check_inputs(live, served, label, test_rows, settings.tolerance * scale, not alerts)
    photos = _then_and_now(root, live, served, inputs)
    measured = [own for version in everything.values() for own in version.measured()]
    overall = [own for own in measured if not (own.period or own.slice)]
    seen_before = sum(own.labelled_before for own in everything.values())
    found = Monitoring(
        checked=now,
        version=live.number,
        metric=served.metric,
        expected=expected.get(served.metric),
        predictions=served.predictions,
        labelled=sum(own.labelled for own in everything.values()),
        labels=logs.join.counts(late=max(seen_before - earlier.labelled, 0) if earlier else 0),
        metrics=next((own.metrics for own in overall if own.version == live.number), {}),
        alerts=alerts + inputs.alerts,
        notes=[
            *logs.notes,
            *_notes_on_amounts(served, label),
            *notes,
            *inputs.notes,
            *trials.notes,
        ],
        by_version=overall,
        by_period=[own for own in measured if own.period],
        by_slice=[own for own in measured if own.slice and own.version == live.number],
        by_label=served.by_label(expected, by_tag),
        estimate=estimate_of(live, served, label, given),
        time=served.clock.column.name if served.clock.column else None,
        period=served.clock.period,
        pictures=inputs.pictures,
        report=str(root.monitoring / "report.html"),
    )
    roll_back = partial(_act, loaded, live, served, watch, bool(alerts))
    trial, action = trials.acted(trial, ends_trial, roll_back if act and found.alerts else None)
    newest = Registry.of(config).highest_number() if action else live.number
    replaced_by = newest if newest != live.number else None
    found = found.model_copy(update={"trial": trial, "action": action, "replaced_by": replaced_by})
    found.write(record)
    mirror.store(record)
    write_monitoring_page(root.monitoring / "report.html", config.name, found, photos)
    return found


def _labels(
    given: str | None, config: Config, record: VersionRecord, label: Label, time: TimeColumn | None
) -> tuple[Labels, Sequence[str]]:
    """Returns the late labels, and the columns from which a module must make them, if any."""
    settings, layout = config.monitor, record.layout
    assert settings
    ids, source = settings.id or (), given or (not settings.labels_query and settings.labels)
    if not config.task.takes_late_labels:
        if source or settings.labels_query:
            raise SettingError("--labels" if given else "monitor.labels", NO_LATE_LABELS)
        return NoLabels(), ()
    has_boxes = layout.needs.kind == "boxes"
    may_be_annotations = has_boxes and ids and source and not is_query(source)
    if may_be_annotations and (boxes := annotations_at(str(source), ids, layout)) is not None:
        return BoxLabels(boxes, layout, label), ()
    with ExitStack() as stack:
        files = _label_files(given, config, settings, stack)
        if has_boxes:
            return BoxLabels(list(annotations_in(files, ids, layout)), layout, label), ()
        outcomes = outcomes_in(files, record)
        return Labels(files, ids, layout, label, outcomes, time), outcomes


def _then_and_now(
    root: Root, live: Version, served: Served, inputs: InputFindings
) -> dict[str, list[bytes]]:
    """Returns the pictures for an alert about the camera, by title. Adds a note if it lacks any."""
    if inputs.broken_images is None or not (column := picture_column(served.layout.columns)):
        return {}
    if not (now := logged_pictures(inputs.broken_images, column)):
        inputs.notes.append(
            "The report cannot show the latest images, because the log keeps none. With "
            "monitor.keep_images, it keeps thumbnails."
        )
    return {"Then, in training": training_pictures(root, live), "Now": now}


def _label_files(
    given: str | None, config: Config, settings: Monitor, stack: ExitStack
) -> list[TableFile]:
    source, options = given or settings.labels_query or settings.labels, config.data.read_options
    options = options.model_copy(update={"columns": None, "sheet": None})
    if source and not settings.id:
        raise SettingError("monitor.id", "is required, to join labels to predictions.")
    key = "--labels" if given else "monitor.labels"
    try:
        if source and (is_query(source) or source is settings.labels_query):
            folder = os.getcwd() if given else None
            query = query_text(source, Path())
            return [open_table(stack.enter_context(rows_of(query, config.data, folder)), options)]
        return [open_input(file, options) for file in tables_at_argument(source)] if source else []
    except SettingError as error:
        if given or isinstance(error, QueryError) or error.key != "DATA":
            raise SettingError(key, error.problem) from None
        watcher().noted(f"There are no labels yet: {error.problem}")
        return []


def _last_learned(served: Served, *versions: Version) -> float:
    """Returns the time up to which these versions were trained, if the rows have such a time."""
    column = served.clock.column
    return max(map(column.last_learned_by, versions)) if column else -math.inf


def _notes_on_amounts(served: Served, label: Label) -> list[str]:
    if not served.predictions:
        return [f"Version {served.version} has no logged predictions yet."]
    if not served.scorecard.names:
        return []
    counts = {"Labels": served.labelled}
    if label.several and served.labelled >= FEWEST_LABELS:
        counts = {f'Labels of "{own.name}"': served.rows_by_label[own.name] for own in label.each}
    return [
        f"{which} have arrived for {count} of version {served.version}'s predictions. "
        f"Judging it takes {FEWEST_LABELS}."
        for which, count in counts.items()
        if count < FEWEST_LABELS
    ]


def _act(
    loaded: LoadedConfig, live: Version, served: Served, watch: MetricWatch, has_fallen: bool
) -> str:
    config = loaded.config
    if not (target := rollback_target(Registry.of(config).versions())):
        return "No rollback: there is no earlier model."
    if not has_fallen or served.latest_labelled is None:
        return "No rollback: only labels can show that another version is better."
    if not source_type(served.layout.needs.kind).has_plain_columns:
        return "No rollback: the log keeps no images on which to score an earlier version."
    # Rows from the time that a version learned would favour it, and are not the rows to come.
    rows = later_than(served.latest_labelled, _last_learned(served, live, target))
    if len(rows) < FEWEST_LABELS:
        return (
            f"No rollback: {len(rows)} labelled rows are later than the data that versions "
            f"{target.number} and {live.number} were trained on. Comparing them takes "
            f"{FEWEST_LABELS}."
        )
    from pipeline.evaluation.monitoring.second_opinion import is_better

    task = create_task(config.task, ModelDescription.read(live.folder / DESCRIPTION).dataset)
    risk = 1 - config.gate.confidence
    better, evidence = is_better(target.whole(), served, rows, watch, task, risk)
    if not better:
        return f"No rollback: {evidence}."
    if Registry.of(config).highest_number() != live.number:
        return "No rollback: another version has just gone live."
    made = releasing.rollback(loaded, str(target.number), f"monitor: {evidence}", hold=False)
    return f"Rolled back to version {target.number}, as version {made.version}: {evidence}."
