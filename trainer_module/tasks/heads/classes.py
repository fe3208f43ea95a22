"""The head of a label with classes: a logit for each, and a threshold if there are two."""

import keras
import numpy as np
import tensorflow as tf

from trainer_module.data.dataset import Label
from trainer_module.data.tensors import Tensors
from trainer_module.metrics.base import Outputs, Scorecard
from trainer_module.metrics.classification import Decisions, Ranking
from trainer_module.metrics.sums import Sums
from trainer_module.task_settings import SupervisedSettings
from trainer_module.tasks.heads.base import Calibration, Goal, Head, Scored

_RARE_SHARE = 0.1
_HARDLY_ANY = 0.2
"""The recall of a class below which the automatic threshold is moved to find it."""


class ClassHead(Head):
    def __init__(self, label: Label, settings: SupervisedSettings) -> None:
        self.label, self._settings, self._classes = label, settings, label.classes
        self._positive = settings.positive_class(label)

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
        given = self._settings.threshold
        threshold = given if isinstance(given, float) else calibration.get("threshold", 0.5)
        weighted = self._decided(tf.reduce_mean(tf.nn.softmax(members), axis=1), threshold)
        if not (self._settings.calibrated and self._settings.class_weights):
            return weighted
        odds = weighted["probabilities"] / self._class_weights()
        true = self._decided(odds / tf.reduce_sum(odds, axis=1, keepdims=True), threshold)
        # A threshold that was given or chosen applies to the probability that is served.
        has_threshold = self._positive is not None and threshold != 0.5
        return true if has_threshold else true | {"prediction": weighted["prediction"]}

    def calibrate(self, scored: Scored) -> dict[str, float]:
        positive, wanted = self._positive, self._settings.threshold
        if positive is None:
            return {}
        if isinstance(wanted, float):
            return {"threshold": wanted}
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
            return {"threshold": best_for(positive)}
        return {"threshold": 1 - best_for(negative) if missed else 0.5}

    def constant_outputs(self, count: int) -> Outputs:
        counts = np.array(list(self.label.class_counts.values()))
        return {
            "prediction": np.full(count, self._classes[counts.argmax()], dtype=object),
            "probabilities": np.tile(counts / counts.sum(), (count, 1)),
        }

    def goals(self) -> list[Goal]:
        """With two classes, the trees fit only the second one's logit."""
        return [Goal("binary", output=1) if self.size == 2 else Goal("multiclass", width=self.size)]

    def row_weights(self, labels: np.ndarray) -> np.ndarray:
        return np.take(self._class_weights(), labels.astype(np.int64))

    def _decided(self, probabilities: tf.Tensor, threshold: float) -> Tensors:
        if self._positive is None:
            chosen = tf.argmax(probabilities, axis=1)
        else:
            positive = self._classes.index(self._positive)
            chosen = tf.where(probabilities[:, positive] >= threshold, positive, 1 - positive)
        return {"prediction": tf.gather(self._classes, chosen), "probabilities": probabilities}

    def _class_weights(self) -> list[float]:
        counts, given = self.label.class_counts, self._settings.class_weights
        if given == "balanced":
            return [sum(counts.values()) / (len(counts) * max(n, 1)) for n in counts.values()]
        return [(given or {}).get(name, 1.0) for name in self._classes]
