"""Refuses a request that is plainly broken, by the rules that `predict` has too."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.data.validation.broken_input import BrokenInput, misspellings
from pipeline.serving.server.requests import BadRequestError, Request

_MOST_UNKNOWN = 200


class Screen:
    def __init__(self, broken: BrokenInput, inputs: Sequence[str]) -> None:
        self._broken = broken
        # Callers send the same extra fields again and again.
        self._misspellings = functools.lru_cache(64)(lambda names: misspellings(names, inputs))

    def require_right_names(
        self, request: Request, start: int, stop: int, unknown: Collection[str]
    ) -> None:
        """An unknown field is a misspelling if its row lacks the input that it is close to."""
        close = self._misspellings(tuple(name[:100] for name in sorted(unknown)[:_MOST_UNKNOWN]))
        rows: Sequence[Any] = (
            [request.columns] if request.columns else (request.rows or [])[start:stop]
        )
        for wrong, name in close.items():
            for index, row in enumerate(rows, start):
                if isinstance(row, dict) and wrong in row and name not in row:
                    raise BadRequestError(
                        f'Row {index}: the model has no field "{wrong}". Did you mean "{name}"? '
                        f'If not, give "{name}" too, as null.'
                    )

    def matrix(self, cells: Mapping[str, np.ndarray]) -> np.ndarray:
        columns = [
            np.where(own == "", np.nan, 0) if own.dtype == object else own
            for own in (cells[name] for name in self._broken.names)
        ]
        return np.array(columns, float).T

    def require_sound(
        self, matrix: np.ndarray, start: int, whole: Callable[[], np.ndarray] | None
    ) -> None:
        """`whole` gives the matrix of the request, if this one is only a piece of it."""
        broken, is_empty = self._broken, np.isnan(matrix).all(axis=1)
        if is_empty.any() and not broken.allows_empty_rows:
            problem = "it has no value that the model takes"
            raise BadRequestError(f"Row {start + is_empty.argmax()}: {problem}.")
        fault = next(broken.faults(broken.counts(matrix)), None)
        if fault and whole:
            fault = None if start else next(broken.faults(broken.counts(whole())), None)
        if fault:
            raise BadRequestError(fault)
