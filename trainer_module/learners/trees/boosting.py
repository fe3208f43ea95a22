"""Fits one model with LightGBM or CatBoost."""

import math
import threading
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from headrace_common.errors import HeadraceError
from trainer_module.learners.trees.forests import BranchingTrees, Forest, ObliviousTrees
from trainer_module.learners.trees.stopping import Stopping
from trainer_module.tasks.heads.base import Goal
from trainer_module.tasks.tabular.settings import MOST_LEAVES, Booster, TreeSettings
from trainer_module.training.deadline import Deadline

TWEEDIE_POWER = 1.5
_MOST_TREES = 6_000  # For one label, which gets a tree for each class or tag in every round.
_CATBOOST_LOSSES = {"binary": "Logloss", "multiclass": "MultiClass", "l2": "RMSE"}
_MOST_CATBOOST_CLASSES = 12
_EXPONENTIAL = ("poisson", "tweedie")
_ROUNDS_WITHOUT_STOPPING = 100
_ONE_CATBOOST_AT_A_TIME = threading.Lock()  # Its global state crashes a process otherwise.


class Rows(NamedTuple):
    features: np.ndarray
    target: np.ndarray
    weights: np.ndarray

    def taken(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(values[chosen] for values in self))


def suits(booster: Booster, goal: Goal) -> bool:
    """Returns whether this booster is used for this goal."""
    if booster == "catboost":
        return goal.objective in _CATBOOST_LOSSES and goal.label_width <= _MOST_CATBOOST_CLASSES
    return booster == "lightgbm" or not goal.is_quantile


class Boosted(NamedTuple):
    """One fitted model of trees."""

    forest: Forest
    rounds: int
    held_out: np.ndarray
    """The raw scores for the held-out rows, with shape (rows, width)."""


