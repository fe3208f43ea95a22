"""Turns the models' outputs for one batch of test rows into a tally, without TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.shared_classes import SharedClasses
from pipeline.evaluation.gate.tally import CANDIDATE, CONSTANT, LIVE, PAIRED, SERVED, Tally
from pipeline.workspace.config.gate import Slicing
from trainer_module.data.dataset import Dataset, Label
from trainer_module.metrics.base import Outputs, Scorecard
from trainer_module.metrics.sums import Sums


class LiveOutputs(NamedTuple):
    """The outputs of the live model, or of another rival, for one batch."""

    is_unseen: np.ndarray
    """A mask of the rows that the model was not trained on."""
    outputs: Outputs
    """The outputs for just those rows, converted to the form of the candidate's."""
    label: Label
    """The label as the model learned it."""
    refused_rows: int = 0
    """How many of the rows outside `is_unseen` are left out because the model fails on them."""


@dataclass(frozen=True)
class Tallier:
    dataset: Dataset
    scorecard: Scorecard
    slices: Sequence[Slicing]
    resampling: Resampling

    def tally(
        self,
        rows: pa.RecordBatch,
        outputs: Outputs,
        constant: Outputs | None,
        live: LiveOutputs | None,
        more_constants: Sequence[Outputs] = (),
    ) -> Tally:
        tally = Tally(has_time_blocks=bool(self.resampling.time), not_finite=_not_finite(outputs))
        rows = self.resampling.keyed(rows)
        terms = self.scorecard.terms(rows, outputs)
        tally.add(CANDIDATE, rows, terms, self.slices)
        if constant is not None:
            tally.add(CONSTANT, rows, self.scorecard.terms(rows, constant), ())
        for number, own in enumerate(more_constants):
            tally.add(f"{CONSTANT} {number}", rows, self.scorecard.terms(rows, own), ())
        predicted, label = outputs.get("prediction", np.zeros((0, 0))), self.dataset.label
        if label.name and predicted.ndim == 1 and predicted.dtype.kind == "f":
            ends = predicted.min(), predicted.max()
            tally.extremes = tuple(float(end) / label.deviation for end in ends)
        if live:
            self._add_comparison(tally, rows, outputs, terms, live)
        return tally

    def _add_comparison(
        self, tally: Tally, rows: pa.RecordBatch, outputs: Outputs, terms: Sums, live: LiveOutputs
    ) -> None:
        shared = SharedClasses(self.dataset, live.label)
        tally.seen_rows = int((~live.is_unseen).sum()) - live.refused_rows
        tally.refused_rows, tally.new_classes = live.refused_rows, shared.new
        is_known = shared.are_known(rows)
        if not len(chosen := np.flatnonzero(live.is_unseen & is_known)):
            return
        rows = shared.truth(rows.take(chosen))
        scored = {LIVE: _selected(live.outputs, is_known[live.is_unseen])}
        if shared.new:
            scored[SERVED] = _selected(outputs, chosen)
            scored[PAIRED] = shared.choices(scored[SERVED])
        else:
            tally.add(PAIRED, rows, terms[chosen], self.slices)
        for model, own in scored.items():
            tally.add(model, rows, self.scorecard.terms(rows, own), self.slices)


def _selected(outputs: Outputs, rows: np.ndarray) -> Outputs:
    return {name: values[rows] for name, values in outputs.items()}


def _not_finite(outputs: Outputs) -> int:
    numbers = (values for values in outputs.values() if values.dtype.kind == "f")
    by_output = [~np.isfinite(values).reshape(len(values), -1).all(axis=1) for values in numbers]
    return int(np.any(by_output, axis=0).sum())
