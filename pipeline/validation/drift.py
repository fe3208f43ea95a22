"""How far a column has moved between two sets of statistics, and how far chance would move it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from tensorflow_metadata.proto.v0 import statistics_pb2

from pipeline.validation.statistics import Statistics
from trainer_module.dataset import Column
from trainer_module.settings import Record

_FALSE_ALARM_RATE = 0.001


class Drift(Record):
    column: str
    measure: str
    distance: float
    """From 0 to 1."""
    chance: float
    """The distance that samples of these sizes from one distribution almost never pass."""

    def exceeds(self, threshold: float) -> bool:
        return self.distance > self.chance + threshold


def drifts(columns: Sequence[Column], earlier: Statistics, now: Statistics) -> Iterator[Drift]:
    """Neither datetimes, which always move on, nor texts, which never recur, are measured."""
    for column in columns:
        name = column.name
        if name not in earlier.columns or earlier.columns[name].type != now.columns[name].type:
            continue
        if not (earlier.present(name) and now.present(name)):
            continue
        variance = 1 / earlier.present(name) + 1 / now.present(name)
        chance = math.sqrt(variance * math.log(2 / _FALSE_ALARM_RATE) / 2)
        if column.type in ("number", "boolean"):
            distance = _largest_gap(_quantiles(earlier, name), _quantiles(now, name))
            yield Drift(column=name, measure="Kolmogorov-Smirnov", distance=distance, chance=chance)
        elif column.type == "category":
            before, after = _shares(earlier, now, name)
            pooled = np.average([before, after], 0, [earlier.present(name), now.present(name)])
            # Every category adds its own noise to the sum.
            chance += float(np.sqrt(pooled * (1 - pooled) * variance).sum() / 2)
            distance = float(abs(before - after).sum() / 2)
            yield Drift(column=name, measure="total variation", distance=distance, chance=chance)


def _quantiles(statistics: Statistics, name: str) -> np.ndarray:
    histograms = statistics.columns[name].num_stats.histograms
    (buckets,) = (h.buckets for h in histograms if h.type == statistics_pb2.Histogram.QUANTILES)
    return np.array([bucket.high_value for bucket in buckets])


def _largest_gap(first: np.ndarray, second: np.ndarray) -> float:
    points = np.concatenate([first, second])
    below = [np.searchsorted(edges, points, side="right") / len(edges) for edges in (first, second)]
    return float(abs(below[0] - below[1]).max())


def _shares(earlier: Statistics, now: Statistics, name: str) -> np.ndarray:
    """Two rows: the shares of the categories that either has counted, and last of all others."""
    counts = [statistics.category_counts(name) for statistics in (earlier, now)]
    categories = list(counts[0].keys() | counts[1].keys())
    shares = np.array([[own.get(category, 0) for category in categories] for own in counts])
    shares = shares / [[earlier.present(name)], [now.present(name)]]
    return np.column_stack([shares, np.maximum(1 - shares.sum(axis=1), 0)])
