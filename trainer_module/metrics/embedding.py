"""A score of embeddings that needs no labels."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy import special

from trainer_module.metrics import names
from trainer_module.metrics.base import Metric, Outputs


class Spread(Metric):
    """The embeddings' effective rank, as a share of their length. It is near 0 if they collapse."""

    names = names.SPREAD

    def __init__(self, size: int) -> None:
        self._size = size
        self._upper = np.triu_indices(size)
        self.width = len(self._upper[0])

    def terms(self, rows: pa.RecordBatch, outputs: Outputs) -> np.ndarray:
        vectors = outputs["embedding"].astype(np.float64)
        return vectors[:, self._upper[0]] * vectors[:, self._upper[1]]

    def values(self, sums: np.ndarray) -> Sequence[float]:
        if not np.isfinite(sums).all():
            return [np.nan]
        products = np.zeros((self._size, self._size))
        products[self._upper] = sums
        lengths = np.sqrt(np.maximum(np.linalg.eigvalsh(products, UPLO="U"), 0))
        return [np.exp(special.entr(lengths / lengths.sum()).sum()) / self._size]
