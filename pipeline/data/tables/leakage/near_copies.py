"""Finds rows that are near copies of each other, where no single column says which belong together.

Such rows lie in tight clusters with one label each, and the labels a little farther off are
unrelated. A model scores well on them by recognising the cluster.
"""

import numpy as np

from pipeline.data.tables.leakage.associations import Associations, numbers_of

_FEWEST_COLUMNS, _MOST_COLUMNS, _FEWEST_VALUES = 3, 30, 20
_FEWEST_ROWS, _ROWS_TRIED, _NEIGHBOURS = 400, 300, 30


def has_near_copies(found: Associations) -> bool:
    columns = (numbers_of(found.features[name]) for name in found.alone)
    varied = [own for own in columns if own is not None and len(np.unique(own)) > _FEWEST_VALUES]
    if len(varied) < _FEWEST_COLUMNS or len(found.label) < _FEWEST_ROWS:
        return False
    if found.classes is not None and len(found.label) < 4 * _NEIGHBOURS * (found.classes.max() + 1):
        return False  # So small a class is itself such a cluster.
    if max(found.alone.values()) > 0.5:
        return False  # The clusters are the values of a category, such as the towns of houses.
    # Ranks, so that a long tail does not make the other rows look close.
    ranks = np.column_stack([np.searchsorted(np.sort(own), own) for own in varied[:_MOST_COLUMNS]])
    points = (ranks / len(ranks)).astype(np.float32)
    tried = np.random.default_rng(0).choice(len(points), _ROWS_TRIED, replace=False)
    while points.shape[1] >= _FEWEST_COLUMNS:
        nearest, distances = _neighbours(points, tried)
        differences = np.square(found.label[tried, None] - found.label[nearest]).mean(axis=(0, 2))
        first, last = differences[[0, -1]] / (2 * np.square(found.label).mean() or 1)
        if_spread_evenly = _NEIGHBOURS ** (-1 / points.shape[1])
        is_tight = np.median(distances[:, 0] - 0.6 * if_spread_evenly * distances[:, -1]) < 0
        if is_tight and last > 0.7 and first < last / 3:
            return True
        # Some columns change from one of an entity's rows to the next, and hide its cluster.
        spreads = np.median(abs(points[tried, None] - points[nearest[:, :3]]), axis=(0, 1))
        points = points[:, np.argsort(spreads)[: len(spreads) * 3 // 4]]
    return False


def _neighbours(points: np.ndarray, tried: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest other rows of each tried one, in order, and their distances."""
    ranking = np.square(points).sum(axis=1) - 2 * points[tried] @ points.T
    ranking[np.arange(len(tried)), tried] = np.inf
    nearest = np.argpartition(ranking, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    distances = np.linalg.norm(points[tried, None] - points[nearest], axis=2)
    return np.take_along_axis(nearest, distances.argsort(axis=1), axis=1), np.sort(distances)
