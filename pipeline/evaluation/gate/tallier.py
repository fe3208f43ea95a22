"""Turns the models' outputs for one batch of test rows into a tally, without TensorFlow."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.shared_classes import shared_with
from pipeline.evaluation.gate.tally import CANDIDATE, CONSTANT, LIVE, PAIRED, SERVED, Tally
from pipeline.workspace.config.gate import Slicing
from trainer_module.data.dataset import Dataset, Label
from trainer_module.metrics.base import Outputs, Scorecard
from trainer_module.metrics.labels import by_label
from trainer_module.metrics.names import output_name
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
        tally.eval_rows = self.dataset.rows("eval")
        rows = self.resampling.keyed(rows)
        terms = self.scorecard.terms(rows, outputs)
        tally.add(CANDIDATE, rows, terms, self.slices)
        if constant is not None:
            tally.add(CONSTANT, rows, self.scorecard.terms(rows, constant), ())
        for number, own in enumerate(more_constants):
            tally.add(f"{CONSTANT} {number}", rows, self.scorecard.terms(rows, own), ())
        label = self.dataset.label
        tally.part = "label" if label.several else "tag" if label.has_tags else "class"
        tally.extremes = _extremes(outputs, label)
        if live:
            self._add_comparison(tally, rows, outputs, terms, live)
        return tally

    def _add_comparison(
        self, tally: Tally, rows: pa.RecordBatch, outputs: Outputs, terms: Sums, live: LiveOutputs
    ) -> None:
        shared = shared_with(self.dataset, live.label)
        kept = _predictions(self.dataset.label)
        tally.lost_outputs = [name for name in _predictions(live.label) if name not in kept]
        tally.seen_rows = int((~live.is_unseen).sum()) - live.refused_rows
        tally.refused_rows, tally.new_classes = live.refused_rows, shared.new
        is_known = shared.are_known(rows)
        if not len(chosen := np.flatnonzero(live.is_unseen & is_known)):
            return
        rows = shared.truth(rows.take(chosen))
        scored = {LIVE: _selected(live.outputs, is_known[live.is_unseen])}
        if shared.narrows:
            scored[LIVE] = shared.rival_choices(scored[LIVE])
            scored[SERVED] = _selected(outputs, chosen)
            scored[PAIRED] = shared.choices(scored[SERVED])
        else:
            tally.add(PAIRED, rows, terms[chosen], self.slices)
        for model, own in scored.items():
            tally.add(model, rows, self.scorecard.terms(rows, own), self.slices)


def _extremes(outputs: Outputs, label: Label) -> dict[str, tuple[float, float]]:
    found = {}
    for own, answers in by_label(outputs, label):
        predicted = answers.get("prediction", np.zeros((0, 0)))
        if own.name and predicted.ndim == 1 and predicted.dtype.kind == "f":
            values = predicted.astype(np.float64) / own.deviation
        elif label.several or label.has_tags:  # One label's classes have a confusion matrix.
            texts = pa.array(predicted, pa.binary()).unique().to_pylist()
            values = np.array(list(map(zlib.crc32, texts)))
        else:
            continue
        found[own.name] = float(values.min()), float(values.max())
    return found


def _predictions(label: Label) -> list[str]:
    return [output_name("prediction", own.name) for own in label.several] or ["prediction"]


def _selected(outputs: Outputs, rows: np.ndarray) -> Outputs:
    return {name: values[rows] for name, values in outputs.items()}


def _not_finite(outputs: Outputs) -> int:
    numbers = (values for values in outputs.values() if values.dtype.kind == "f")
    by_output = [~np.isfinite(values).reshape(len(values), -1).all(axis=1) for values in numbers]
    return int(np.any(by_output, axis=0).sum())
