"""`Adapter`, the record that `adopt` stores beside a model."""

from collections.abc import Mapping

import numpy as np

from headrace_common.base_models import Record
from headrace_common.errors import listing
from trainer_module.export.model_files import EXTRAS
from trainer_module.export.outside.feeding import Input, are_missing
from trainer_module.export.outside.graphs import Arrays
from trainer_module.export.outside.reading import Reading, decided
from trainer_module.export.runtime import RefusedInputError
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.costs import CostMatrix

ADAPTER = EXTRAS / "adapter.json"


class Adapter(Record):
    """What stands between plain rows and a model: how to feed it, and how to read its output."""

    inputs: list[Input]
    reading: Reading
    classes: list[str] = []
    """The label's classes, in the order of `probabilities`."""
    positive: str | None = None
    threshold: float = 0.5
    costs: CostMatrix = CostMatrix()

    @property
    def columns(self) -> list[str]:
        """The columns that reach the model."""
        parsed = (feature.column for own in self.inputs for feature in own.features.values())
        return [*(name for own in self.inputs for name in own.columns), *filter(None, parsed)]

    def predictions(self, own: Arrays, columns: Mapping[str, np.ndarray]) -> Outputs:
        """Returns Headrace's outputs for the model's `own`, which it gave for these columns."""
        scores = self.reading.scores(own)
        if (are_bad := ~np.isfinite(scores).reshape(len(scores), -1).all(axis=1)).any():
            gaps = [
                n for n in self.columns if n in columns and are_missing(columns[n])[are_bad].any()
            ]
            raise RefusedInputError(
                "The model returns NaN or infinity for a row"
                + (f" that has no value in {listing(gaps)}." if gaps else ".")
            )
        if not self.classes:
            return {"prediction": scores}
        probabilities = self.reading.probabilities(scores, self.classes)
        return decided(probabilities, self.classes, self.positive, self.threshold, self.costs)
