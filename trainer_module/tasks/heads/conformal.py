"""Moves predicted quantiles so that they hold on held-out rows: conformalised quantile regression.

Each quantile gets a shift of its own. The shift is counted in a row's scale, which grows with the
width of that row's interval, so an uncertain row is corrected more than a certain one.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainer_module.tasks.heads.base import Calibration

_PREFIX = "interval_"
_SHIFT, _LEAST_SCALE, _REACH = (_PREFIX + name for name in ("shift_", "least_scale", "reach"))
_SCALE_OF_NO_WIDTH, _REACH_OF_A_COMMON_VALUE = 0.5, 0.1  # Both are shares of the mean width.
_COMMON_SHARE, _COMMON_KEYS = 0.05, 8


class Rows(NamedTuple):
    """Labelled rows, with a model's outputs before any calibration."""

    truth: np.ndarray
    prediction: np.ndarray
    bands: np.ndarray
    """The quantiles, with the shape (rows, quantiles)."""
    weights: np.ndarray
    keys: np.ndarray
    """Rows with one key, such as those of a group, depend on each other."""
    periods: np.ndarray | None = None
    """Under a split by time, the number of each row's stretch of time."""
    drift_shares: np.ndarray | None = None
    """How much of the drift in each row's period the served model is expected to meet too."""


def constants_for(levels: Sequence[float], rows: Rows, deviation: float) -> dict[str, float]:
    """Returns the constants that `calibrated` needs, or none if no row is of use."""
    is_usable = np.isfinite(rows.truth + rows.prediction + rows.bands.sum(axis=1))
    if not (is_usable := is_usable & (rows.weights > 0)).any():
        return {}
    rows = Rows(*(None if own is None else own[is_usable] for own in rows))  # type: ignore[arg-type]
    widths = _widths(tf.constant(rows.prediction), tf.constant(rows.bands)).numpy()
    usual = max(np.average(widths, weights=rows.weights), 1e-3 * deviation)
    least = usual * _SCALE_OF_NO_WIDTH
    scales = widths + least
    misses, weights, keys = (rows.truth[:, None] - rows.bands) / scales[:, None], *rows[3:5]
    if rows.periods is not None:
        misses, weights, keys = _with_drift_either_way(misses, scales, rows)
    constants = {_LEAST_SCALE: least, _REACH: _REACH_OF_A_COMMON_VALUE * usual}
    for level, own in zip(levels, misses.T, strict=True):
        constants[_shift_name(level)] = _conformal_quantile(own, level, weights, keys)
    constants |= {_common_name(n): value for n, value in enumerate(_common_values(rows))}
    return {name: float(value) for name, value in constants.items()}


def calibrated(
    levels: Sequence[float], prediction: tf.Tensor, bands: tf.Tensor, constants: Calibration
) -> tf.Tensor:
    """Returns the quantiles (rows, levels) after their shifts. They do not cross."""
    if _LEAST_SCALE not in constants:
        return bands
    shifts = tf.constant([constants[_shift_name(level)] for level in levels], bands.dtype)
    scales = _widths(prediction, bands) + constants[_LEAST_SCALE]
    bands = tf.sort(bands + shifts * scales[:, None], axis=1)
    names = itertools.takewhile(constants.__contains__, map(_common_name, itertools.count()))
    if not (values := [constants[name] for name in names]):
        return bands
    common = tf.constant(values, bands.dtype)
    nearest = tf.gather(common, tf.argmin(tf.abs(bands[..., None] - common), axis=-1))
    return tf.where(tf.abs(bands - nearest) <= constants[_REACH], nearest, bands)


def shifted(constants: Calibration, by: Calibration, sign: int) -> dict[str, float]:
    """Returns the constants of all quantiles, with the shifts of `by` added or taken off."""
    return {
        name: value + sign * by.get(name, 0) * name.startswith(_SHIFT)
        for name, value in constants.items()
        if name.startswith(_PREFIX)
    }


def _widths(prediction: tf.Tensor, bands: tf.Tensor) -> tf.Tensor:
    """Returns each interval's width. A lone quantile is measured from the prediction."""
    return tf.abs(bands[:, -1] - (bands[:, 0] if bands.shape[1] > 1 else prediction))


def _with_drift_either_way(
    misses: np.ndarray, scales: np.ndarray, rows: Rows
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the misses, weights and keys of each row twice: as it is, and with opposite drift.

    The label may have run above the model for the last weeks. That says how far the next weeks may
    drift, but not which way. Each period counts alike, and as one unit of evidence.
    """
    periods = np.unique(np.asarray(rows.periods), return_inverse=True)[1]
    weights = rows.weights / np.bincount(periods, rows.weights)[periods]
    drift = np.bincount(periods, weights * (rows.truth - rows.prediction) / scales)[periods]
    expected = drift * (1 if rows.drift_shares is None else rows.drift_shares)
    both = [misses + (sign * expected - drift)[:, None] for sign in (1, -1)]
    return np.vstack(both), np.tile(weights, 2), np.tile(periods, 2)


def _conformal_quantile(
    values: np.ndarray, level: float, weights: np.ndarray, keys: np.ndarray
) -> float:
    """Returns the number that a new value stays under with the chance `level`.

    Among n independent values, it has the rank `level * (n + 1)`. Unequal weights and dependent
    rows make n smaller. A rank beyond all values is extrapolated with an exponential tail.
    """
    order = np.argsort(values, kind="stable")
    values, shares, keys = values[order], weights[order] / weights.sum(), keys[order]
    places = shares.cumsum() - shares / 2
    count = _independent_rows(places > level, shares, keys)
    found = np.interp(level + (level - 0.5) / count, places, values)
    if (lacking := 1 / ((count + 1) * min(level, 1 - level))) > 1:
        found += math.copysign(math.log(lacking) * values.std() / 2, level - 0.5)
    return float(found)


def _independent_rows(is_above: np.ndarray, shares: np.ndarray, keys: np.ndarray) -> float:
    """Returns how many independent rows would measure the share of `is_above` as precisely."""
    groups, share = np.unique(keys, return_inverse=True)[1], shares @ is_above
    variance = np.square(np.bincount(groups, shares * (is_above - share))).sum()
    fewest, most = (1 / np.square(own).sum() for own in (np.bincount(groups, shares), shares))
    return float(np.clip(share * (1 - share) / variance, fewest, most)) if variance else most


def _common_values(rows: Rows) -> list[float]:
    """Returns the values that many rows have, such as a count of 0.

    A quantile that is near such a value is set to it. A lower end of 0.001 would miss every zero.
    """
    values, ids = np.unique(rows.truth, return_inverse=True)
    common = np.flatnonzero(np.bincount(ids, rows.weights) >= _COMMON_SHARE * rows.weights.sum())
    return [values[n] for n in common if len(np.unique(rows.keys[ids == n])) >= _COMMON_KEYS]


def _shift_name(level: float) -> str:
    return f"{_SHIFT}{level:g}"


def _common_name(number: int) -> str:
    return f"{_PREFIX}common_{number}"
