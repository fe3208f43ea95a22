"""The head of a label whose cells are lists of tags: a logit and a threshold for each tag."""

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
from scipy import ndimage, special

from trainer_module.cost_settings import MistakeCosts
from trainer_module.data.dataset import Label
from trainer_module.data.tensors import Tensors
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.names import THRESHOLD, output_name
from trainer_module.metrics.tags import SEPARATOR, tag_matrix
from trainer_module.task_settings import SupervisedSettings
from trainer_module.tasks.heads.base import Calibration, Goal, Head, Scored
from trainer_module.tasks.heads.decisions import (
    cheapest_thresholds,
    decision_constant,
    decision_node,
)

_EDGES = np.linspace(-8, 8, 161)
"""The log-odds among which a threshold is chosen."""
_SMOOTHING_EDGES = 3
_BORROWED_ROWS = 100
"""How many positive rows' worth of all tags' evidence is added to each tag's own."""


class TagHead(Head):
    def __init__(
        self, label: Label, settings: SupervisedSettings, weight: str | None = None
    ) -> None:
        self.label, self._settings, self._tags = label, settings, label.classes
        self._shares = (np.array(list(label.class_counts.values())) + 0.5) / (label.rows + 1)
        self._costs = settings.costs if isinstance(settings.costs, MistakeCosts) else None
        self._weight = weight

    def score_names(self) -> list[str]:
        return self._tags

    def targets(self, columns: Tensors) -> Tensors:
        cells = columns[self.label.name]
        tags = tf.strings.split(cells, SEPARATOR)
        is_tag = tf.cast(tf.equal(tags.values[:, None], self._tags), tf.float32)
        counts = tf.math.unsorted_segment_sum(is_tag, tags.value_rowids(), tf.shape(cells)[0])
        return {"label": tf.minimum(counts, 1.0)}

    def constant_scores(self) -> list[float]:
        return special.logit(self._shares).tolist()

    def loss(
        self, targets: Tensors, members: tf.Tensor, function: keras.losses.Loss | None
    ) -> tf.Tensor:
        truth = tf.broadcast_to(targets["label"][:, None], tf.shape(members))
        if function is None:
            by_member = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(truth, members), -1)
        else:
            from_logits = function.get_config().get("from_logits")
            by_member = function(truth, members if from_logits else tf.sigmoid(members))
        return tf.reduce_mean(by_member, axis=1)

    def pooled(self, members: tf.Tensor) -> tf.Tensor:
        yes, no = (tf.reduce_logsumexp(tf.math.log_sigmoid(s * members), axis=1) for s in (1, -1))
        return yes - no

    def outputs(self, members: tf.Tensor, calibration: Calibration) -> Tensors:
        """The prediction is one string, with a line for each tag: a signature has no lists."""
        probabilities = tf.reduce_mean(tf.sigmoid(members), axis=1)
        decision = decision_constant(self.label, self._thresholds(calibration))
        thresholds = tf.reshape(tf.cast(decision, tf.float32), [self.size])
        rows, tags = tf.unstack(tf.where(probabilities >= thresholds), 2, axis=1)
        prediction = tf.strings.unsorted_segment_join(
            tf.gather(self._tags, tags), rows, tf.shape(members)[0], SEPARATOR
        )
        return {"prediction": prediction, "probabilities": probabilities}

    def decisions(self, calibration: Calibration) -> dict[str, np.ndarray]:
        return {decision_node(self.label): self._thresholds(calibration)}

    def calibrate(self, scored: Scored) -> dict[str, float]:
        given = self._settings.threshold
        if given == "auto" and self._costs:
            even, tags = self._costs.threshold, list(range(self.size))
            thresholds = cheapest_thresholds(scored, self._truth, tags, self._weight, even, even)
        else:
            thresholds = [given] * self.size if isinstance(given, float) else self._best_f1(scored)
        names = (output_name(THRESHOLD, tag) for tag in self._tags)
        return dict(zip(names, thresholds, strict=True))

    def constant_outputs(self, count: int) -> Outputs:
        """Predicts as many of the commonest tags as give the best micro-F1, or the least cost."""
        order = np.argsort(-self._shares, kind="stable")
        f1 = self._shares[order].cumsum() / (np.arange(1, self.size + 1) + self._shares.sum())
        some = (self._shares >= self._costs.threshold).sum() if self._costs else f1.argmax() + 1
        chosen = SEPARATOR.join(self._tags[tag] for tag in np.sort(order[:some]))
        return {
            "prediction": np.full(count, chosen, dtype=object),
            "probabilities": np.tile(self._shares, (count, 1)),
        }

    def goals(self) -> list[Goal]:
        return [Goal("binary", tag, column=tag, siblings=self.size) for tag in range(self.size)]

    def _thresholds(self, calibration: Calibration) -> np.ndarray:
        start = self._costs.threshold if self._costs else 0.5
        return np.array([calibration.get(output_name(THRESHOLD, tag), start) for tag in self._tags])

    def _truth(self, rows: pa.RecordBatch) -> np.ndarray:
        return tag_matrix(rows[self.label.name], self._tags)[:, :-1].toarray() > 0

    def _best_f1(self, scored: Scored) -> list[float]:
        """Returns the threshold with the best F1 for each tag.

        A few rows would pick a threshold by luck, so each tag's counts are smoothed and topped up
        with those of all tags. A rare tag then stays near the threshold that is best for all.
        """
        counts = np.zeros((2, self.size, len(_EDGES) + 1))
        for rows, outputs in scored:
            truth = self._truth(rows)
            bins = np.searchsorted(_EDGES, special.logit(outputs["probabilities"]), "right")
            np.add.at(counts, (truth.astype(np.int64), np.arange(self.size), bins), 1)
        if not counts[1].any():
            return [0.5] * self.size
        counts = ndimage.gaussian_filter1d(counts, _SMOOTHING_EDGES, axis=2)
        counts += counts.sum(axis=1, keepdims=True) * _BORROWED_ROWS / counts[1].sum()
        false_alarms, hits = counts[..., :0:-1].cumsum(axis=2)[..., ::-1]
        f1 = 2 * hits / (hits + false_alarms + counts[1].sum(axis=1, keepdims=True))
        # Among equally good thresholds, the one nearest to 0.5 is taken.
        return special.expit(_EDGES[(f1 - 1e-6 * abs(_EDGES)).argmax(axis=1)]).tolist()
