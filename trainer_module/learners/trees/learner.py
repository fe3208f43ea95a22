"""The learner of boosted trees, with a linear model that turns texts into features for them."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import get_args

import numpy as np
import tensorflow as tf

from headrace_common.base_models import Record
from headrace_common.progress import watcher
from trainer_module.data.dataset import ROW_KEY
from trainer_module.data.tensors import Tensors
from trainer_module.learners.base import Fit, Learner, Member, Scores
from trainer_module.learners.blend import LabelBlend
from trainer_module.learners.trees.boosting import Boosted, Boosting, Rows, suits
from trainer_module.learners.trees.categories import folds_of
from trainer_module.learners.trees.features import TreeFeatures
from trainer_module.learners.trees.forests import Forest, forest_of
from trainer_module.learners.trees.graphs import ForestGraph
from trainer_module.learners.trees.tag_scaling import TagScaling
from trainer_module.task_settings import SearchSpace, TaskSettings
from trainer_module.tasks.heads.base import TARGETS, Goal
from trainer_module.tasks.tabular.settings import Booster, TreeSettings
from trainer_module.tasks.tabular.task import TabularTask
from trainer_module.training.examples import Arrays
from trainer_module.training.setup import Setup

TEXT = "text"
"""The name of the linear model of text, as a member of the blend."""

_MOST_BAGGED_CELLS = 150_000
_INPUTS = ("values", "tokens", "texts", *TARGETS, "weight", ROW_KEY)
Fits = dict[tuple[Booster, int], list[Boosted]]
"""The models of each booster for each goal, which is given by its index."""


class TreeChoices(Record):
    """What held-out rows decided about the trees. A refit follows it."""

    weights: dict[str, float] = {}
    """The weight of each booster that was kept, under `<booster>/<index of the goal>`."""
    rounds: dict[str, float] = {}
    """The mean number of rounds, under the same keys."""
    tag_scaling: TagScaling | None = None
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
        self._features = TreeFeatures(setup, self.task)
        self._goals = self.task.head.goals()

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
        rows, members = self._sample(), list[Member]()
        choices = TreeChoices.model_validate(self.earlier_choices or {})
        weights = rows["weight"] * self.task.class_weights_of(rows["label"])
        rows["tree_weight"] = weights / max(weights.mean(), 1e-30)
        columns, scaling = self._features.of_numbers(rows), choices.tag_scaling
        if "texts" in rows:
            graph, stacked = self._features.of_texts(rows, is_stacked=bool(columns))
            if self.task.label.has_tags and not scaling:
                scaling = TagScaling.fitted(graph, self.setup.examples, self.task.output_size)

            def read(batch: Tensors) -> tf.Tensor:
                margins = graph(batch["texts"])
                if scaling:
                    return scaling.log_odds(margins, batch["texts"])
                return self.task.from_linear(margins)

            members.append(Member(TEXT, read, prior=0.5, has_own_scale=True))
            columns += stacked
        if columns:
            scores, choices = self._boost(rows, np.hstack(columns), choices)
            members.append(Member(self.name, scores, prior=0.65))
        return Fit(members, choices.model_copy(update={"tag_scaling": scaling}).model_dump())

    def _sample(self) -> Arrays:
        first, total = self.setup.examples.first_row, self.task.dataset.rows("train")
        width = first.get("values", np.zeros(0)).size + 2 * self._features.categories
        most = self.settings.max_cells // max(width + first["label"].size - 1, 8)
        if total > most:
            watcher().noted(
                f"The trees learn from about {most:,} of {total:,} rows, drawn at random, "
                "to stay within task.trees.max_cells."
            )
        return self.setup.examples.drawn("train", most, _INPUTS)

    def _boost(
        self, rows: Arrays, features: np.ndarray, choices: TreeChoices
    ) -> tuple[Scores, TreeChoices]:
        if choices.weights:
            fits = self._refit(rows, features, choices)
        else:
            fits, choices = self._cross_fit(rows, features)
        by_kind: dict[tuple[type[Forest], int], list[tuple[float, Forest]]] = defaultdict(list)
        # The weights need not sum to 1. What they lack is made up with the constant predictor.
        centre = np.array(self.task.constant_logits(), np.float32)
        rest = centre.copy()
        for (booster, index), bag in fits.items():
            goal, weight = self._goals[index], choices.weights.get(f"{booster}/{index}", 0)
            own = slice(goal.output, goal.output + goal.width)
            rest[own] -= weight * self._plain_scores(goal, centre)
            for forest in (fit.forest for fit in bag if weight):
                by_kind[type(forest), forest.values.shape[1]].append((weight / len(bag), forest))
        size = self.task.output_size
        forests = [kind.joined(own) for (kind, _), own in by_kind.items()]
        graphs = [ForestGraph(forest.off_the_grid(features), size) for forest in forests]

        def scores(batch: Tensors) -> tf.Tensor:
            given = self._features(batch)
            return tf.add_n([graph(given) for graph in graphs]) + rest

        count = sum(len(forest.leaf_counts) for own in by_kind.values() for _, forest in own)
        return scores, choices.model_copy(update={"count": count})

    def _cross_fit(self, rows: Arrays, features: np.ndarray) -> tuple[Fits, TreeChoices]:
        """Fits each booster on each fold, and weights the boosters by their held-out loss.

        A fold's model stops early on the rows that it left out. With a single fold, or a split by
        time, it stops on the eval split.
        """
        settings, count = self.settings, len(features)
        is_small = features.size * self._width <= _MOST_BAGGED_CELLS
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
            train = _rows(features, rows, boosting.goal).taken(parts[fold][0])
            return boosting.fit(
                train, _rows(held_features, held, boosting.goal).taken(parts[fold][1])
            )

        wanted = [
            (booster, index)
            for index, goal in enumerate(self._goals)
            for booster in [b for b in settings.boosters if suits(b, goal)] or ["lightgbm"]
        ]
        fits = self._fit_all(dict.fromkeys(wanted, len(parts)), count, fit)
        choices = TreeChoices(
            weights=self._weights_of(fits, held),
            rounds={
                f"{b}/{i}": float(np.mean([f.rounds for f in bag])) for (b, i), bag in fits.items()
            },
            table_rows=count,
            fold_rows=int(parts[0][0].sum()),
        )
        return fits, choices

    def _weights_of(self, fits: Fits, held: Arrays) -> dict[str, float]:
        """Weights the boosters of each label. A quantile has only one booster."""
        centre = np.array(self.task.constant_logits(), np.float32)
        weights, loss = {f"{b}/{i}": 1.0 for b, i in fits if self._goals[i].is_quantile}, 0.0
        for block in self.task.head.blocks:
            own = [
                (booster, index)
                for booster, index in fits
                if (goal := self._goals[index]).output in range(self.task.output_size)[block.scores]
                and not goal.is_quantile
            ]
            scores = {booster: np.tile(centre, (len(held["label"]), 1)) for booster, _ in own}
            for booster, index in own:
                goal = self._goals[index]
                raw = np.vstack([fit.held_out for fit in fits[booster, index]])
                change = raw - self._plain_scores(goal, centre)
                scores[booster][:, goal.output : goal.output + goal.width] += change
            label = LabelBlend(self.task, block, held)
            tensors: dict[str, tf.Tensor] = {b: tf.constant(values) for b, values in scores.items()}
            loss += min(map(label.loss_of, tensors.values()))
            chosen = label.choose_weights(tensors, dict.fromkeys(tensors, 1.0)).weights
            weights |= {f"{b}/{index}": chosen[b] for b, index in own if b in chosen}
        self.setup.on_score(0, -loss)
        return weights

    def _plain_scores(self, goal: Goal, centre: np.ndarray) -> np.ndarray:
        """Returns the constant predictor's scores as the trees for this goal would give them."""
        own = centre[goal.output : goal.output + goal.width]
        is_second_of_two = goal.objective == "binary" and not self.task.label.has_tags
        return own - centre[goal.output - 1] if is_second_of_two else own

    @property
    def _width(self) -> int:
        return sum(goal.width for goal in self._goals if not goal.is_quantile)

    def _refit(self, rows: Arrays, features: np.ndarray, choices: TreeChoices) -> Fits:
        """Fits the kept boosters on all rows, with rounds that grow as the root of the rows.

        A tiny table is bagged over three seeds, which costs little.
        """
        growth, goals = (len(features) / choices.fold_rows) ** 0.5, self._goals
        every = itertools.product(get_args(Booster), range(len(goals)))
        wanted = [(booster, i) for booster, i in every if f"{booster}/{i}" in choices.weights]

        def fit(boosting: Boosting, _seed: int) -> Boosted:
            rounds = choices.rounds[f"{boosting.booster}/{goals.index(boosting.goal)}"]
            return boosting.fit(_rows(features, rows, boosting.goal), None, round(growth * rounds))

        seeds = 3 if features.size * self._width <= _MOST_BAGGED_CELLS / 2 else 1
        return self._fit_all(dict.fromkeys(wanted, seeds), choices.table_rows, fit)

    def _fit_all(
        self,
        bags: dict[tuple[Booster, int], int],
        rows: int,
        fit: Callable[[Boosting, int], Boosted],
    ) -> Fits:
        """Fits or loads every model. `bags` has their number for each booster and goal.

        Small fits gain little from threads of their own, so several run side by side.
        """
        work = [(*key, member) for key, size in bags.items() for member in range(size)][::-1]
        cores, goals = len(os.sched_getaffinity(0)), self._goals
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
        fits: Fits = {key: [] for key in bags}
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


def _rows(features: np.ndarray, rows: Arrays, goal: Goal) -> Rows:
    return Rows(features, goal.target(rows), rows["tree_weight"])
