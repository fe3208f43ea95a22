"""Stratifies the split of rare classes, which a hash alone might leave out of a split."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from pipeline.data.splits import EVAL, TEST, TRAIN, by_hash
from pipeline.workspace.config.data import Split
from trainer_module.data.dataset import SPLITS

SMALL = 100
"""A class with fewer rows or groups than this is divided in the splits' exact proportions."""


def placements(
    keys: np.ndarray, classes: pa.Array | None, split: Split, given: Collection[str]
) -> dict[str, str]:
    """Returns the new split of each row key that must leave the split of its hash.

    It moves as few keys as it can, and the result does not depend on the order of the rows.
    """
    keys, groups = np.unique(keys, return_inverse=True)
    strata = np.zeros(len(keys), np.int64)
    if classes is not None:
        codes = classes.dictionary_encode().indices.to_numpy()
        strata[groups] = codes
        strata[groups[strata[groups] != codes]] = -1  # The groups that have several classes.
    shares = {TEST: float(split.test), EVAL: 0.0 if split.folds else float(split.eval)}
    shares = {
        index: share for index, share in shares.items() if share and SPLITS[index] not in given
    }
    hashed = by_hash(keys, split, given)
    chosen = hashed.copy()
    for stratum, size in zip(*np.unique(strata, return_counts=True), strict=True):
        if len(shares) < size < SMALL:
            own = np.flatnonzero(strata == stratum)
            chosen[own] = _evened(hashed[own], shares)
    return {str(keys[index]): SPLITS[chosen[index]] for index in np.flatnonzero(chosen != hashed)}


def _evened(hashed: np.ndarray, shares: dict[int, float]) -> np.ndarray:
    chosen, size = hashed.copy(), len(hashed)
    wanted = {index: max(round(share * size), 1) for index, share in shares.items()}
    for index, count in wanted.items():
        chosen[np.flatnonzero(chosen == index)[count:]] = TRAIN
    for index, count in wanted.items():
        spare = np.flatnonzero(chosen == TRAIN)[:0:-1]  # One stays in train.
        chosen[spare[: count - np.count_nonzero(chosen == index)]] = index
    return chosen
