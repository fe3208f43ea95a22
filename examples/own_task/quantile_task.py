"""Predicts a quantile of the label in place of its mean: a fare that 90% of trips stay under."""

import tensorflow as tf

from trainer_module.metrics.base import Mean
from trainer_module.tasks.tabular.settings import TabularSettings
from trainer_module.tasks.tabular.task import TabularTask


class QuantileSettings(TabularSettings):
    quantile: float = 0.9


class QuantileTask(TabularTask):
    settings_type = QuantileSettings

    def pinball(self, shortfall):
        return abs(shortfall) / 2 + (self.settings.quantile - 0.5) * shortfall

    def loss(self, batch, predictions):
        shortfall = batch["label"][:, None] - predictions[..., 0]  # One for each ensemble member.
        return batch["weight"] * tf.reduce_mean(self.pinball(shortfall), axis=1)

    def metrics(self):
        def shortfall(rows, outputs):
            return rows[self.label.name].to_numpy() - outputs["prediction"]

        return [
            Mean("pinball", lambda *scored: self.pinball(shortfall(*scored)), lower_is_better=True),
            Mean("coverage", lambda *scored: shortfall(*scored) <= 0),
        ]
