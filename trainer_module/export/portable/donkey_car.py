"""Gives a model of the steering the signature that a Donkey Car loads as its linear pilot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from trainer_module.data.dataset import Label
from trainer_module.data.tensors import Tensors
from trainer_module.export.portable.base import ArrayModel, Arrays, Port
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.names import output_name

ANGLE, THROTTLE = "user/angle", "user/throttle"
_OUTPUTS = {ANGLE: "n_outputs0", THROTTLE: "n_outputs1"}


def steers(label: Label) -> bool:
    """Returns whether the label is a tub's angle, with or without its throttle."""
    names = {own.name for own in label.each}
    return {ANGLE} <= names <= {ANGLE, THROTTLE} and not any(own.classes for own in label.each)


class DonkeyPilot(ArrayModel):
    """Wraps the array model of a label that `steers`. `throttle` stands in if it predicts none."""

    def __init__(self, inner: ArrayModel, label: Label, throttle: float | None) -> None:
        super().__init__(inner.network)
        self._inner, self._throttle, self.facts = inner, throttle, {}
        shape = inner.inputs["image"].shape
        self.inputs = {"img_in": Port(dtype="float32", shape=shape, meaning="RGB from 0 to 1.")}
        self.outputs = {name: f'The predicted "{own}".' for own, name in _OUTPUTS.items()}
        self._served = {
            _OUTPUTS[own.name]: output_name("prediction", own.name) for own in label.several
        } or {_OUTPUTS[ANGLE]: "prediction"}

    def __call__(self, inputs: Tensors) -> Tensors:
        found = self._inner({"image": tf.round(255 * inputs["img_in"])})
        outputs = {name: found[served][:, None] for name, served in self._served.items()}
        if self._throttle is not None:
            outputs[_OUTPUTS[THROTTLE]] = tf.zeros_like(outputs[_OUTPUTS[ANGLE]]) + self._throttle
        return outputs

    def feed(self, row: Mapping[str, Any]) -> Arrays:
        return {"img_in": (self._inner.feed(row)["image"] / 255).astype(np.float32)}

    def read(self, outputs: Arrays, row: Mapping[str, Any]) -> Outputs:
        return {served: outputs[name][:, 0] for name, served in self._served.items()}
