"""The rules by which `predict` and the server both refuse input that is plainly broken."""

from collections.abc import Iterable, Iterator

import numpy as np

from pipeline.data.validation.broken_input import BrokenInput

EMPTY_ROW = "the row has no value that the model takes"


class Screen(BrokenInput):
    """Finds empty rows and broken columns in matrices of the form that `BrokenInput` describes."""

    def first_empty_row(self, matrix: np.ndarray) -> int | None:
        """Returns the first row that has no value at all, unless training had such rows."""
        is_empty = np.isnan(matrix).all(axis=1)
        return int(is_empty.argmax()) if is_empty.any() and not self.allows_empty_rows else None

    def column_faults(self, matrices: Iterable[np.ndarray]) -> Iterator[str]:
        """Yields a sentence for each column that is broken in all these rows taken together."""
        return self.faults(np.asarray(sum(map(self.counts, matrices))))
