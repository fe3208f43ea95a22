"""Compares an export of a table's model with its version on values that test rows seldom have."""

from collections.abc import Callable, Mapping

import numpy as np

from trainer_module.export.runtime import ModelError
from trainer_module.export.served import ServedModel
from trainer_module.metrics.base import Outputs

Columns = Mapping[str, np.ndarray]

_STRINGS = ["", "ünseen 値"]
_UNUSUAL: dict[str, list] = {
    "number": [np.nan, 0.0, -7.3, 1e30, -1e30, np.inf],
    "boolean": [np.nan, 0.0, 1.0],
    "category": _STRINGS,
    "text": _STRINGS,
    "datetime": ["", "1969-12-31", "2096-02-29T23:58:57.125"],
}
_ROUNDING = 1e-3


def first_difference(
    exported: Callable[[Columns], Outputs], version: ServedModel, rows: Columns
) -> str | None:
    """Changes one value of the first row at a time, and describes a change that they differ on.

    A column is skipped if the version itself refuses its unusual values.
    """
    for column in version.features:
        values = np.array(_UNUSUAL[column.type], rows[column.name].dtype)
        changed = {name: cells[:1].repeat(len(values)) for name, cells in rows.items()}
        changed[column.name] = values
        try:
            theirs = version.predict_canonical(changed)
        except ModelError:
            continue
        ours = exported(changed)
        for row, value in enumerate(values.tolist()):
            if not all(_is_same(ours[name][row], own[row], own) for name, own in theirs.items()):
                shown = f'"{value}"' if isinstance(value, str) else f"{value:.6g}"
                return f'"{column.name}" is {shown}'
    return None


def _is_same(ours: np.ndarray, theirs: np.ndarray, all_theirs: np.ndarray) -> bool:
    if all_theirs.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    # A number near zero is a difference of larger ones, and has their rounding errors.
    usual = max(float(np.median(abs(np.nan_to_num(all_theirs, posinf=0, neginf=0)))), 1.0)
    return np.allclose(ours, theirs, _ROUNDING, _ROUNDING * usual, equal_nan=True)
