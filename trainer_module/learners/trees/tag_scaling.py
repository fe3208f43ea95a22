"""Turns the text model's margins for tags into log-odds, by Platt's scaling on the eval split."""

from typing import Self

import numpy as np
import tensorflow as tf

from headrace_common.base_models import Record
from trainer_module.learners.trees.ngrams import LinearGraph
from trainer_module.training.examples import Examples

_MOST_SCORES = 1_000_000


class TagScaling(Record):
    """One scaling for all tags, because each has too few rows for its own.

    It also has a term for the text's length: in a long text, each subject has a smaller share of
    the words, and so a smaller margin.
    """

    slope: float
    length_slope: float
    intercept: float
    lengths: tuple[float, float]
    """The range of the logarithm of the length, beyond which the term stays the same."""

    @classmethod
    def fitted(cls, graph: LinearGraph, examples: Examples, tags: int) -> Self:
        from sklearn.linear_model import LogisticRegression

        rows = examples.drawn("eval", _MOST_SCORES // tags, ("texts", "label"))
        texts = tf.constant(rows["texts"])
        lengths = _log_lengths(texts).numpy().ravel()
        inputs = np.column_stack([graph(texts).numpy().ravel(), lengths.repeat(tags)])
        # One made-up row of each kind keeps the fit defined, whatever the eval split has.
        made_up = [[-1, lengths.mean()], [1, lengths.mean()]]
        model = LogisticRegression(C=10, max_iter=300)
        model.fit(np.vstack([inputs, made_up]), np.r_[rows["label"].ravel(), 0, 1])
        return cls(
            slope=model.coef_[0, 0],
            length_slope=model.coef_[0, 1],
            intercept=model.intercept_[0],
            lengths=(lengths.min(), lengths.max()),
        )

    def log_odds(self, margins: tf.Tensor, texts: tf.Tensor) -> tf.Tensor:
        lengths = tf.clip_by_value(_log_lengths(texts), *self.lengths)
        return self.slope * margins + self.length_slope * lengths + self.intercept


def _log_lengths(texts: tf.Tensor) -> tf.Tensor:
    lengths = tf.reduce_sum(tf.strings.length(texts), axis=1, keepdims=True)
    return tf.math.log1p(tf.cast(lengths, tf.float32))
