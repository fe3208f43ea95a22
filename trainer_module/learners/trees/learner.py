"""The learner of boosted trees, with a linear model that turns texts into features for them."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import tensorflow as tf

from headrace_common.base_models import Record
from headrace_common.progress import watcher
from trainer_module.data.dataset import ROW_KEY
from trainer_module.data.tensors import Tensors
from trainer_module.learners.base import Fit, Learner, Member, Scores
from trainer_module.learners.blend import choose_weights, mean_loss
from trainer_module.learners.trees.boosting import Boosted, Boosting, Rows, suits
from trainer_module.learners.trees.categories import encode_categories, folds_of
from trainer_module.learners.trees.forests import Forest, forest_of
from trainer_module.learners.trees.graphs import ForestGraph, constant
from trainer_module.learners.trees.ngrams import LinearGraph, Ngrams, fit_linear
from trainer_module.task_settings import SearchSpace, TaskSettings
from trainer_module.tasks.tabular.objectives import Goal
from trainer_module.tasks.tabular.preprocessing import VOCABULARY
from trainer_module.tasks.tabular.settings import Booster, TreeSettings
from trainer_module.tasks.tabular.task import TabularTask
from trainer_module.training.examples import Arrays
from trainer_module.training.setup import Setup

TEXT = "text"
"""The name of the linear model of text, as a member of the blend."""

_MOST_BAGGED_CELLS = 150_000
_MOST_TEXT_BYTES = 8_000_000
_MOST_STACKED_OUTPUTS = 10
_INPUTS = ("values", "tokens", "texts", "label", "target", "weight", ROW_KEY)


class TreeChoices(Record):
    """What held-out rows decided about the trees. A refit follows it."""

    weights: dict[str, float] = {}
    """The weight of each booster that was kept."""
    rounds: dict[str, float] = {}
    """The mean number of rounds, under `<booster>/<index of the goal>`."""
    table_rows: int = 0
    fold_rows: int = 0
    """How many rows one fold's model learned from."""
    count: int = 0
    """How many trees are served."""


