"""The head of a label with classes: a logit for each, and a threshold if there are two."""

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainer_module.cost_settings import cost_of
from trainer_module.data.dataset import Label
from trainer_module.data.tensors import Tensors
from trainer_module.metrics.base import Outputs, Scorecard
from trainer_module.metrics.classification import Decisions, Ranking, class_ids
from trainer_module.metrics.costs import CostMatrix
from trainer_module.metrics.names import THRESHOLD
from trainer_module.metrics.sums import Sums
from trainer_module.task_settings import SupervisedSettings
from trainer_module.tasks.heads.base import Calibration, Goal, Head, Scored
from trainer_module.tasks.heads.decisions import (
    cheapest_thresholds,
    decision_constant,
    decision_node,
)

_RARE_SHARE = 0.1
_HARDLY_ANY = 0.2
"""The recall of a class below which the automatic threshold is moved to find it."""


class ClassHead(Head):
    def __init__(
        self, label: Label, settings: SupervisedSettings, weight: str | None = None
    ) -> None:
        self.label, self._settings, self._classes = label, settings, label.classes
        self._positive, self._weight = settings.positive_class(label), weight

    def score_names(self) -> list[str]:
        return self._classes

    def targets(self, columns: Tensors) -> Tensors:
        is_class = tf.equal(columns[self.label.name][:, None], self._classes)
        return {"label": tf.argmax(is_class, axis=1)}

    def constant_scores(self) -> list[float]:
        weighted = (np.array(list(self.label.class_counts.values())) + 1) * self._class_weights()
        return np.log(weighted / weighted.mean()).tolist()

    def loss(
        self, targets: Tensors, members: tf.Tensor, function: keras.losses.Loss | None
    ) -> tf.Tensor:
        label = tf.cast(targets["label"], tf.int64)
        target = tf.broadcast_to(label[:, None], tf.shape(members)[:2])
        if function is None:
            by_member = tf.nn.sparse_softmax_cross_entropy_with_logits(target, members)
        else:
            is_sparse = "Sparse" in type(function).__name__
            truth = target if is_sparse else tf.one_hot(target, self.size)
            from_logits = function.get_config().get("from_logits")
            by_member = function(truth, members if from_logits else tf.nn.softmax(members))
        return tf.gather(self._class_weights(), label) * tf.reduce_mean(by_member, axis=1)

    def pooled(self, members: tf.Tensor) -> tf.Tensor:
        return tf.reduce_logsumexp(tf.nn.log_softmax(members), axis=1)

    def outputs(self, members: tf.Tensor, calibration: Calibration) -> Tensors:
        probabilities = tf.reduce_mean(tf.nn.softmax(members), axis=1)
        if self._undoes_weights:
            odds = probabilities / self._class_weights()
            probabilities = odds / tf.reduce_sum(odds, axis=1, keepdims=True)
        decision = decision_constant(self.label, self._decision(calibration))
        if self._positive is None:
            chosen = self._cheapest(tf.cast(probabilities, tf.float64), decision)
        else:
            positive = self._classes.index(self._positive)
            is_positive = probabilities[:, positive] >= tf.cast(decision[0], tf.float32)
            chosen = tf.where(is_positive, positive, 1 - positive)
        return {"prediction": tf.gather(self._classes, chosen), "probabilities": probabilities}

    def decisions(self, calibration: Calibration) -> dict[str, np.ndarray]:
        return {decision_node(self.label): self._decision(calibration)}

    def served_costs(self) -> CostMatrix:
        """Returns the costs to apply to the served probabilities, which may be weighted ones."""
        settings, classes = self._settings, self._classes
        if not settings.costs or settings.calibrated or not settings.class_weights:
            return settings.cost_matrix(self.label)
        cells = settings.cost_cells(self.label)
        weighted = {
            (true, said): cost_of(cells, true, said) / weight
            for true, weight in zip(classes, self._class_weights(), strict=True)
            for said in classes
        }
        return CostMatrix.of(weighted, classes)

    def calibrate(self, scored: Scored) -> dict[str, float]:
        positive, wanted = self._positive, self._settings.threshold
        if positive is None:
            return {}
        if isinstance(wanted, float):
            return {THRESHOLD: wanted}
        if wanted == "auto" and self._settings.costs:
            return {THRESHOLD: self._cheapest_threshold(scored, self._classes.index(positive))}
        negative = next(name for name in self._classes if name != positive)
        rankings = {name: Ranking(self.label, name) for name in (positive, negative)}
        cards = {
            name: Scorecard([own, Decisions(self.label, name)]) for name, own in rankings.items()
        }
        sums = dict.fromkeys(cards, Sums.empty())
        for pair in scored:
            sums = {name: sums[name] + card.terms(*pair).merged() for name, card in cards.items()}
        missed = [n for n in cards if cards[n].value("recall", sums[n].total()) < _HARDLY_ANY]

        def best_for(name: str) -> float:
            return rankings[name].best_f1_threshold(sums[name].total().part(0, Ranking.width))

        counts = self.label.class_counts
        is_rare = counts[positive] < _RARE_SHARE * sum(counts.values())
        if wanted == "best_f1" or is_rare or positive in missed:
            return {THRESHOLD: best_for(positive)}
        return {THRESHOLD: 1 - best_for(negative) if missed else 0.5}

    def constant_outputs(self, count: int) -> Outputs:
        counts = np.array(list(self.label.class_counts.values()))
        cheapest = self._settings.cost_matrix(self.label).cheapest(counts[None])[0]
        return {
            "prediction": np.full(count, self._classes[cheapest], dtype=object),
            "probabilities": np.tile(counts / counts.sum(), (count, 1)),
        }

    def goals(self) -> list[Goal]:
        """With two classes, the trees fit only the second one's logit."""
        return [Goal("binary", output=1) if self.size == 2 else Goal("multiclass", width=self.size)]

    def row_weights(self, labels: np.ndarray) -> np.ndarray:
        return np.take(self._class_weights(), labels.astype(np.int64))

    @property
    def _undoes_weights(self) -> bool:
        return self._settings.calibrated and bool(self._settings.class_weights)

    def _decision(self, calibration: Calibration) -> np.ndarray:
        """Returns the threshold of two classes, and else the `extras` of a `CostMatrix`.

        Without costs or a threshold, the class weights decide, even if `calibrated` undoes them.
        """
        weights = np.array(self._class_weights())
        follows_weights = self._undoes_weights and not self._settings.costs
        if self._positive is None:
            by_weight = [(own, own, 1 - weight) for own, weight in enumerate(weights)]
            return np.ravel(by_weight if follows_weights else self.served_costs().extras)
        given, positive = self._settings.threshold, self._classes.index(self._positive)
        start = self.served_costs().break_even(positive)
        threshold = given if isinstance(given, float) else calibration.get(THRESHOLD, start)
        if threshold == 0.5 and follows_weights:
            threshold = 1 - weights[positive] / weights.sum()
        return np.array([threshold])

    def _cheapest(self, probabilities: tf.Tensor, extras: tf.Tensor) -> tf.Tensor:
        """Does what `CostMatrix.cheapest` does, in the graph."""
        true, said, extra = tf.unstack(tf.reshape(extras, [-1, 3]), 3, axis=1)
        by_class = tf.transpose(probabilities)
        by_cell = tf.gather(by_class, tf.cast(true, tf.int32)) * extra[:, None]
        expected = tf.math.unsorted_segment_sum(by_cell, tf.cast(said, tf.int32), self.size)
        return tf.argmax(by_class - expected, axis=0)

    def _cheapest_threshold(self, scored: Scored, positive: int) -> float:
        def are_positive(rows: pa.RecordBatch) -> np.ndarray:
            return class_ids(rows[self.label.name], self._classes)[:, None] == positive

        matrices = self._settings.cost_matrix(self.label), self.served_costs()
        break_even, start = (matrix.break_even(positive) for matrix in matrices)
        return cheapest_thresholds(
            scored, are_positive, [positive], self._weight, break_even, start
        )[0]

    def _class_weights(self) -> list[float]:
        counts, given = self.label.class_counts, self._settings.class_weights
        if given == "balanced":
            return [sum(counts.values()) / (len(counts) * max(n, 1)) for n in counts.values()]
        return [(given or {}).get(name, 1.0) for name in self._classes]
