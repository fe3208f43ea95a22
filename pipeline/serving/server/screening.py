"""Refuses a request that is plainly broken, by the rules that `predict` has too."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.data.validation.broken_input import misspellings
from pipeline.serving.screen import EMPTY_ROW, Screen
from pipeline.serving.server.requests import BadRequestError, Request

_MOST_UNKNOWN = 200


class RequestScreen:
    """Applies a `Screen` to the pieces of requests, and raises `BadRequestError`."""

    def __init__(self, screen: Screen, inputs: Sequence[str]) -> None:
        self._screen = screen
        # Callers send the same extra fields again and again.
        self._misspellings = functools.lru_cache(64)(lambda names: misspellings(names, inputs))

    def require_right_names(
        self, request: Request, start: int, stop: int, unknown: Collection[str]
    ) -> None:
        """Refuses a row that lacks an input and has an unknown field of nearly that name."""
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
        """Returns canonical columns in the form that `Screen` takes."""
        columns = [
            np.where(own == "", np.nan, 0) if own.dtype == object else own
            for own in (cells[name] for name in self._screen.names)
        ]
        return np.array(columns, float).T

    def require_sound(
        self, matrix: np.ndarray, start: int, whole: Callable[[], np.ndarray] | None
    ) -> None:
        """Refuses an empty row or a broken column.

        If `matrix` is only a piece of a request, `whole` returns the matrix of all its rows.
        They decide, and are judged only once, with the first piece.
        """
        if (empty := self._screen.first_empty_row(matrix)) is not None:
            raise BadRequestError(f"Row {start + empty}: {EMPTY_ROW}.")
        if self._screen.is_ordinary(matrix):
            return
        fault = next(self._screen.column_faults([matrix]), None)
        if fault and whole:
            fault = None if start else next(self._screen.column_faults([whole()]), None)
        if fault:
            raise BadRequestError(fault)
