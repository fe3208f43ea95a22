"""A linear model on TF-IDF of a text's words, word pairs, and runs of two to five letters.

Training and serving count the n-grams with the same TensorFlow ops.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from scipy import sparse

from trainer_module.learners.trees.boosting import Rows
from trainer_module.learners.trees.graphs import constant
from trainer_module.tasks.tabular.preprocessing import as_read, words_of

_BUCKETS = 2**22
_MOST_WEIGHTS = 2**23
_MOST_NGRAMS = 2**19
_CHUNK_ROWS = 2048
_STRENGTH_FOR_A_COLUMN = 1.0  # A text with several subjects has weaker evidence of each.


def counted(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns a row, an id and a count for each distinct n-gram in texts (rows, columns).

    The words of a column are one block of ids, and its letters are the next.
    """
    columns = texts.shape[1]
    cells = " " + as_read(tf.reshape(texts, [-1]) + " ")
    letters = tf.strings.unicode_split(tf.strings.lower(cells, encoding="utf-8"), "UTF-8")
    blocks = [
        tf.strings.ngrams(words_of(cells), [1, 2]),
        tf.strings.ngrams(letters, [2, 3, 4, 5], ""),
    ]
    keys = [
        (2 * grams.value_rowids() + index) * _BUCKETS
        + tf.strings.to_hash_bucket_fast(grams.values, _BUCKETS)
        for index, grams in enumerate(blocks)
    ]
    distinct, _, counts = tf.unique_with_counts(tf.concat(keys, axis=0))
    return distinct // (2 * columns * _BUCKETS), distinct % (2 * columns * _BUCKETS), counts


@dataclass(frozen=True)
class Ngrams:
    ids: np.ndarray
    """The ids of the n-grams that the model knows, in rising order."""
    rarity: np.ndarray
    """Their inverse document frequencies."""

    @classmethod
    def of(cls, texts: np.ndarray, outputs: int) -> tuple["Ngrams", sparse.csr_array]:
        """Chooses the n-grams of these texts, and returns them with the texts' TF-IDF matrix."""
        chunks = [
            tf.constant(texts[n : n + _CHUNK_ROWS]) for n in range(0, len(texts), _CHUNK_ROWS)
        ]
        found = [[tensor.numpy() for tensor in counted(chunk)] for chunk in chunks]
        ids, documents = np.unique(np.concatenate([own[1] for own in found]), return_counts=True)
        most = min(max(np.count_nonzero(documents > 1), 1), _MOST_WEIGHTS // outputs, _MOST_NGRAMS)
        kept = np.sort(np.argsort(-documents, kind="stable")[:most])
        rarity = 1 + np.log((1 + len(texts)) / (1 + documents[kept]))
        ngrams = cls(ids[kept], rarity.astype(np.float32))
        parts = []
        for chunk, (rows, own, counts) in zip(chunks, found, strict=True):
            weighted = _weighted(ngrams.ids, ngrams.rarity, rows, own, counts, chunk.shape)
            places = tuple(weighted.indices.numpy().astype(np.int32).T)
            parts.append(sparse.csr_array((weighted.values.numpy(), places), (len(chunk), most)))
        return ngrams, sparse.vstack(parts, format="csr")


def fit_linear(rows: Rows, classes: int, strength: float = 0.5) -> np.ndarray:
    """Returns the weights with shape (n-grams + 1, outputs). The last line is the bias."""
    from sklearn.linear_model import Ridge
    from sklearn.svm import LinearSVC

    weights = np.zeros((rows.features.shape[1] + 1, classes or 1), np.float32)
    if not classes:
        model = Ridge(alpha=1.0, solver="sparse_cg").fit(*rows)
        weights[:, 0] = np.r_[model.coef_, model.intercept_]
    elif len(present := np.unique(rows.target)) > 1:
        # As accurate as logistic regression, and many times quicker. The blend sets its scale.
        model = LinearSVC(C=strength, dual=True, tol=0.01, random_state=0).fit(*rows)
        fitted = np.vstack([model.coef_.T, model.intercept_])
        weights[-1] = -2  # The bias of a class that training lacks.
        weights[:, present] = np.hstack([-fitted, fitted]) if len(present) == 2 else fitted
    return weights


def fit_linear_columns(rows: Rows, are_yes_or_no: Sequence[bool]) -> np.ndarray:
    """Fits each column of the target apart. A yes or no gets one output: the margin of yes."""
    features, columns = rows.features.astype(np.float64), []
    for target, is_yes_or_no in zip(rows.target.T, are_yes_or_no, strict=True):
        own = Rows(features, target.astype(np.int64) if is_yes_or_no else target, rows.weights)
        columns.append(fit_linear(own, 2 * is_yes_or_no, _STRENGTH_FOR_A_COLUMN)[:, -1])
        if is_yes_or_no and np.ptp(target) == 0:
            columns[-1][-1] = 2 if target[0] else -2
    return np.column_stack(columns)


class LinearGraph:
    def __init__(self, ngrams: Ngrams, weights: np.ndarray) -> None:
        self._ids, self._rarity = tf.Variable(ngrams.ids, trainable=False), constant(ngrams.rarity)
        self._weights, self._bias = constant(weights[:-1]), weights[-1]

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        shape = tf.shape(texts, tf.int64)
        weighted = _weighted(self._ids, self._rarity, *counted(texts), (shape[0], shape[1]))
        return tf.sparse.sparse_dense_matmul(weighted, self._weights) + self._bias


def _weighted(
    known: tf.Tensor,
    rarity: tf.Tensor,
    rows: tf.Tensor,
    ids: tf.Tensor,
    counts: tf.Tensor,
    shape: tuple[tf.Tensor, tf.Tensor],
) -> tf.SparseTensor:
    """Returns TF-IDF with each block of norm 1, so a long text weighs as a short one does."""
    size = known.shape[0]
    places = tf.minimum(tf.searchsorted(known, ids, out_type=tf.int64), size - 1)
    chosen = tf.where(tf.gather(known, places) == ids)[:, 0]
    rows, ids, counts, places = (tf.gather(t, chosen) for t in (rows, ids, counts, places))
    values = (1 + tf.math.log(tf.cast(counts, tf.float32))) * tf.gather(rarity, places)
    blocks = 2 * shape[1] * rows + ids // _BUCKETS
    squares = tf.math.unsorted_segment_sum(values**2, blocks, 2 * shape[0] * shape[1])
    values *= tf.math.rsqrt(tf.gather(squares, blocks))
    return tf.SparseTensor(tf.stack([rows, places], axis=1), values, [shape[0], size])
