"""Scores one batch of test rows with the candidate, the constant predictor and the live model."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import tensorflow as tf

from pipeline.config.gate import Slicing
from pipeline.gate.baseline import Baseline
from pipeline.gate.mistakes import POSITION, SHARD, Mistakes
from pipeline.gate.resampling import Resampling
from pipeline.gate.tallier import LiveOutputs, Tallier
from pipeline.gate.tally import Tally
from pipeline.records.evaluated_rows import EvaluatedRows
from trainer_module.dataset import SOURCE
from trainer_module.served import ServedModel
from trainer_module.task import Task


class Scorer:
    def __init__(
        self,
        task: Task,
        candidate: Path,
        live: Baseline | None,
        slices: Sequence[Slicing],
        resampling: Resampling,
        time: str | None,
    ) -> None:
        self._task, self._time = task, time
        self._candidate = ServedModel(candidate)
        self._live = live
        by_source = [(SOURCE,)] if len(task.dataset.sources("test")) > 1 else []
        self._tallier = Tallier(task.dataset, task.scorecard(), [*slices, *by_source], resampling)

    def tally(self, located: pa.RecordBatch) -> Tally:
        rows = located.drop_columns([SHARD, POSITION])
        outputs, live, failure = self._candidate.predict(rows), None, None
        if self._live:
            try:
                live = LiveOutputs(*self._live.score(rows, self._task), self._live.label)
            except (ValueError, KeyError, OSError, tf.errors.OpError) as error:
                failure = str(error).strip().splitlines()[0].rstrip(".")
        sliced = rows
        for name, values in self._task.derived_columns(rows).items():
            sliced = sliced.append_column(name, values)
        tally = self._tallier.tally(sliced, outputs, self._task.constant_outputs(rows), live)
        tally.sample, tally.live_failure = EvaluatedRows.first_of(rows, outputs), failure
        losses = self._task.scorecard().row_losses(rows, outputs)
        tally.mistakes = Mistakes.of(located, outputs, losses, self._task.dataset, self._time)
        return tally
