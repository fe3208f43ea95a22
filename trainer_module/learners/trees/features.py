"""Makes the trees' features: the numbers, the encoded categories, and a linear model of text."""

import numpy as np
import tensorflow as tf

from headrace_common.progress import watcher
from trainer_module.data.dataset import ROW_KEY
from trainer_module.data.tensors import Tensors
from trainer_module.learners.base import Scores
from trainer_module.learners.trees.boosting import Rows
from trainer_module.learners.trees.categories import encode_categories, folds_of
from trainer_module.learners.trees.graphs import constant
from trainer_module.learners.trees.ngrams import LinearGraph, Ngrams, fit_linear, fit_linear_columns
from trainer_module.tasks.tabular.preprocessing import VOCABULARY
from trainer_module.tasks.tabular.task import TabularTask
from trainer_module.training.examples import Arrays
from trainer_module.training.setup import Setup

_MOST_TEXT_BYTES = 8_000_000
_MOST_STACKED_OUTPUTS = 10


class TreeFeatures:
    """Encodes the training rows, and then any batch in the same way, as TensorFlow operations."""

    def __init__(self, setup: Setup, task: TabularTask) -> None:
        self._setup, self._task, self._seed = setup, task, setup.settings.seed
        learned_from = task.learned_from(setup.preprocessor.analysis)
        self.categories = len(learned_from.features("category"))
        self._encoders: list[Scores] = []
        self._goals = [goal for goal in task.head.goals() if not goal.is_quantile]

    def __call__(self, batch: Tensors) -> tf.Tensor:
        return tf.concat([encode(batch) for encode in self._encoders], axis=1)

    def of_numbers(self, rows: Arrays) -> list[np.ndarray]:
        """Returns the training rows' numbers and categories, and adds them to the features."""
        columns, count = [], self.categories
        if "values" in rows:
            columns.append(rows["values"])
            self._encoders.append(lambda batch: batch["values"])
        if count:
            size = self._setup.preprocessor.analysis.vocabulary_size_by_name(VOCABULARY)
            target = rows.get("target", rows["label"])
            own = Rows(rows["tokens"][:, :count], target, rows["tree_weight"])
            table, encoded = encode_categories(own, size, bool(self._task.classes), rows[ROW_KEY])
            lines, width = constant(table), encoded.shape[1]
            columns.append(encoded)
            self._encoders.append(
                lambda batch: tf.reshape(tf.gather(lines, batch["tokens"][:, :count]), [-1, width])
            )
        return columns

    def of_texts(self, rows: Arrays, is_stacked: bool) -> tuple[LinearGraph, list[np.ndarray]]:
        """Returns the linear model of text, and its out-of-fold scores as features for trees."""
        task, sizes = self._task, np.vectorize(len)(rows["texts"]).sum(axis=1)
        order = np.random.default_rng(self._seed).permutation(len(sizes))
        chosen = np.sort(order[sizes[order].cumsum() <= max(_MOST_TEXT_BYTES, sizes.max())])
        if len(chosen) < len(sizes):
            watcher().noted(f"The model of text learns from {len(chosen):,} rows, drawn at random.")
        ngrams, matrix = Ngrams.of(rows["texts"][chosen], task.output_size)
        own = Rows(matrix, task.linear_target(rows)[chosen], rows["tree_weight"][chosen])
        graph = LinearGraph(ngrams, weights := self._linear(own))
        if not is_stacked or len(task.classes) > _MOST_STACKED_OUTPUTS:
            return graph, []
        stacked = np.zeros((len(sizes), weights.shape[1]), np.float32)
        others = np.setdiff1d(order, chosen)
        for some in np.array_split(others, len(others) // 2048 + 1) if len(others) else ():
            stacked[some] = graph(tf.constant(rows["texts"][some]))
        folds = folds_of(rows[ROW_KEY][chosen], 4, self._seed)
        for fold in np.unique(folds) if folds.any() else ():
            weights = self._linear(own.taken(np.flatnonzero(folds != fold)))
            held = np.flatnonzero(folds == fold)
            stacked[chosen[held]] = matrix[held] @ weights[:-1] + weights[-1]
        self._encoders.append(lambda batch: graph(batch["texts"]))
        return graph, [stacked]

    def _linear(self, rows: Rows) -> np.ndarray:
        if rows.target.ndim == 1:
            return fit_linear(rows, len(self._task.classes))
        return fit_linear_columns(rows, [goal.has_classes for goal in self._goals])
