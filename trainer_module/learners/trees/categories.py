"""Encodes categories as numbers for trees, by their frequency and their mean target."""

import numpy as np

from trainer_module.learners.trees.boosting import Rows

_MOST_CLASSES = 6
_PRIOR_ROWS = 10
_COMMON_ROWS = 100
_FOLDS = 5


def encode_categories(
    rows: Rows, vocabulary: int, is_classes: bool, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a lookup table with a line for each token id, and the encoded training rows.

    A rare category's mean would give a row's own target away, so in training it comes from other
    folds. The id 0 stands for every unseen category, and has the overall mean.
    """
    tokens, targets = rows.features, _centred_targets(rows, is_classes)
    counts = np.bincount(tokens.ravel(), minlength=vocabulary + 1) * (np.arange(vocabulary + 1) > 0)

    def table(chosen: np.ndarray) -> np.ndarray:
        ids, weights = tokens[chosen].ravel(), np.repeat(rows.weights[chosen], tokens.shape[1])
        total = np.bincount(ids, weights, len(counts)) + _PRIOR_ROWS
        own = np.repeat(targets[chosen], tokens.shape[1], axis=0)
        means = [np.bincount(ids, weights * column, len(counts)) / total for column in own.T]
        return np.column_stack([counts, *(mean * (counts > 0) for mean in means)]).astype(
            np.float32
        )

    whole, folds = table(np.ones(len(tokens), bool)), folds_of(keys, _FOLDS, seed=1)
    encoded = whole[tokens]
    for fold in range(_FOLDS):
        is_rare = (folds == fold)[:, None] & (counts[tokens] < _COMMON_ROWS)
        encoded[is_rare] = table(folds != fold)[tokens[is_rare]]
    return whole, encoded.reshape(len(tokens), -1)


def folds_of(keys: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Assigns folds. Rows with one key, such as duplicates or groups, share a fold."""
    distinct, groups = np.unique(keys, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[groups] % count


def _centred_targets(rows: Rows, is_classes: bool) -> np.ndarray:
    targets = rows.target.reshape(len(rows.target), -1)
    if is_classes and rows.target.ndim > 1:  # There is a column for each tag.
        targets = targets[:, np.argsort(-targets.sum(axis=0), kind="stable")[:_MOST_CLASSES]]
    elif is_classes:
        commonest = np.argsort(-np.bincount(rows.target), kind="stable")[:_MOST_CLASSES]
        targets = targets == (commonest if len(commonest) > 2 else commonest[:1])
    return targets - np.average(targets, axis=0, weights=rows.weights)
