"""The learner of boosted trees. A linear model reads the texts for them."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args
from zipfile import BadZipFile

import numpy as np
import tensorflow as tf

from headrace_common import atomic
from headrace_common.progress import watcher
from trainer_module.data.dataset import ROW_KEY
from trainer_module.data.tensors import Tensors
from trainer_module.learners.blend import Scores, choose_weights, mean_loss
from trainer_module.learners.trees.boosting import Boosting, Fit, Goal, Rows
from trainer_module.learners.trees.categories import encode_categories, folds_of
from trainer_module.learners.trees.forests import Forest, load_forest, save_forest
from trainer_module.learners.trees.graphs import ForestGraph, constant
from trainer_module.learners.trees.ngrams import LinearGraph, Ngrams, fit_linear
from trainer_module.learners.trees.settings import Booster
from trainer_module.tasks.tabular.preprocessing import VOCABULARY
from trainer_module.tasks.tabular.task import TabularTask
from trainer_module.training.examples import Arrays
from trainer_module.training.job import TreeRecipe
from trainer_module.training.setup import Setup

_MOST_BAGGED_CELLS = 150_000
_MOST_TEXT_BYTES = 8_000_000
_MOST_STACKED_OUTPUTS = 10
_INPUTS = ("values", "tokens", "texts", "label", "target", "weight", ROW_KEY)


class FittedTrees(NamedTuple):
    members: dict[str, Scores]
    """ "trees", "text" or both."""
    recipe: TreeRecipe


class TreeLearner:
    def __init__(self, setup: Setup, task: TabularTask, folder: Path) -> None:
        self._setup, self._task, self._folder = setup, task, folder / "trees"
        self._settings, self._seed = task.settings.trees, setup.settings.seed
        self._categories = len(task.learned_from(setup.preprocessor.analysis).features("category"))
        self._encoders: list[Scores] = []
        """Each gives some of the trees' features, for a batch."""

    def fit(self) -> FittedTrees:
        rows, members, recipe = self._sample(), dict[str, Scores](), TreeRecipe()
        weights = rows["weight"] * self._task.class_weights_of(rows["label"])
        rows["tree_weight"] = weights / max(weights.mean(), 1e-30)
        columns = self._numbers(rows)
        if "texts" in rows:
            members["text"], scores = self._read_texts(rows, is_stacked=bool(columns))
            columns += scores
        if columns:
            members["trees"], recipe = self._boost(rows, np.hstack(columns))
        return FittedTrees(members, recipe)

    def _sample(self) -> Arrays:
        first, total = self._setup.examples.first_row, self._task.dataset.rows("train")
        width = first.get("values", np.zeros(0)).size + 2 * self._categories
        most = self._settings.max_cells // max(width, 8)
        if total > most:
            watcher().noted(
                f"The trees learn from about {most:,} of {total:,} rows, drawn at random, "
                "to stay within task.trees.max_cells."
            )
        return self._setup.examples.drawn("train", most, _INPUTS)

    def _numbers(self, rows: Arrays) -> list[np.ndarray]:
        columns, count = [], self._categories
        if "values" in rows:
            columns.append(rows["values"])
            self._encoders.append(lambda batch: batch["values"])
        if count:
            size = self._setup.preprocessor.analysis.vocabulary_size_by_name(VOCABULARY)
            own = self._rows(rows["tokens"][:, :count], rows, self._task.goals()[0])
            table, encoded = encode_categories(own, size, bool(self._task.classes), rows[ROW_KEY])
            lines, width = constant(table), encoded.shape[1]
            columns.append(encoded)
            self._encoders.append(
                lambda batch: tf.reshape(tf.gather(lines, batch["tokens"][:, :count]), [-1, width])
            )
        return columns

    def _read_texts(self, rows: Arrays, is_stacked: bool) -> tuple[Scores, list[np.ndarray]]:
        """The model of text, and for the trees its scores from the folds that left each row out."""
        task, sizes = self._task, np.vectorize(len)(rows["texts"]).sum(axis=1)
        order = np.random.default_rng(self._seed).permutation(len(sizes))
        chosen = np.sort(order[sizes[order].cumsum() <= max(_MOST_TEXT_BYTES, sizes.max())])
        if len(chosen) < len(sizes):
            watcher().noted(f"The model of text learns from {len(chosen):,} rows, drawn at random.")
        ngrams, matrix = Ngrams.of(rows["texts"][chosen], task.output_size)
        target = task.linear_target(rows)
        own = Rows(matrix, target[chosen], rows["tree_weight"][chosen])
        fit = partial(fit_linear, classes=len(task.classes))
        graph = LinearGraph(ngrams, fit(own))

        def scores(batch: Tensors) -> tf.Tensor:
            return task.from_linear(graph(batch["texts"]))

        if not is_stacked or len(task.classes) > _MOST_STACKED_OUTPUTS:
            return scores, []
        stacked = np.zeros((len(sizes), len(task.classes) or 1), np.float32)
        others = np.setdiff1d(order, chosen)
        for some in np.array_split(others, len(others) // 2048 + 1) if len(others) else ():
            stacked[some] = graph(tf.constant(rows["texts"][some]))
        folds = folds_of(rows[ROW_KEY][chosen], 4, self._seed)
        for fold in np.unique(folds) if folds.any() else ():
            weights = fit(own.taken(np.flatnonzero(folds != fold)))
            held = np.flatnonzero(folds == fold)
            stacked[chosen[held]] = matrix[held] @ weights[:-1] + weights[-1]
        self._encoders.append(lambda batch: graph(batch["texts"]))
        return scores, [stacked]

    def _features(self, batch: Tensors) -> tf.Tensor:
        return tf.concat([encode(batch) for encode in self._encoders], axis=1)

    def _rows(self, features: np.ndarray, rows: Arrays, goal: Goal) -> Rows:
        is_plain = goal.objective == "quantile" or "target" not in rows
        return Rows(features, rows["label" if is_plain else "target"], rows["tree_weight"])

    def _boost(self, rows: Arrays, features: np.ndarray) -> tuple[Scores, TreeRecipe]:
        earlier = self._setup.job.refit_of
        if earlier and earlier.trees and earlier.trees.weights:
            recipe = earlier.trees
            fits = self._refit(rows, features, recipe)
        else:
            fits, recipe = self._cross_fit(rows, features)
        by_kind: dict[tuple[type[Forest], int], list[tuple[float, Forest]]] = defaultdict(list)
        for (booster, index), bag in fits.items():
            weight = (1.0 if index else recipe.weights.get(booster, 0)) / len(bag)
            for forest in (fit.forest for fit in bag if weight):
                by_kind[type(forest), forest.values.shape[1]].append((weight, forest))
        size = self._task.output_size
        forests = [kind.joined(own) for (kind, _), own in by_kind.items()]
        graphs = [ForestGraph(forest.off_the_grid(features), size) for forest in forests]

        def scores(batch: Tensors) -> tf.Tensor:
            given = self._features(batch)
            return tf.add_n([graph(given) for graph in graphs])

        count = sum(len(forest.leaf_counts) for own in by_kind.values() for _, forest in own)
        return scores, recipe.model_copy(update={"count": count})

    def _cross_fit(
        self, rows: Arrays, features: np.ndarray
    ) -> tuple[dict[tuple[Booster, int], list[Fit]], TreeRecipe]:
        """Each fold stops on the rows that it left out. One fold stops on the eval split."""
        goals, settings, count = self._task.goals(), self._settings, len(features)
        is_small = features.size * goals[0].width <= _MOST_BAGGED_CELLS
        folds = folds_of(rows[ROW_KEY], settings.folds or (5 if is_small else 1), self._seed)
        if self._setup.job.time or not folds.any():
            held = self._setup.examples.drawn("eval", 100_000, _INPUTS)
            held["tree_weight"] = held["weight"] * self._task.class_weights_of(held["label"])
            held_features = self._features({n: tf.constant(v) for n, v in held.items()}).numpy()
            parts = [(np.ones(count, bool), np.ones(len(held_features), bool))]
        else:
            order = np.argsort(folds, kind="stable")
            held, held_features = {n: v[order] for n, v in rows.items()}, features[order]
            parts = [(folds != fold, folds[order] == fold) for fold in np.unique(folds)]

        def fit(boosting: Boosting, fold: int) -> Fit:
            train = self._rows(features, rows, boosting.goal).taken(parts[fold][0])
            return boosting.fit(
                train, self._rows(held_features, held, boosting.goal).taken(parts[fold][1])
            )

        chosen = [b for b in settings.boosters if goals[0].suits(b)] or ["lightgbm"]
        wanted = [*((b, 0) for b in chosen), *(("lightgbm", i) for i in range(1, len(goals)))]
        fits = self._fit_all(dict.fromkeys(wanted, len(parts)), count, fit)
        scores: dict[str, tf.Tensor] = {
            booster: self._as_scores(
                np.vstack([own.held_out for own in fits[booster, 0]]), goals[0]
            )
            for booster in chosen
        }
        self._setup.on_score(
            0, -min(float(mean_loss(self._task, held, s)) for s in scores.values())
        )
        recipe = TreeRecipe(
            weights=choose_weights(self._task, held, scores, dict.fromkeys(scores, 1.0)),
            rounds={
                f"{b}/{i}": float(np.mean([f.rounds for f in bag])) for (b, i), bag in fits.items()
            },
            table_rows=count,
            fold_rows=int(parts[0][0].sum()),
        )
        return fits, recipe

    def _refit(
        self, rows: Arrays, features: np.ndarray, recipe: TreeRecipe
    ) -> dict[tuple[Booster, int], list[Fit]]:
        """More rows bear more rounds. A tiny table is bagged over seeds, which costs little."""
        growth, goals = (len(features) / recipe.fold_rows) ** 0.5, self._task.goals()
        wanted: list[tuple[Booster, int]] = [
            *((b, 0) for b in get_args(Booster) if b in recipe.weights),
            *(("lightgbm", i) for i in range(1, len(goals))),
        ]

        def fit(boosting: Boosting, _seed: int) -> Fit:
            rounds = recipe.rounds[f"{boosting.booster}/{goals.index(boosting.goal)}"]
            return boosting.fit(
                self._rows(features, rows, boosting.goal), None, round(growth * rounds)
            )

        seeds = 3 if features.size * goals[0].width <= _MOST_BAGGED_CELLS / 2 else 1
        return self._fit_all(dict.fromkeys(wanted, seeds), recipe.table_rows, fit)

    def _fit_all(
        self, bags: dict[tuple[Booster, int], int], rows: int, fit: Callable[[Boosting, int], Fit]
    ) -> dict[tuple[Booster, int], list[Fit]]:
        """Small fits gain little from threads of their own, so several run side by side."""
        work = [(*key, member) for key, size in bags.items() for member in range(size)][::-1]
        cores, goals = len(os.sched_getaffinity(0)), self._task.goals()
        workers = min(cores, len(work)) if rows < 200_000 else 1

        def kept(booster: Booster, index: int, member: int) -> Fit:
            path = self._folder / f"{booster}-{index}-{member}.npz"
            try:
                with np.load(path) as stored:
                    return Fit(load_forest(stored), int(stored["rounds"]), stored["held_out"])
            except (FileNotFoundError, BadZipFile, EOFError, ValueError):
                seed = (self._seed * 100 + member) % 2**31
                boosting = Boosting(
                    booster,
                    goals[index],
                    self._settings,
                    rows,
                    seed,
                    cores if booster == "catboost" else cores // workers,
                )
            found = fit(boosting, member)
            with atomic.writing_file(path) as draft:
                save_forest(
                    draft, found.forest, rounds=np.array(found.rounds), held_out=found.held_out
                )
            return found

        if done := len(list(self._folder.glob("[!.]*.npz"))):
            watcher().noted(f"Resumed with {done} of {len(work)} models of trees.")
        fits: dict[tuple[Booster, int], list[Fit]] = {key: [] for key in bags}
        # CatBoost fits one model at a time, so each of those gets all cores.
        alone, together = (
            [job for job in work if (job[0] == "catboost") is wanted] for wanted in (True, False)
        )
        work = together + alone
        with ThreadPoolExecutor(workers) as pool:
            fitted = itertools.chain(
                pool.map(lambda job: kept(*job), together), itertools.starmap(kept, alone)
            )
            for number, found in enumerate(fitted):
                fits[work[number][:2]].insert(0, found)
                watcher().advanced(
                    number + 1, len(work), f"trees, model {number + 1} of {len(work)}"
                )
        return fits

    def _as_scores(self, raw: np.ndarray, goal: Goal) -> tf.Tensor:
        """Outputs that these trees do not add to stay at the constant predictor's."""
        scores = np.tile(np.array(self._task.constant_logits(), np.float32), (len(raw), 1))
        scores[:, : goal.output] = 0
        scores[:, goal.output : goal.output + goal.width] = raw
        return tf.constant(scores)