class TreeLearner(Learner):
    """Fits LightGBM and CatBoost to a table. Its settings are `task.trees`.

    It saves each fitted model, so a killed training goes on with the next one.
    """

    name = "trees"
    task: TabularTask
    settings: TreeSettings

    def __init__(self, setup: Setup, folder: Path) -> None:
        super().__init__(setup, folder)
        self.settings = self.task.settings.trees
        learned_from = self.task.learned_from(setup.preprocessor.analysis)
        self._categories = len(learned_from.features("category"))
        self._encoders: list[Scores] = []
        """Each of these maps a batch to some of the trees' features."""

    @classmethod
    def search_space(cls, task: TaskSettings) -> SearchSpace:
        return {
            "task.trees.learning_rate": {"low": 0.02, "high": 0.15, "log": True},
            "task.trees.leaves": {"low": 4, "high": 128, "log": True},
            "task.trees.leaf_rows": {"low": 2, "high": 100, "log": True},
            "task.trees.column_share": {"low": 0.2, "high": 1.0},
            "task.trees.l2": {"low": 0.05, "high": 30.0, "log": True},
        }

    @classmethod
    def is_kept_in(cls, members: Collection[str]) -> bool:
        return cls.name in members or TEXT in members

    def fit(self) -> Fit:
        rows, members, choices = self._sample(), list[Member](), TreeChoices()
        weights = rows["weight"] * self.task.class_weights_of(rows["label"])
        rows["tree_weight"] = weights / max(weights.mean(), 1e-30)
        columns = self._numbers(rows)
        if "texts" in rows:
            scores, stacked = self._read_texts(rows, is_stacked=bool(columns))
            members.append(Member(TEXT, scores, prior=0.5, has_own_scale=True))
            columns += stacked
        if columns:
            scores, choices = self._boost(rows, np.hstack(columns))
            members.append(Member(self.name, scores, prior=0.65))
        return Fit(members, choices.model_dump())

    def _sample(self) -> Arrays:
        first, total = self.setup.examples.first_row, self.task.dataset.rows("train")
        width = first.get("values", np.zeros(0)).size + 2 * self._categories
        most = self.settings.max_cells // max(width, 8)
        if total > most:
            watcher().noted(
                f"The trees learn from about {most:,} of {total:,} rows, drawn at random, "
                "to stay within task.trees.max_cells."
            )
        return self.setup.examples.drawn("train", most, _INPUTS)

    def _numbers(self, rows: Arrays) -> list[np.ndarray]:
        columns, count = [], self._categories
        if "values" in rows:
            columns.append(rows["values"])
            self._encoders.append(lambda batch: batch["values"])
        if count:
            size = self.setup.preprocessor.analysis.vocabulary_size_by_name(VOCABULARY)
            own = self._rows(rows["tokens"][:, :count], rows, self.task.goals()[0])
            table, encoded = encode_categories(own, size, bool(self.task.classes), rows[ROW_KEY])
            lines, width = constant(table), encoded.shape[1]
            columns.append(encoded)
            self._encoders.append(
                lambda batch: tf.reshape(tf.gather(lines, batch["tokens"][:, :count]), [-1, width])
            )
        return columns

    def _read_texts(self, rows: Arrays, is_stacked: bool) -> tuple[Scores, list[np.ndarray]]:
        """Returns the linear model of text, and its out-of-fold scores as features for trees."""
        task, sizes = self.task, np.vectorize(len)(rows["texts"]).sum(axis=1)
        order = np.random.default_rng(self.seed).permutation(len(sizes))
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
        folds = folds_of(rows[ROW_KEY][chosen], 4, self.seed)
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

    def _boost(self, rows: Arrays, features: np.ndarray) -> tuple[Scores, TreeChoices]:
        choices = TreeChoices.model_validate(self.earlier_choices or {})
        if choices.weights:
            fits = self._refit(rows, features, choices)
        else:
            fits, choices = self._cross_fit(rows, features)
        by_kind: dict[tuple[type[Forest], int], list[tuple[float, Forest]]] = defaultdict(list)
        for (booster, index), bag in fits.items():
            weight = (1.0 if index else choices.weights.get(booster, 0)) / len(bag)
            for forest in (fit.forest for fit in bag if weight):
                by_kind[type(forest), forest.values.shape[1]].append((weight, forest))
        size = self.task.output_size
        forests = [kind.joined(own) for (kind, _), own in by_kind.items()]
        graphs = [ForestGraph(forest.off_the_grid(features), size) for forest in forests]

        def scores(batch: Tensors) -> tf.Tensor:
            given = self._features(batch)
            return tf.add_n([graph(given) for graph in graphs])

        count = sum(len(forest.leaf_counts) for own in by_kind.values() for _, forest in own)
        return scores, choices.model_copy(update={"count": count})

    def _cross_fit(
        self, rows: Arrays, features: np.ndarray
    ) -> tuple[dict[tuple[Booster, int], list[Boosted]], TreeChoices]:
        """Fits each booster on each fold, and weights the boosters by their held-out loss.

        A fold's model stops early on the rows that it left out. With a single fold, or a split by
        time, it stops on the eval split.
        """
        goals, settings, count = self.task.goals(), self.settings, len(features)
        is_small = features.size * goals[0].width <= _MOST_BAGGED_CELLS
        folds = folds_of(rows[ROW_KEY], settings.folds or (5 if is_small else 1), self.seed)
        if self.setup.job.time or not folds.any():
            held = self.setup.examples.drawn("eval", 100_000, _INPUTS)
            held["tree_weight"] = held["weight"] * self.task.class_weights_of(held["label"])
            held_features = self._features({n: tf.constant(v) for n, v in held.items()}).numpy()
            parts = [(np.ones(count, bool), np.ones(len(held_features), bool))]
        else:
            order = np.argsort(folds, kind="stable")
            held, held_features = {n: v[order] for n, v in rows.items()}, features[order]
            parts = [(folds != fold, folds[order] == fold) for fold in np.unique(folds)]

        def fit(boosting: Boosting, fold: int) -> Boosted:
            train = self._rows(features, rows, boosting.goal).taken(parts[fold][0])
            return boosting.fit(
                train, self._rows(held_features, held, boosting.goal).taken(parts[fold][1])
            )

        chosen = [b for b in settings.boosters if suits(b, goals[0])] or ["lightgbm"]
        wanted = [*((b, 0) for b in chosen), *(("lightgbm", i) for i in range(1, len(goals)))]
        fits = self._fit_all(dict.fromkeys(wanted, len(parts)), count, fit)
        scores: dict[str, tf.Tensor] = {
            booster: self._as_scores(
                np.vstack([own.held_out for own in fits[booster, 0]]), goals[0]
            )
            for booster in chosen
        }
        self.setup.on_score(0, -min(float(mean_loss(self.task, held, s)) for s in scores.values()))
        choices = TreeChoices(
            weights=choose_weights(self.task, held, scores, dict.fromkeys(scores, 1.0)).weights,
            rounds={
                f"{b}/{i}": float(np.mean([f.rounds for f in bag])) for (b, i), bag in fits.items()
            },
            table_rows=count,
            fold_rows=int(parts[0][0].sum()),
        )
        return fits, choices

    def _refit(
        self, rows: Arrays, features: np.ndarray, choices: TreeChoices
    ) -> dict[tuple[Booster, int], list[Boosted]]:
        """Fits the kept boosters on all rows, with rounds that grow as the root of the rows.

        A tiny table is bagged over three seeds, which costs little.
        """
        growth, goals = (len(features) / choices.fold_rows) ** 0.5, self.task.goals()
        wanted: list[tuple[Booster, int]] = [
            *((b, 0) for b in get_args(Booster) if b in choices.weights),
            *(("lightgbm", i) for i in range(1, len(goals))),
        ]

        def fit(boosting: Boosting, _seed: int) -> Boosted:
            rounds = choices.rounds[f"{boosting.booster}/{goals.index(boosting.goal)}"]
            return boosting.fit(
                self._rows(features, rows, boosting.goal), None, round(growth * rounds)
            )

        seeds = 3 if features.size * goals[0].width <= _MOST_BAGGED_CELLS / 2 else 1
        return self._fit_all(dict.fromkeys(wanted, seeds), choices.table_rows, fit)

    def _fit_all(
        self,
        bags: dict[tuple[Booster, int], int],
        rows: int,
        fit: Callable[[Boosting, int], Boosted],
    ) -> dict[tuple[Booster, int], list[Boosted]]:
        """Fits or loads every model. `bags` has their number for each booster and goal.

        Small fits gain little from threads of their own, so several run side by side.
        """
        work = [(*key, member) for key, size in bags.items() for member in range(size)][::-1]
        cores, goals = len(os.sched_getaffinity(0)), self.task.goals()
        workers = min(cores, len(work)) if rows < 200_000 else 1

        def kept(booster: Booster, index: int, member: int) -> Boosted:
            def fitted() -> Arrays:
                seed = (self.seed * 100 + member) % 2**31
                threads = cores if booster == "catboost" else cores // workers
                boosting = Boosting(booster, goals[index], self.settings, rows, seed, threads)
                forest, rounds, held_out = fit(boosting, member)
                return {**vars(forest), "rounds": np.array(rounds), "held_out": held_out}

            arrays = self.saved(f"{booster}-{index}-{member}", fitted)
            return Boosted(forest_of(arrays), int(arrays["rounds"]), arrays["held_out"])

        if done := len(list(self.folder.glob("[!.]*.npz"))):
            watcher().noted(f"Resumed with {done} of {len(work)} models of trees.")
        fits: dict[tuple[Booster, int], list[Boosted]] = {key: [] for key in bags}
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
        """Pads the trees' scores to all of the task's outputs, with the constant predictor's."""
        scores = np.tile(np.array(self.task.constant_logits(), np.float32), (len(raw), 1))
        scores[:, : goal.output] = 0
        scores[:, goal.output : goal.output + goal.width] = raw
        return tf.constant(scores)
