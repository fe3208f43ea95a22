"""Adds a linear model from scikit-learn to the blend: logistic or ridge regression."""

import numpy as np
import tensorflow as tf
from pydantic import PositiveFloat
from sklearn.linear_model import LogisticRegression, Ridge

from headrace_common.base_models import Settings
from trainer_module.learners.base import Fit, Learner, Member

TOKENS = 200  # The ids are sorted by frequency, so these are the commonest categories and words.


def features(batch):
    """Training and serving both use this function, so they cannot differ."""
    parts = [batch[name] for name in ("scaled", "missing") if name in batch]
    if "tokens" in batch:
        ids = tf.cast(batch["tokens"], tf.int32)
        parts.append(tf.math.bincount(ids, None, TOKENS, TOKENS, tf.float32, axis=-1))
    return tf.concat(parts, axis=1)


class LinearSettings(Settings):
    penalty: PositiveFloat = 1.0


class LinearLearner(Learner):
    name = "linear"
    settings_type = LinearSettings

    @classmethod
    def search_space(cls, task):
        return {"task.learner_settings.linear.penalty": {"low": 0.01, "high": 100.0, "log": True}}

    def fit(self):
        arrays = self.saved("coefficients", self.coefficients)

        def scores(batch):
            linear = tf.matmul(features(batch), arrays["slopes"]) + arrays["bias"]
            return linear if self.task.classes else self.task.from_linear(linear)

        return Fit([Member(self.name, scores)])

    def coefficients(self):
        rows, penalty = self.train_rows(most=100_000), self.settings.penalty
        inputs = features(rows).numpy()
        lines = np.zeros((len(self.task.classes) or 1, inputs.shape[1] + 1), np.float32)
        if self.task.classes:
            model = LogisticRegression(C=1 / penalty, max_iter=500)
            model.fit(inputs, rows["label"], rows["weight"])
            # Of two classes, scikit-learn gives only the second one's logit.
            lines[model.classes_[-len(model.coef_) :]] = np.c_[model.coef_, model.intercept_]
        else:
            model = Ridge(penalty).fit(inputs, self.task.linear_target(rows), rows["weight"])
            lines[0] = np.r_[model.coef_, model.intercept_]
        return {"slopes": lines[:, :-1].T, "bias": lines[:, -1]}
