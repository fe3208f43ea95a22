"""Finds the images that are resized, recompressed, cropped or brightened copies of each other.

Each image is described by its coarse pattern, whole and in a few windows. An inverted index of
those descriptions proposes a few likely originals for each, and `are_copies` checks them.
"""

import math

import numpy as np

from pipeline.data.media.thumbnails import SIDE, are_copies, sampling

_WINDOWS = np.array(
    [(0, 0, 1, 1), (0.05, 0.05, 0.9, 0.9), (0.1, 0.1, 0.8, 0.8)]
    + [(top, left, 0.9, 0.9) for top in (0, 0.1) for left in (0, 0.1)]
    + [(0, 0.1, 1, 0.8), (0.1, 0, 0.8, 1)],
    np.float32,
)
_FREQUENCIES = 7
_LEAST_SIMILARITY = 0.7
_CANDIDATES = 4
_LISTS_SEARCHED = 8
_AT_ONCE = 512


def near_copies(thumbnails: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Returns a number for each thumbnail, which the copies of one picture share.

    Images of different classes are not copies: a small defect may be all that tells them apart.
    """
    from scipy.sparse import coo_array, csgraph

    usable = np.flatnonzero(thumbnails["grey"].any(axis=(1, 2)))
    links = [np.zeros((2, 0), int)]
    if len(usable) > 1:
        patterns = [_patterns(thumbnails["grey"][own]) for own in _batches(usable)]
        parts, views = _candidates(np.concatenate(patterns))
        wholes, windows = np.divmod(views, len(_WINDOWS))
        for own in _batches(np.flatnonzero(classes[usable[parts]] == classes[usable[wholes]])):
            pairs = usable[np.stack([parts[own], wholes[own]])]
            is_copy = are_copies(thumbnails[pairs[0]], thumbnails[pairs[1]], _WINDOWS[windows[own]])
            links.append(pairs[:, is_copy])
    first, second = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(len(thumbnails),) * 2)
    return csgraph.connected_components(graph, directed=False)[1]


def _patterns(greys: np.ndarray) -> np.ndarray:
    """Returns unit vectors of the lowest cosine frequencies, as (images, windows, values)."""
    places, counts = (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE, np.arange(_FREQUENCIES)
    waves = np.cos(np.pi * counts[:, None] * places).astype(np.float32)
    rows, columns = (
        waves @ sampling(_WINDOWS[:, [n]] + _WINDOWS[:, [n + 2]] * places) for n in (0, 1)
    )
    # A photo's amplitudes fall with the frequency. Evened out, unrelated photos are far apart.
    weights = np.hypot(counts[:, None], counts).astype(np.float32)
    found = rows @ greys[:, None].astype(np.float32) @ columns.mT * weights
    found = found.reshape(len(greys), len(_WINDOWS), -1)
    return (found / (np.linalg.norm(found, axis=2, keepdims=True) + 1e-6)).astype(np.float16)


def _candidates(patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns images, and for each the number of a similar window among all images' windows."""
    wholes, views = patterns[:, 0].astype(np.float32), patterns.reshape(-1, patterns.shape[2])
    count = min(2 * math.isqrt(len(views)), math.ceil(len(views) / _AT_ONCE))
    centres = views[np.random.default_rng(0).choice(len(views), count, replace=False)]
    listed = _by_centre(views, centres, 1)
    asking = _by_centre(wholes, centres, min(_LISTS_SEARCHED, count))
    best = np.full((len(wholes), _CANDIDATES), _LEAST_SIMILARITY, np.float32)
    found = np.full(best.shape, -1)
    for members, images in zip(listed, asking, strict=True):
        owners, vectors = members // len(_WINDOWS), views[members].astype(np.float32)
        for own in _batches(images) if len(members) else ():
            similarities = wholes[own] @ vectors.T
            similarities[own[:, None] == owners] = -1
            # Each round offers an image its closest window of one more of the other images.
            for _ in range(_CANDIDATES):
                closest = similarities.argmax(axis=1)
                values = similarities[np.arange(len(own)), closest]
                is_close = values > best[own].min(axis=1)
                own, closest, values = own[is_close], closest[is_close], values[is_close]
                is_known = found[own] // len(_WINDOWS) == owners[closest, None]
                slots = np.where(is_known, -1, best[own]).argmin(axis=1)
                wins = values > best[own, slots]
                best[own[wins], slots[wins]] = values[wins]
                found[own[wins], slots[wins]] = members[closest[wins]]
                similarities = np.where(owners[closest, None] == owners, -1, similarities[is_close])
    return np.nonzero(found >= 0)[0], found[found >= 0]


def _by_centre(vectors: np.ndarray, centres: np.ndarray, count: int) -> list[np.ndarray]:
    """Returns for each centre the numbers of the vectors that have it among their nearest."""
    nearest, centres = [], centres.astype(np.float32)
    for own in _batches(vectors):
        similarities = own.astype(np.float32) @ centres.T
        for_one = count == 1  # Partitioning is far slower.
        nearest.append(
            similarities.argmax(axis=1)
            if for_one
            else similarities.argpartition(-count, axis=1)[:, -count:].flatten()
        )
    chosen = np.concatenate(nearest)
    ends = np.bincount(chosen, minlength=len(centres)).cumsum()
    return np.split(chosen.argsort(kind="stable") // count, ends[:-1])


def _batches(values: np.ndarray) -> list[np.ndarray]:
    return [values[start : start + _AT_ONCE] for start in range(0, len(values), _AT_ONCE)]
