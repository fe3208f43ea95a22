"""Turns a model's own output into `prediction` and `probabilities`."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from scipy import special

from headrace_common.base_models import Record
from trainer_module.export.outside.graphs import described
from trainer_module.export.runtime import ModelError
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.costs import CostMatrix
from trainer_module.signature_settings import OutputType

ROUNDING = 1e-3
"""How far outside 0..1 rounding may put a probability."""


class Reading(Record):
    """How to read one of a model's outputs, as `output_matching` has found it."""

    output: str
    type: OutputType
    width: int = 1
    """How many values the output has for each row."""
    ids: list[str] = []
    """For the type `classes`, the values that the model returns. Each counts as a column."""
    order: list[str | None] = []
    """The class of each column, or None for a column that stands for no class of the data."""
    source: Literal["setting", "model", "convention"] = "convention"
    """What gave the order."""

    def scores(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns each row's number, or its probability for each column. NaN stays NaN."""
        values = outputs.get(self.output)
        if values is None or values.size != len(values) * self.width:
            raise ModelError(
                f'The model returns {described(outputs)}, but gave "{self.output}" with the shape '
                f"[n, {self.width}] for other rows."
            )
        if self.type == "classes":
            return self._one_hot(texts_of(values.ravel()))
        if self.type == "number":
            return values.ravel().astype(np.result_type(values, np.float32))
        values = values.reshape(len(values), -1).astype(np.float64)
        if self.type == "logits":
            values = np.clip(values, -1e30, 1e30)
            return special.softmax(np.pad(values, [(0, 0), (int(self.width == 1), 0)]), axis=1)
        if (abs(values - 0.5) > 0.5 + ROUNDING).any():
            raise ModelError(
                f'The model\'s output "{self.output}" lies outside 0 to 1, so it is no '
                "probability. Set signature.output_type to logits."
            )
        values = np.clip(values, 0, 1)
        return np.hstack([1 - values, values]) if self.width == 1 else values

    def probabilities(self, scores: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """Returns the scores in the order of `classes`, scaled so that each row sums to 1."""
        columns = {name: index for index, name in enumerate(self.order)}
        padded = np.pad(scores + 1e-300, [(0, 0), (0, 1)])
        own = padded[:, [columns.get(name, -1) for name in classes]]
        return (own / own.sum(axis=1, keepdims=True)).astype(np.float32)

    def _one_hot(self, values: np.ndarray) -> np.ndarray:
        hits = values[:, None] == np.array(self.ids)
        if len(unknown := values[~hits.any(axis=1)]):
            raise ModelError(f'The model predicts "{unknown[0]}", which is no class of the label.')
        return hits.astype(np.float64)


def texts_of(values: np.ndarray) -> np.ndarray:
    """Returns class names or ids as text. The id 1, 1.0 and True are all "1"."""
    if values.dtype == object:
        return np.char.decode(values.astype(bytes), "utf-8", "replace")
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    return np.where(whole == values, whole.astype(str), values.astype(str))


def decided(
    probabilities: np.ndarray,
    classes: Sequence[str],
    positive: str | None,
    threshold: float,
    costs: CostMatrix,
) -> Outputs:
    """Picks each row's class, by the rule that Headrace's own models have."""
    if positive is None:
        chosen = costs.cheapest(probabilities)
    else:
        index = classes.index(positive)
        chosen = np.where(probabilities[:, index] >= np.float32(threshold), index, 1 - index)
    names = np.array([name.encode() for name in classes], object)
    return {"prediction": names[chosen], "probabilities": probabilities}