@dataclass(frozen=True)
class Boosting:
    """One booster with its settings, ready to be fitted."""

    booster: Booster
    goal: Goal
    settings: TreeSettings
    table_rows: int
    """The size from which the defaults follow. It is the same for each fold and for a refit."""
    seed: int
    threads: int
    deadline: Deadline = field(default_factory=Deadline)
    is_thorough: bool = False

    def fit(self, train: Rows, held_out: Rows | None, rounds: int | None = None) -> Boosted:
        """Fits to `train`, and stops early on `held_out`. Without those rows, give `rounds`."""
        most = min(self.settings.rounds, max(_MOST_TREES // self.goal.label_width, 20))
        if held_out and not _stops_on(held_out):
            most = min(most, _ROUNDS_WITHOUT_STOPPING)
        if not self._can_learn_from(train):
            train = self._for_a_constant(train, held_out)
        # CatBoost refuses features or a target that never vary, and classes that are absent.
        targets = np.unique(train.target[train.weights > 0])
        is_plain = len(targets) >= max(self.goal.width, 2) and _varies(train.features)
        if self.booster == "catboost" and is_plain:
            with _ONE_CATBOOST_AT_A_TIME:
                return self._catboost(train, held_out, rounds or most)
        return self._lightgbm(train, held_out, rounds or most)

    def _can_learn_from(self, rows: Rows) -> bool:
        """The libraries refuse rows without weight, and zeros whose mean needs a logarithm."""
        targets = rows.target[rows.weights > 0]
        return bool(targets.any() if self.goal.objective in _EXPONENTIAL else targets.size)

    def _for_a_constant(self, train: Rows, held_out: Rows | None) -> Rows:
        """Returns rows from which the trees learn only a constant that suits the held-out rows.

        A fold with only zeros must not predict zero: the folds' logarithms are averaged.
        """
        rows = Rows(*map(np.concatenate, zip(train, held_out, strict=True))) if held_out else train
        if not rows.weights.any():
            rows = rows._replace(weights=np.ones_like(rows.weights))
        if not self._can_learn_from(rows):  # Such a target is the label divided by its mean.
            rows = rows._replace(target=np.ones_like(rows.target))
        return rows._replace(features=np.zeros_like(rows.features))

    @property
    def _rate(self) -> float:
        usual = float(np.interp(math.log10(self.table_rows), [3, 4, 5, 6], [0.05, 0.06, 0.1, 0.15]))
        return self.settings.learning_rate or usual * (1.5 if self.goal.label_width > 1 else 1)

    @property
    def _leaves(self) -> int:
        usual = np.interp(math.log10(self.table_rows), [3, 4, 5, 6], [12, 24, 64, 128])
        return self.settings.leaves or int(usual)

    def _lightgbm(self, train: Rows, held_out: Rows | None, rounds: int) -> Boosted:
        try:
            import lightgbm
        except OSError as error:
            raise HeadraceError(
                f"LightGBM needs OpenMP, from the package libgomp1: {error}"
            ) from None

        is_extra, goal = self.booster == "extra_trees", self.goal
        leaf_rows = 3 if is_extra else int(np.clip(self.table_rows // 300, 4, 20))
        parameters = {
            "objective": goal.objective,
            "num_class": goal.width,
            "alpha": goal.quantile,
            "tweedie_variance_power": TWEEDIE_POWER,
            "learning_rate": self._rate,
            "num_leaves": min(self._leaves * (2 if is_extra else 1), MOST_LEAVES),
            "max_depth": 14,
            "min_data_in_leaf": self.settings.leaf_rows or leaf_rows,
            "min_data_in_bin": 1,
            "feature_fraction_bynode": 1.0 if is_extra else self.settings.column_share,
            "bagging_fraction": 0.8,
            "bagging_freq": int(not is_extra and len(train.target) >= 50),
            "lambda_l2": self.settings.l2,
            "extra_trees": is_extra,
            "feature_pre_filter": False,
            "seed": self.seed,
            "num_threads": self.threads,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        sets = [
            lightgbm.Dataset(r.features, r.target, weight=r.weights) for r in _used(train, held_out)
        ]
        stopping = self._stopping(held_out)

        def after_round(state: Any) -> None:
            losses = state.evaluation_result_list
            if not stopping.goes_on(losses[0][2] if losses else None) or stopping.rounds == rounds:
                raise lightgbm.EarlyStopException(stopping.best_rounds - 1, losses or [])

        model = lightgbm.train(parameters, sets[0], rounds, sets[1:], callbacks=[after_round])
        scores = held_out and model.predict(
            held_out.features, raw_score=True, num_threads=self.threads
        )
        forest = BranchingTrees.of_lightgbm(model, goal.output)
        return Boosted(forest, model.current_iteration(), self._shaped(scores))

    def _catboost(self, train: Rows, held_out: Rows | None, rounds: int) -> Boosted:
        import catboost

        model = catboost.CatBoost(
            {
                "loss_function": _CATBOOST_LOSSES[self.goal.objective],
                "iterations": rounds,
                "learning_rate": min(1.5 * self._rate, 1),
                "depth": int(np.clip(round(math.log2(self._leaves) + 1.4), 1, 8)),
                "l2_leaf_reg": 3 * self.settings.l2 + 1e-3,
                "border_count": 128 if self.goal.width == 1 else 64,
                "leaf_estimation_iterations": 1,
                "random_seed": self.seed,
                "thread_count": self.threads,
                "allow_writing_files": False,
                "logging_level": "Silent",
            }
        )
        sets = [
            catboost.Pool(r.features, r.target, weight=r.weights) for r in _used(train, held_out)
        ]
        stopping = self._stopping(held_out)

        def after_round(state: Any) -> bool:
            losses = next(iter(state.metrics["validation"].values())) if sets[1:] else None
            # Its RMSE is squared, so that a gain is the same share as in LightGBM's loss.
            return stopping.goes_on(losses and losses[-1] ** (1 if self.goal.has_classes else 2))

        callback = SimpleNamespace(after_iteration=after_round)
        model.fit(sets[0], eval_set=sets[1:] or None, callbacks=[callback])
        scores = held_out and model.predict(
            held_out.features, "RawFormulaVal", thread_count=self.threads
        )
        forest = ObliviousTrees.of_catboost(model, self.goal.output)
        return Boosted(forest, model.tree_count_, self._shaped(scores))

    def _stopping(self, held_out: Rows | None) -> Stopping:
        rows = len(held_out.target) if held_out else 0
        return Stopping(rows, self.goal.has_classes, self.deadline, self.is_thorough)

    def _shaped(self, scores: Any) -> np.ndarray:
        return np.reshape([] if scores is None else scores, (-1, self.goal.width)).astype(
            np.float32
        )


def _stops_on(held_out: Rows | None) -> bool:
    """Rows without weight have no loss by which to stop."""
    return bool(held_out and held_out.weights.any())


def _used(train: Rows, held_out: Rows | None) -> list[Rows]:
    return [train, held_out] if held_out and _stops_on(held_out) else [train]


def _varies(features: np.ndarray) -> bool:
    return bool((np.fmax.reduce(features) > np.fmin.reduce(features)).any())
