"""Builds the DataFrame that an estimator gets. Training and every prediction use this one path."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from trainer_module.data.dataset import Column, Dataset

Cells = Mapping[str, np.ndarray]
"""Columns in the canonical form that `Runtime.run` describes."""
Words = Mapping[str, tuple[str, str]]
"""The words for false and for true, by column."""
LabelValue = bool | int | float | str

_BYTES_OF_A_CELL, _BYTES_OF_AN_EMPTY_STRING = 8, 57
_LARGEST_EXACT_INTEGER = 2**53


def in_full_precision(dataset: Dataset) -> Dataset:
    """Returns the dataset with its numeric features marked, so that nothing rounds them."""
    numbers = dataset.features("number")
    columns = [
        column.model_copy(update={"dtype": "float64"}) if column in numbers else column
        for column in dataset.columns
    ]
    return dataset.model_copy(update={"columns": columns})


def frame_of(cells: Cells, features: Sequence[Column]) -> pd.DataFrame:
    return pd.DataFrame({column.name: _typed(cells[column.name], column) for column in features})


def as_given(
    frame: pd.DataFrame,
    words: Words,
    categories: Mapping[str, Sequence[str]],
    dtypes: Mapping[str, str],
) -> pd.DataFrame:
    """Returns the copy of `frame` that the estimator gets, and is free to change.

    Args:
        words: The boolean columns that it gets as words, as pandas would read them.
        categories: The columns that it gets with the dtype `category`. Other values become NaN.
        dtypes: The columns that it gets as `int64` or `bool`, if all their values are whole.
    """
    copy = frame.copy()
    for name, dtype in dtypes.items():
        if are_whole(values := frame[name].to_numpy()).all():
            copy[name] = values.astype(dtype)
    for name, pair in words.items():
        copy[name] = np.array([*pair, np.nan], object)[frame[name].fillna(2).to_numpy(int)]
    for name, values in categories.items():
        copy[name] = pd.Categorical(copy[name], values)
    return copy


def are_whole(values: np.ndarray) -> np.ndarray:
    return (values == np.trunc(values)) & (np.abs(values) <= _LARGEST_EXACT_INTEGER)


def rows_by_dtypes(frame: pd.DataFrame, dtypes: Mapping[str, str]) -> list[np.ndarray]:
    """Groups the positions of the rows that `as_given` would give the same dtypes on their own.

    One missing value would otherwise turn 3 into 3.0 in all the other rows of its batch.
    """
    fits = np.array([are_whole(frame[name].to_numpy()) for name in dtypes], bool)
    if fits.all():
        return [np.arange(len(frame))]
    patterns, of_rows = np.unique(fits, axis=1, return_inverse=True)
    return [np.flatnonzero(of_rows.ravel() == number) for number in range(patterns.shape[1])]


def frame_bytes(rows: pa.RecordBatch) -> int:
    """Estimates the memory that these columns take as a DataFrame."""
    distinct = [values.unique() for values in rows.columns if values.type == pa.string()]
    texts = sum(values.nbytes + _BYTES_OF_AN_EMPTY_STRING * len(values) for values in distinct)
    return _BYTES_OF_A_CELL * rows.num_rows * rows.num_columns + texts


def own_spelling(classes: Sequence[str], are_numbers: bool) -> Sequence[LabelValue]:
    """Returns the classes as pandas would read them from the user's file."""
    if are_numbers:
        is_whole = all(name.removeprefix("-").isdigit() for name in classes)
        return [int(name) if is_whole else float(name) for name in classes]
    if sorted(name.lower() for name in classes) == ["false", "true"]:
        return [name.lower() == "true" for name in classes]
    return classes


def _typed(values: np.ndarray, column: Column) -> np.ndarray:
    if column.type in ("number", "boolean"):
        return values.astype(np.float64)
    if column.type == "datetime":
        return values.astype("datetime64[ms]")
    positions, distinct = pd.factorize(values.astype(object))  # Equal cells then share a string.
    # A missing text stays empty, because scikit-learn's vectorizers refuse NaN.
    return (distinct if column.type == "text" else np.where(distinct == "", np.nan, distinct))[
        positions
    ]
