"""The task of a model that a team's own code trains. Headrace only scores and serves it."""

from typing import NoReturn

import tensorflow_transform as tft

from headrace_common.errors import ConfigError
from trainer_module.data.tensors import Tensors
from trainer_module.tasks.supervised import SupervisedTask


class ExternalTask(SupervisedTask):
    """Has the label, metrics and threshold of a supervised task, but no network of Headrace's."""

    def preprocess(self, columns: Tensors) -> NoReturn:
        self._refuse()

    def build_model(self, analysis: tft.TFTransformOutput) -> NoReturn:
        self._refuse()

    def _refuse(self) -> NoReturn:
        kind = self.settings.type
        raise ConfigError(f"This needs Headrace's own network, which task.type {kind} lacks.")
