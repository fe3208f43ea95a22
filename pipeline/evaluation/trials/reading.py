"""Joins the labels to a trial's log, and judges the candidate by them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from headrace_common.errors import counted, listing
from pipeline.evaluation.gate.slices import column_of
from pipeline.evaluation.gate.thresholds import Thresholds
from pipeline.evaluation.monitoring.clock import Clock
from pipeline.evaluation.monitoring.join import Join
from pipeline.evaluation.monitoring.labels import Labels
from pipeline.evaluation.monitoring.log_reading import MakeLabels, notes_on_damage, scorecard_of
from pipeline.evaluation.monitoring.time_column import TimeColumn
from pipeline.evaluation.trials.decision import Judged, decide
from pipeline.evaluation.trials.dependence import Blocks, group_keys, waits_for_time
from pipeline.evaluation.trials.tallies import TrialTallies
from pipeline.registry.logged_version import LoggedVersion, as_logged
from pipeline.registry.staging import Staged
from pipeline.registry.versions import Version
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.prediction_log import (
    ID,
    inputs_in,
    logged_files,
    logged_rows,
    outputs_in,
)
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.trial import Trial, TrialSlice
from pipeline.workspace.records.trial_log import trial_folder, unpaired
from trainer_module.data.dataset import ARROW_TYPES
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.labels import comparable
from trainer_module.task_settings import SupervisedSettings
from trainer_module.tasks.registry import create_task

Rescale = Callable[[pa.RecordBatch, pa.Array, np.ndarray], np.ndarray]
"""Given logged rows and their outcomes, puts the candidate's numbers on the live model's scale."""


def unjudged(staged: Staged, metric: str, reason: str) -> Trial:
    """Describes a trial that has no scores."""
    return Trial(
        verdict="undecided", metric=metric, rows=0, predictions=0, reason=reason, **_terms(staged)
    )


class TrialReading:
    """One look at the trial of a candidate against the live version."""

    def __init__(self, config: Config, staged: Staged, live: Version, labels: Labels) -> None:
        assert config.monitor
        self._config, self._settings, self._labels = config, config.monitor, labels
        self._staged, self._live = staged, live
        self._files = logged_files(trial_folder(Root.of(config), staged.terms.run))
        self._damaged, self._counts = dict[Path, str](), Counter[str]()
        self.notes: list[str] = []

    def judged(
        self, time: TimeColumn | None, make_labels: MakeLabels | None, rescale: Rescale | None
    ) -> Trial:
        config, model, counts = self._config, self._staged.model, self._counts
        ours, theirs = as_logged(model), as_logged(self._live)
        if not (ours and theirs and model.record):
            return unjudged(self._staged, "", f"The records in {model.folder} cannot be read.")
        scorecard = scorecard_of(ours, config)
        gate = Thresholds.of(config.task).added_to(config.gate)
        tallies = TrialTallies(ours.dataset, scorecard, theirs.dataset.label, gate)
        features = [column.name for column in theirs.dataset.features()]
        join = Join(self._labels, self._log(), features, self._settings)
        clock = Clock.fitted(time, self._settings.period, self._labels, self._log())
        learned = -math.inf
        if clock.column:
            learned = max(map(clock.column.last_learned_by, (model, self._live)))
        labelled = (rows.take(self._labels.find(rows[ID])[0]) for rows in self._log())
        blocks = Blocks.of(
            clock, (rows.filter(~(clock.times(rows) <= learned)) for rows in labelled)
        )
        groups, in_our_terms = gate.groups or ours.layout.split.by, self._converter(ours, theirs)

        for logged in self._log():
            given = join.labels_for(logged)
            labels = make_labels(logged, given) if make_labels else given
            live, candidate, _ = unpaired(outputs_in(logged))
            is_used = _are_finite(live)  # What breaks both models is not the candidate's fault.
            is_broken, is_old = is_used & ~_are_finite(candidate), clock.times(logged) <= learned
            is_used &= labels.is_valid().to_numpy(zero_copy_only=False) & ~is_broken
            counts.update(all=len(logged), broken=is_broken.sum(), old=(is_used & is_old).sum())
            if not (is_used := is_used & ~is_old).any():
                continue
            logged = logged.filter(is_used)
            live, candidate = (_taken(own, is_used) for own in (live, candidate))
            if rescale:
                numbers = candidate["prediction"]
                candidate["prediction"] = rescale(logged, given.filter(is_used), numbers)
            rows = _with_labels(logged, labels.filter(is_used), ours, theirs)
            keys, ungrouped = group_keys(logged, groups, self._settings.id or ())
            counts.update(ungrouped=ungrouped)
            names = set(rows.schema.names)
            slices = [spec for spec in gate.slices if names.issuperset(map(column_of, spec))]
            tallies.add(rows, candidate, in_our_terms(live), keys, blocks.numbers(logged), slices)

        self._note_gaps(list(groups))
        waits = waits_for_time(clock, model.record, self._settings)
        verdict, reason, overall, parts = decide(tallies.overall(), tallies.slices(), gate, waits)
        if broken := int(counts["broken"]):
            verdict = "worse"
            reason = f"The candidate returned NaN or infinity for {counted(broken, 'row')}."
        elif not counts["all"]:
            reason = "The candidate has scored no rows yet. `serve` and `predict` give it some."
        elif not scorecard.names:
            reason = "This task takes no late labels, so only a person can judge the candidate."
        return Trial(
            **_scores(overall) | {"verdict": verdict},
            **_terms(self._staged),
            predictions=counts["all"],
            slices=[TrialSlice(name=own.scores.name, **_scores(own)) for own in parts],
            reason=reason,
        )

    def _log(self) -> Iterator[pa.RecordBatch]:
        return logged_rows(self._files.get(self._live.number, []), self._damaged.setdefault)

    def _converter(
        self, ours: LoggedVersion, theirs: LoggedVersion
    ) -> Callable[[Outputs], Outputs]:
        """Returns `Task.comparable`. A built-in task is not made, since it imports TensorFlow."""
        settings = self._config.task
        if isinstance(settings, SupervisedSettings):
            return lambda outputs: comparable(outputs, theirs.dataset.label, ours.dataset.label)
        if settings.type == "detection" or not settings.takes_late_labels:
            return dict
        task = create_task(settings, ours.dataset)
        return lambda outputs: task.comparable(outputs, theirs.dataset)

    def _note_gaps(self, groups: list[str]) -> None:
        self.notes += notes_on_damage(self._damaged)
        if old := int(self._counts["old"]):
            self.notes.append(
                f"The trial leaves out {counted(old, 'row')} from the time that a model was "
                "trained on. If that column does not advance with the traffic, set monitor.time."
            )
        if ungrouped := self._counts["ungrouped"]:
            names = listing(f'"{name}"' for name in groups)
            self.notes.append(
                f"The trial's log lacks {names} in {counted(ungrouped, 'row')}, so it takes those "
                "rows as independent, and its interval may be too narrow. Send it with each row."
            )


def _are_finite(outputs: Outputs) -> np.ndarray:
    found = np.ones(len(next(iter(outputs.values()))), bool)
    for values in (own for own in outputs.values() if own.dtype.kind == "f"):
        found &= np.isfinite(values).reshape(len(values), -1).all(axis=1)
    return found


def _taken(outputs: Outputs, is_used: np.ndarray) -> Outputs:
    taken = {name: values[is_used] for name, values in outputs.items()}
    if "boxes" in taken:  # The log keeps each row's boxes as one flat list.
        taken["boxes"] = taken["boxes"].reshape(len(taken["boxes"]), -1, 4)
    return taken


def _with_labels(
    logged: pa.RecordBatch, labels: pa.Array, ours: LoggedVersion, theirs: LoggedVersion
) -> pa.RecordBatch:
    """Returns the inputs with their labels. A label that only the candidate has is null."""
    columns = {c.name: pa.nulls(len(logged), ARROW_TYPES[c.type]) for c in ours.layout.labels}
    if pa.types.is_struct(labels.type):
        columns |= zip(labels.type.names, labels.flatten(), strict=True)
    else:
        columns[theirs.layout.label.name] = labels
    return pa.record_batch(inputs_in(logged) | columns)


def _terms(staged: Staged) -> dict[str, Any]:
    terms = staged.terms
    share = terms.share or 0
    return {"run": terms.run, "against": terms.against, "share": share, "started": staged.started}


def _scores(judged: Judged) -> dict[str, Any]:
    own = judged.scores
    numbers = {"candidate": own.candidate, "live": own.live, "tolerance": own.tolerance}
    numbers["difference"] = own.candidate - own.live
    known = {name: value for name, value in numbers.items() if math.isfinite(value)}
    facts = {"verdict": judged.verdict, "metric": own.metric, "rows": own.rows}
    return facts | known | {"interval": judged.interval}
