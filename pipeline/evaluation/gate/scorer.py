"""Scores one batch of test rows with the candidate, the constant predictors and each rival."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from headrace_common.errors import ConfigError
from pipeline.data.media.image_measures import picture_column
from pipeline.evaluation.gate.baseline import Baseline
from pipeline.evaluation.gate.calibration import LabelledAnswers, calibrate
from pipeline.evaluation.gate.constants import Answer, constants_of_labels
from pipeline.evaluation.gate.importance import importances, summary_of
from pipeline.evaluation.gate.mistakes import POSITION, SHARD, Mistakes
from pipeline.evaluation.gate.outside import outside_outputs
from pipeline.evaluation.gate.prediction_mix import mix_of
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.evaluation.gate.tally import Tally
from pipeline.evaluation.gate.tfma_scores import scorecard_for
from pipeline.evaluation.gate.thresholds import NO_THRESHOLDS, Thresholds
from pipeline.serving.image_log import outputs_to_log
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.evaluated_rows import EvaluatedRows
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.reference import Reference
from trainer_module.data.dataset import SOURCE
from trainer_module.export.runtime import RefusedInputError
from trainer_module.export.served import ServedModel
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.labels import by_label
from trainer_module.task import Task
from trainer_module.task_settings import SupervisedSettings

_MOST_EXPLAINED_COLUMNS = 100
_PREDICTIONS_FOR_IMPORTANCE = 16_000


@dataclass(frozen=True)
class Scoring:
    """What a worker needs to know besides the models."""

    gate: Gate
    layout: Layout
    resampling: Resampling
    time: str | None
    first_shard: str
    constants: Mapping[str, Sequence[Answer]] = field(default_factory=dict)
    """The constant answers for each label."""
    thresholds: Thresholds = NO_THRESHOLDS


def reference_of(tally: Tally, task: Task) -> Reference:
    """Returns the reference of the whole test split's tally, with a classifier's calibration."""
    reference, label = tally.reference or Reference(), task.dataset.label
    if not (sample := tally.answers):
        return reference
    name = task.settings.positive_class(label)
    fit = calibrate(
        sample.labels, sample.answers, None if name is None else label.classes.index(name)
    )
    return reference.model_copy(update={"calibration": fit})


class Scorer:
    def __init__(
        self,
        task: Task,
        candidate: Path,
        live: Baseline | None,
        rivals: Mapping[str, Baseline],
        plan: Scoring,
    ) -> None:
        self._task, self._plan, self._live, self._rivals = task, plan, live, rivals
        self._candidate, self._scorecard = ServedModel.at(candidate), task.scorecard()
        by_source = [(SOURCE,)] if len(task.dataset.sources("test")) > 1 else []
        slices = [*plan.gate.slices, *by_source]
        self._tallier = Tallier(task.dataset, self._scorecard, slices, plan.resampling)
        named = scorecard_for(plan.thresholds, task.dataset.label, task.settings)
        self._for_thresholds = named and Tallier(
            task.dataset, named, plan.thresholds.slices, plan.resampling
        )

    def tally(self, located: pa.RecordBatch) -> Tally:
        rows = sliced = located.drop_columns([SHARD, POSITION])
        outputs = self._candidate.predict(rows)
        live, failure = self._scored_by(self._live, rows) if self._live else (None, None)
        for name, values in self._task.derived_columns(rows).items():
            sliced = sliced.append_column(name, values)
        constant = self._task.constant_outputs(rows)
        label, answers = self._task.dataset.label, self._plan.constants
        others = constants_of_labels(label, answers, constant, outputs) if constant else []
        tally = self._tallier.tally(sliced, outputs, constant, live, others)
        if self._for_thresholds:
            tally.of_thresholds = self._for_thresholds.tally(sliced, outputs, None, live)
            tally.of_thresholds.live_failure = failure
        for name, rival in self._rivals.items():
            theirs, their_failure = self._scored_by(rival, rows)
            tally.rivals[name] = self._tallier.tally(sliced, outputs, None, theirs)
            tally.rivals[name].live_failure = their_failure
        tally.sample, tally.live_failure = EvaluatedRows.first_of(rows, outputs), failure
        losses = self._scorecard.row_losses(rows, outputs)
        tally.mistakes = Mistakes.of(located, outputs, losses, self._task.dataset, self._plan.time)
        if self._task.settings.takes_late_labels and "f1" in self._scorecard.names:
            tally.answers = LabelledAnswers.of(rows, outputs, label)
        if self._plan.gate.baseline:
            tally.outside = self._against_outside(sliced, outputs, self._plan.gate.baseline)
        if (located[SHARD][0].as_py(), located[POSITION][0].as_py()) == (self._plan.first_shard, 0):
            tally.reference = self._reference(rows, outputs)
        return tally

    def _scored_by(
        self, model: Baseline, rows: pa.RecordBatch
    ) -> tuple[LiveOutputs | None, str | None]:
        """Returns the model's outputs, or else the reason why it has none."""
        try:
            return self._answers_of(model, rows), None
        except (ValueError, KeyError, OSError, ConfigError) as error:
            return None, (str(error).strip() or repr(error)).splitlines()[0].rstrip(".")

    def _answers_of(self, model: Baseline, rows: pa.RecordBatch) -> LiveOutputs:
        """Scores all rows, or else those that the model accepts.

        A team's encoder may refuse a new category. That must not block the model that learns it.
        """
        try:
            return LiveOutputs(*model.score(rows, self._task), model.label)
        except RefusedInputError:
            if (is_accepted := model.are_accepted(rows, self._task)).all():
                raise
        is_scored = is_accepted.copy()
        is_scored[is_accepted], outputs = model.score(rows.filter(is_accepted), self._task)
        return LiveOutputs(is_scored, outputs, model.label, int((~is_accepted).sum()))

    def _against_outside(self, rows: pa.RecordBatch, outputs: Outputs, column: str) -> Tally:
        label = self._task.dataset.label
        settings, threshold = self._task.settings, 0.5
        positive = settings.positive_class(label)
        if positive is not None and isinstance(settings, SupervisedSettings):
            threshold = settings.cost_matrix(label).break_even(label.classes.index(positive))
        is_given, theirs, has_scores = outside_outputs(
            rows[column], self._plan.layout, label, positive, threshold
        )
        tally = self._tallier.tally(rows, outputs, None, LiveOutputs(is_given, theirs, label))
        tally.has_scores = has_scores
        return tally

    def _reference(self, rows: pa.RecordBatch, outputs: Outputs) -> Reference:
        features, found = self._task.dataset.features(), Reference()
        if all(column.is_plain for column in features) and len(features) <= _MOST_EXPLAINED_COLUMNS:
            names, metric = (
                [c.name for c in features],
                self._plan.gate.metric or self._scorecard.names[0],
            )
            found = importances(
                self._candidate.predict,
                rows,
                names,
                self._scorecard,
                metric,
                _PREDICTIONS_FOR_IMPORTANCE,
            )
        label = self._task.dataset.label
        if picture_column(features):
            found = Reference(mix=mix_of(outputs_to_log(outputs, label), label, len(rows)))
        each = {
            own.name: np.percentile(values, range(101)).tolist()
            for own, own_outputs in by_label(outputs, label)
            if (values := summary_of(own_outputs)) is not None
        }
        if label.several:
            return found.model_copy(update={"predictions_by_label": each})
        return found.model_copy(update={"predictions": each.get(label.name, [])})
