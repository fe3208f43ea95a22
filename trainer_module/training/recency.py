"""Weights rows by their age, for `train.half_life`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from headrace_common.durations import as_times, length_of
from trainer_module.data.dataset import Dataset, row_groups


@dataclass(frozen=True)
class Recency:
    column: str
    half_life: float
    newest: float
    mean: float = 1.0

    @classmethod
    def of(cls, examples: Path, dataset: Dataset, column: str, half_life: str | float) -> Self:
        def train() -> Iterator[pa.RecordBatch]:
            return (g.load([column]) for g in row_groups(examples, dataset.shards_of("train")))

        plain = cls(column, length_of(half_life), max(as_times(rows[0]).max() for rows in train()))
        total = sum(float(plain.weights(rows).sum()) for rows in train())
        return replace(plain, mean=total / dataset.rows("train"))

    def weights(self, rows: pa.RecordBatch) -> np.ndarray:
        """Returns each row's weight. They average 1, so that regularisation keeps its strength."""
        ages = self.newest - as_times(rows[self.column])
        return (0.5 ** (ages / self.half_life) / self.mean).astype(np.float32)
