"""The base class of classification and regression: the label, loss, outputs and metrics."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainer_module.data.dataset import Dataset
from trainer_module.data.tensors import Tensors
from trainer_module.metrics.base import Metric, Outputs, Scorecard
from trainer_module.metrics.classification import Decisions, Ranking
from trainer_module.metrics.sums import Sums
from trainer_module.task import Task
from trainer_module.task_settings import SupervisedSettings

_RARE_SHARE = 0.1
_HARDLY_ANY = 0.2
"""The recall of a class below which the automatic threshold is moved to find it."""


class SupervisedTask(Task):
    """Predicts one class or one number for each example.

    The model returns `output_size` logits, or one standardised number, for each row. An ensemble
    returns (rows, members, output_size): members are trained apart and averaged when served.
    """

    settings_type = SupervisedSettings

    def __init__(self, settings: SupervisedSettings, dataset: Dataset) -> None:
        super().__init__(settings, dataset)
        self.label = dataset.label
        self.classes = dataset.label.classes
        self.output_size = len(self.classes) or 1

    @cached_property
    def positive(self) -> str | None:
        return self.settings.positive_class(self.label)

    def preprocess_label(self, columns: Tensors) -> Tensors:
        """Returns "label", a class position or a standardised number, and its "weight"."""
        label = columns[self.label.name]
        if self.classes:
            target = tf.argmax(tf.equal(label[:, None], self.classes), axis=1)
        else:
            target = (label - self.label.mean) / self.label.deviation
        weight = self.dataset.weight
        return {
            "label": target,
            "weight": columns[weight] if weight else tf.ones_like(target, tf.float32),
        }

    def constant_logits(self) -> list[float]:
        """Returns the best model output that ignores the input. It makes a good initial bias."""
        if not self.classes:
            return [0.0]
        weighted = (np.array(list(self.label.class_counts.values())) + 1) * self._class_weights()
        return np.log(weighted / weighted.mean()).tolist()

    def loss(self, batch: Tensors, predictions: tf.Tensor) -> tf.Tensor | Tensors:
        members = _with_members(predictions)
        target = tf.broadcast_to(batch["label"][:, None], tf.shape(members)[:2])
        weight = batch["weight"]
        if not self.classes:
            truth = target[..., None]
            by_member = (self.loss_function or _squared_error)(truth, members)
        else:
            weight *= tf.gather(self._class_weights(), batch["label"])
            if self.loss_function is None:
                by_member = tf.nn.sparse_softmax_cross_entropy_with_logits(target, members)
            else:
                is_sparse = "Sparse" in type(self.loss_function).__name__
                truth = target if is_sparse else tf.one_hot(target, self.output_size)
                from_logits = self.loss_function.get_config().get("from_logits")
                scores = members if from_logits else tf.nn.softmax(members)
                by_member = self.loss_function(truth, scores)
        return weight * tf.reduce_mean(by_member, axis=1)

    def outputs(self, batch: Tensors, predictions: tf.Tensor) -> Tensors:
        members = _with_members(predictions)
        if not self.classes:
            standardised = tf.reduce_mean(members[..., 0], axis=1)
            return {"prediction": standardised * self.label.deviation + self.label.mean}
        weighted = self._decided(tf.reduce_mean(tf.nn.softmax(members), axis=1))
        if not (self.settings.calibrated and self.settings.class_weights):
            return weighted
        unweighted = weighted["probabilities"] / self._class_weights()
        true = self._decided(unweighted / tf.reduce_sum(unweighted, axis=1, keepdims=True))
        # A threshold that was given or chosen applies to the probability that is served.
        has_threshold = self.positive is not None and self._threshold() != 0.5
        return true if has_threshold else true | {"prediction": weighted["prediction"]}

    def pooled(self, predictions: tf.Tensor) -> tf.Tensor:
        """Averages an ensemble's predictions to (rows, `output_size`), with the same outputs."""
        members = _with_members(predictions)
        if not self.classes:
            return tf.reduce_mean(members, axis=1)
        return tf.reduce_logsumexp(tf.nn.log_softmax(members), axis=1)

    def class_weights_of(self, labels: np.ndarray) -> np.ndarray:
        """Returns the weight that `task.class_weights` gives to each row with these labels."""
        return np.take(self._class_weights(), labels) if self.classes else np.ones(len(labels))

    def _decided(self, probabilities: tf.Tensor) -> Tensors:
        if self.positive is None:
            chosen = tf.argmax(probabilities, axis=1)
        else:
            positive = self.classes.index(self.positive)
            is_positive = probabilities[:, positive] >= self._threshold()
            chosen = tf.where(is_positive, positive, 1 - positive)
        return {"prediction": tf.gather(self.classes, chosen), "probabilities": probabilities}

    def metrics(self) -> Sequence[Metric]:
        return self.settings.metrics(self.label)

    def monitored_metric(self) -> str:
        # The weighted loss is smoother than AUC or accuracy on a small eval split.
        return "loss"

    def calibrate(self, scored: Iterable[tuple[pa.RecordBatch, Outputs]]) -> dict[str, float]:
        if self.positive is None:
            return {}
        if isinstance(self.settings.threshold, float):
            return {"threshold": self.settings.threshold}
        negative = next(name for name in self.classes if name != self.positive)
        rankings = {name: Ranking(self.label, name) for name in (self.positive, negative)}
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
        is_rare = counts[self.positive] < _RARE_SHARE * sum(counts.values())
        if self.settings.threshold == "best_f1" or is_rare or self.positive in missed:
            return {"threshold": best_for(self.positive)}
        return {"threshold": 1 - best_for(negative) if missed else 0.5}

    def constant_outputs(self, rows: pa.RecordBatch) -> Outputs:
        if not self.classes:
            return {"prediction": np.full(len(rows), self.label.mean)}
        counts = np.array(list(self.label.class_counts.values()))
        return {
            "prediction": np.full(len(rows), self.classes[counts.argmax()], dtype=object),
            "probabilities": np.tile(counts / counts.sum(), (len(rows), 1)),
        }

    def comparable(self, outputs: Outputs, trained_on: Dataset) -> Outputs:
        theirs = trained_on.label.classes
        if trained_on.label.name != self.label.name:
            raise ValueError(f'it predicts "{trained_on.label.name}", not "{self.label.name}"')
        if bool(theirs) != bool(self.classes):
            raise ValueError(f"it predicts {'classes' if theirs else 'a number'}")
        if not theirs:
            return outputs
        if not set(theirs) & set(self.classes):
            raise ValueError("it knows none of the label's classes")
        padded = np.pad(outputs["probabilities"], [(0, 0), (0, 1)])
        order = [theirs.index(name) if name in theirs else -1 for name in self.classes]
        return {**outputs, "probabilities": padded[:, order]}

    def _threshold(self) -> float:
        given = self.settings.threshold
        return given if isinstance(given, float) else self.calibration.get("threshold", 0.5)

    def _class_weights(self) -> list[float]:
        counts = self.label.class_counts
        if self.settings.class_weights == "balanced":
            return [sum(counts.values()) / (len(counts) * max(n, 1)) for n in counts.values()]
        return [(self.settings.class_weights or {}).get(name, 1.0) for name in self.classes]


def _with_members(predictions: tf.Tensor) -> tf.Tensor:
    predictions = tf.cast(predictions, tf.float32)
    return predictions[:, None] if predictions.shape.rank == 2 else predictions


def _squared_error(truth: tf.Tensor, predicted: tf.Tensor) -> tf.Tensor:
    return tf.square(truth - predicted)[..., 0]
