"""The head of several labels, each of which is a number or a yes or no."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainer_module.data.dataset import ROW_KEY, Label
from trainer_module.data.tensors import Tensors
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.labels import named_for, own_outputs, own_values
from trainer_module.metrics.names import output_name
from trainer_module.tasks.heads.base import (
    DRIFT_SHARE,
    PERIOD,
    TARGETS,
    Block,
    Calibration,
    Goal,
    Head,
    Scored,
)


class SeveralHeads(Head):
    """Puts the labels' heads side by side. Their targets become the columns of a float matrix.

    Outputs and calibration constants end in their label's name, as `prediction_angle` does.
    """

    def __init__(self, label: Label, heads: Sequence[Head], weight: str | None = None) -> None:
        self.label, self._weight = label, weight
        ends = itertools.pairwise(itertools.accumulate((own.size for own in heads), initial=0))
        self._blocks = [Block(heads[n], slice(*own), n) for n, own in enumerate(ends)]

    @property
    def blocks(self) -> list[Block]:
        return self._blocks

    def score_names(self) -> list[str]:
        heads = (block.head for block in self._blocks)
        return [output_name(name, own.label.name) for own in heads for name in own.score_names()]

    def targets(self, columns: Tensors) -> Tensors:
        each = [block.head.targets(columns) for block in self._blocks]
        return {
            key: tf.stack([tf.cast(own.get(key, own["label"]), tf.float32) for own in each], axis=1)
            for key in TARGETS
            if any(key in own for own in each)
        }

    def constant_scores(self) -> list[float]:
        return [score for block in self._blocks for score in block.head.constant_scores()]

    def loss(
        self, targets: Tensors, members: tf.Tensor, function: keras.losses.Loss | None
    ) -> tf.Tensor:
        return tf.add_n(list(self.losses(targets, members, function).values()))

    def losses(
        self, targets: Tensors, members: tf.Tensor, function: keras.losses.Loss | None
    ) -> Tensors:
        """Returns each label's part of `loss`, by the label's name."""
        return {
            b.head.label.name: b.head.loss(b.targets(targets), members[..., b.scores], function)
            for b in self._blocks
        }

    def pooled(self, members: tf.Tensor) -> tf.Tensor:
        return tf.concat([b.head.pooled(members[..., b.scores]) for b in self._blocks], axis=1)

    def outputs(self, members: tf.Tensor, calibration: Calibration) -> Tensors:
        outputs: Tensors = {}
        for head, scores, _ in self._blocks:
            own = head.outputs(members[..., scores], own_values(calibration, head.label))
            outputs |= named_for(own, head.label)
        return outputs

    def calibrate(self, scored: Scored) -> dict[str, float]:
        wanted = {
            *(label.name for label in self.label.each),
            self._weight,
            ROW_KEY,
            PERIOD,
            DRIFT_SHARE,
        }
        kept = [
            (rows.select([n for n in rows.schema.names if n in wanted]), own)
            for rows, own in scored
        ]

        def of(label: Label) -> Iterator[tuple[pa.RecordBatch, Outputs]]:
            return ((rows, own_outputs(outputs, label)) for rows, outputs in kept)

        return {
            output_name(name, head.label.name): value
            for head, _, _ in self._blocks
            for name, value in head.calibrate(of(head.label)).items()
        }

    def decisions(self, calibration: Calibration) -> dict[str, np.ndarray]:
        each = (b.head.decisions(own_values(calibration, b.head.label)) for b in self._blocks)
        return {name: values for own in each for name, values in own.items()}

    def constant_outputs(self, count: int) -> Outputs:
        each = (named_for(b.head.constant_outputs(count), b.head.label) for b in self._blocks)
        return {name: values for own in each for name, values in own.items()}

    def goals(self) -> list[Goal]:
        return [
            replace(goal, output=scores.start + goal.output, column=column)
            for head, scores, column in self._blocks
            for goal in head.goals()
        ]

    def linear_target(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.column_stack([b.head.linear_target(b.targets(rows)) for b in self._blocks])

    def from_linear(self, scores: tf.Tensor) -> tf.Tensor:
        """Takes one score for each label. That of a yes or no is the log-odds of yes."""
        each = []
        for column, (head, _, _) in enumerate(self._blocks):
            own = scores[:, column : column + 1]
            each.append(head.from_linear(own * [-0.5, 0.5] if head.label.classes else own))
        return tf.concat(each, axis=1)
