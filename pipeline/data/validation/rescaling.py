"""Finds rows that the live model was trained on and that now have a column in another unit.

Old and new rows are matched on their other columns, so rows that are really new do not count.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.data.validation.row_hashes import row_hashes
from pipeline.data.validation.statistics import Statistics
from trainer_module.data.dataset import Column, Dataset, row_groups

Examples = tuple[Statistics, Path]
"""The train split's statistics, and the examples' folder."""

_LEAST_CHANGE = 1.05
_FEWEST_ROWS, _MOST_ROWS = 20, 50_000
_MOST_SUSPECTS = 8


def rescaled_columns(columns: Sequence[Column], earlier: Examples, now: Examples) -> list[str]:
    """Returns a message for each column that has been rescaled."""
    before = {(c.name, c.type) for c in Dataset.of_examples(earlier[1]).validated_columns}
    shared = [column for column in columns if (column.name, column.type) in before]
    spreads = {
        c.name: [statistics.columns[c.name].num_stats.std_dev for statistics, _ in (earlier, now)]
        for c in shared
        if c.type == "number"
    }
    changes = {name: max(pair) / min(pair) for name, pair in spreads.items() if min(pair) > 0}
    suspects = [name for name, change in changes.items() if change > _LEAST_CHANGE]
    others = [column.name for column in shared if column.name not in suspects]
    suspects = sorted(suspects, key=lambda name: -changes[name])[:_MOST_SUSPECTS]
    if not (suspects and others):
        return []
    step = np.uint64(1 + earlier[0].rows // _MOST_ROWS)
    (old_keys, old), (new_keys, new) = (
        _sample(f, others, suspects, step) for _, f in (earlier, now)
    )
    are_old, are_new = _matching(old_keys, new_keys), _matching(new_keys, old_keys)
    faults = []
    for index, name in enumerate(suspects):
        pairs = (
            values[chosen, index][np.lexsort([values[chosen, index], keys[chosen]])]
            for keys, values, chosen in ((old_keys, old, are_old), (new_keys, new, are_new))
        )
        if factor := _factor(*pairs):
            faults.append(
                f'Rows that the live model knows have come back with the column "{name}" times '
                f"{factor:.4g}. Is it in other units? The model's callers still send the old ones."
            )
    return faults


def _sample(
    examples: Path, keys: list[str], names: list[str], step: np.uint64
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the hashes of `keys` and the values of `names`, for a sample of the rows.

    The hash selects the sample, so that old and new examples yield the same rows.
    """
    hashes, values = [], []
    for group in row_groups(examples, Dataset.of_examples(examples).shards):
        own = row_hashes((rows := group.load([*keys, *names])).select(keys))
        rows = rows.filter(is_drawn := own % step == 0)
        hashes.append(own[is_drawn])
        values.append(np.column_stack([rows[name].to_numpy(False) for name in names]))
    return np.concatenate(hashes), np.concatenate(values)


def _matching(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Marks the keys that occur equally often in `others`."""

    def counts(among: np.ndarray) -> np.ndarray:
        return np.searchsorted(among, keys, "right") - np.searchsorted(among, keys)

    return counts(np.sort(keys)) == counts(np.sort(others))


def _factor(old: np.ndarray, new: np.ndarray) -> float | None:
    """Returns the slope of a line through most changed pairs, if one fits and is not near 1."""
    is_changed = (old != new) & np.isfinite(old + new)
    old, new = old[is_changed], new[is_changed]
    if len(old) < _FEWEST_ROWS or len(np.unique(old)) < 3:
        return None
    # Medians, because some new rows match by chance.
    steps = np.roll(old, len(old) // 2) - old, np.roll(new, len(new) // 2) - new
    if not steps[0].any():
        return None
    slope = float(np.median(steps[1][steps[0] != 0] / steps[0][steps[0] != 0]))
    misses = new - slope * old
    rounding = 0.75 * bool((new % 1 == 0).all() and new.std() > 5)
    fits = abs(misses - np.median(misses)) <= max(0.01 * abs(slope) * _spread(old), rounding)
    is_other = slope > 0 and max(slope, 1 / slope) > _LEAST_CHANGE
    return slope if is_other and fits.mean() >= 0.7 else None


def _spread(values: np.ndarray) -> float:
    return float(np.subtract(*np.quantile(values, [0.9, 0.1])))
