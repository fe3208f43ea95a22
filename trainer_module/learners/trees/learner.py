"""The learner of boosted trees, with a linear model that turns texts into features for them."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import get_args

import numpy as np
import tensorflow as tf

from headrace_common.base_models import Record
from headrace_common.progress import watcher
from trainer_module.data.dataset import ROW_KEY
from trainer_module.data.tensors import Tensors
from trainer_module.learners.base import Fit, Learner, Member, Scores
from trainer_module.learners.trees.bags import Bags, Fits
from trainer_module.learners.trees.boosting import Boosted, Boosting
from trainer_module.learners.trees.categories import folds_of
from trainer_module.learners.trees.cross_fitting import CrossFitting, Table, is_large, plain_scores
from trainer_module.learners.trees.features import TreeFeatures
from trainer_module.learners.trees.forests import Forest
from trainer_module.learners.trees.graphs import ForestGraph
from trainer_module.learners.trees.tag_scaling import TagScaling
from trainer_module.task_settings import SearchSpace, TaskSettings
from trainer_module.tasks.heads.base import TARGETS
from trainer_module.tasks.tabular.settings import Booster, TreeSettings
from trainer_module.tasks.tabular.task import TabularTask
from trainer_module.training.deadline import Deadline
from trainer_module.training.examples import Arrays
from trainer_module.training.setup import Setup

TEXT = "text"
"""The name of the linear model of text, as a member of the blend."""

_MOST_BAGGED_CELLS = 150_000
_MOST_STEADIED_CELLS, _SEEDS = 500_000, 3
"""Trees extrapolate in time by luck, so up to this size a split by time averages several seeds."""
_MOST_SEEDS = 8
_INPUTS = ("values", "tokens", "texts", *TARGETS, "weight", ROW_KEY)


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
    share: float = 1
    """The share of the rows beyond which the learning curve was flat."""
    passes: int = 1
    """How many times each model was fitted, each time with another seed."""
    is_worth_a_refit: bool = False
    """Whether fitting again on all rows would gain enough for its time."""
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
        self._bags = Bags(self, self._goals)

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
        # A model of text never has enough rows, since each brings new words.
        wants_words = "texts" in rows and not is_large(self.task.dataset.rows("train"))
        update = {
            "tag_scaling": scaling,
            "is_worth_a_refit": choices.is_worth_a_refit or wants_words,
        }
        return Fit(members, choices.model_copy(update=update).model_dump())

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
            fits = self._refit(Table(features, rows), choices)
        else:
            fits, choices = self._cross_fit(Table(features, rows))
        by_kind: dict[tuple[type[Forest], int], list[tuple[float, Forest]]] = defaultdict(list)
        # The weights need not sum to 1. What they lack is made up with the constant predictor.
        rest = np.array(self.task.constant_logits(), np.float32)
        for (booster, index), bag in fits.items():
            goal, weight = self._goals[index], choices.weights.get(f"{booster}/{index}", 0)
            own = slice(goal.output, goal.output + goal.width)
            rest[own] -= weight * plain_scores(self.task, goal)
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

    def _cross_fit(self, table: Table) -> tuple[Fits, TreeChoices]:
        """Bags a small table over folds. Other models stop early on the eval split."""
        cells = table.features.size * self._width
        count = self.settings.folds or (5 if cells <= _MOST_BAGGED_CELLS else 1)
        folds = folds_of(table.rows[ROW_KEY], count, self.seed)
        fitting = CrossFitting(self, self._bags, self._time_to_fit(len(folds)))
        if self.setup.job.time or not folds.any():
            held = self.setup.examples.drawn("eval", 100_000, _INPUTS)
            held["tree_weight"] = held["weight"] * self.task.class_weights_of(held["label"])
            features = self._features({n: tf.constant(v) for n, v in held.items()}).numpy()
            is_steadied = self.setup.job.time and cells <= _MOST_STEADIED_CELLS
            seeds = _SEEDS if is_steadied and not self.settings.folds else 1
            found = fitting.racing(table, Table(features, held), seeds)
        else:
            found = fitting.over_folds(table, folds)
        if self.setup.on_score:
            self.setup.on_score(0, -found.loss)
        bags = found.fits.items()
        rounds = {f"{b}/{i}": float(np.mean([f.rounds for f in bag])) for (b, i), bag in bags}
        return found.fits, TreeChoices(
            weights=found.weights,
            rounds=rounds,
            table_rows=found.rows,
            fold_rows=found.rows_a_model,
            share=found.rows / len(folds),
            passes=found.passes,
            is_worth_a_refit=found.is_worth_a_refit,
        )

    def _time_to_fit(self, rows: int) -> Deadline:
        """Leaves time to score the held-out rows, each of which costs half a training row."""
        scored = self.task.dataset.rows("eval") + self.task.dataset.rows("test")
        return self.setup.deadline.part(rows / (rows + scored / 2))

    @property
    def _width(self) -> int:
        return sum(goal.width for goal in self._goals if not goal.is_quantile)

    def _refit(self, table: Table, choices: TreeChoices) -> Fits:
        """Fits the kept boosters on all rows, with rounds that grow as the root of the rows.

        A tiny table is bagged over three seeds, which costs little. So is any table, over more
        seeds, with half of the time that `train.minutes` has to spare.
        """
        if choices.share < 1:
            drawn = np.random.default_rng(0).random(len(table.features))
            table = table.taken(drawn < choices.share)
        growth, goals = (len(table.features) / choices.fold_rows) ** 0.5, self._goals
        every = itertools.product(get_args(Booster), range(len(goals)))
        kinds = [(booster, i) for booster, i in every if f"{booster}/{i}" in choices.weights]

        def fit(boosting: Boosting, _seed: int) -> Boosted:
            rounds = choices.rounds[f"{boosting.booster}/{goals.index(boosting.goal)}"]
            return boosting.fit(table.for_goal(boosting.goal), None, round(growth * rounds))

        is_tiny = table.features.size * self._width <= _MOST_BAGGED_CELLS / 2
        seeds, started = range(max(_SEEDS if is_tiny else 1, choices.passes)), time.time()
        fits = self._bags.fit(kinds, seeds, choices.table_rows, fit, self.setup.deadline)
        spare, seconds = self.setup.deadline.part(0.5), (time.time() - started) / len(seeds)
        for seed in range(len(seeds), _MOST_SEEDS) if spare.is_set else ():
            if spare.left() < seconds:
                break
            more = self._bags.fit(kinds, [seed], choices.table_rows, fit, self.setup.deadline)
            fits = {kind: fits[kind] + more[kind] for kind in fits}
        return fits
