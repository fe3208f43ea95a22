"""Decides which models of trees are fitted, on how many rows, and with which weights they serve.

A small table is bagged over folds. On a large one the boosters race on growing samples: one that
adds nothing drops out, and the samples stop growing where the learning curve is flat.
"""

import time
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from headrace_common.progress import watcher
from trainer_module.data.dataset import ROW_KEY
from trainer_module.learners.base import Learner
from trainer_module.learners.blend import LabelBlend
from trainer_module.learners.trees.bags import Bags, Fits, Fitter, Kind
from trainer_module.learners.trees.boosting import Boosted, Boosting, Rows, suits
from trainer_module.learners.trees.categories import folds_of
from trainer_module.tasks.heads.base import Goal
from trainer_module.tasks.tabular.task import TabularTask
from trainer_module.training.deadline import Deadline
from trainer_module.training.examples import Arrays

_LEAST_SAMPLE, _GROWTH = 30_000, 4
_FLAT = 0.006
"""The curve is flat if the last step lowered the loss by less. The next would gain about half."""
_STEEP = 0.025
"""The curve is steep if half the rows raise the loss by more. A refit gains about half of that."""
_FEW_ROWS = 4000
"""On fewer, the slope is too noisy to measure, and is taken to be steep."""
_NOTHING = 0.003
"""Boosters add nothing if the blend's loss is less than this share higher without them."""
_DEAREST_FIRST = ("extra_trees", "catboost", "lightgbm")
_MOST_PASSES = 4  # Each makes the served model slower.


class Table(NamedTuple):
    features: np.ndarray
    rows: Arrays

    def taken(self, chosen: np.ndarray) -> "Table":
        return Table(self.features[chosen], {n: own[chosen] for n, own in self.rows.items()})

    def for_goal(self, goal: Goal) -> Rows:
        return Rows(self.features, goal.target(self.rows), self.rows["tree_weight"])


class CrossFitted(NamedTuple):
    fits: Fits
    weights: dict[str, float]
    """The weight of each booster that is kept, under `<booster>/<index of the goal>`."""
    loss: float
    """The held-out loss of their blend."""
    rows: int
    """How many of the table's rows were used."""
    rows_a_model: int
    passes: int = 1
    is_worth_a_refit: bool = False


def is_large(rows: int) -> bool:
    """Returns whether a table has enough rows for a race."""
    return rows >= _GROWTH * _LEAST_SAMPLE


class CrossFitting:
    """Fits the boosters of a `TreeLearner` until `deadline`, and weights them by held-out loss."""

    def __init__(self, learner: Learner, bags: Bags, deadline: Deadline) -> None:
        self._learner, self._bags, self._deadline = learner, bags, deadline
        self._task: TabularTask = learner.task
        self._goals = self._task.head.goals()
        self._kinds: list[Kind] = [
            (booster, index)
            for index, goal in enumerate(self._goals)
            for booster in [b for b in learner.settings.boosters if suits(b, goal)] or ["lightgbm"]
        ]

    def over_folds(self, table: Table, folds: np.ndarray) -> CrossFitted:
        """Fits a model for each fold, which stops early on the rows that it left out."""
        names, count, started = np.unique(folds), len(folds), time.time()

        def fit(boosting: Boosting, member: int, is_used: np.ndarray | bool = True) -> Boosted:
            own, is_held = table.for_goal(boosting.goal), folds == names[member % len(names)]
            return boosting.fit(own.taken(~is_held & is_used), own.taken(is_held))

        # In a hurry, fewer whole models are better than many that are cut short.
        done = 1 if self._deadline.is_set else len(names)
        fits = self._bags.fit(self._kinds, range(done), count, fit, self._deadline)
        while done < len(names) and self._deadline.left() > (time.time() - started) / done:
            more = self._bags.fit(self._kinds, [done], count, fit, self._deadline)
            fits, done = {kind: fits[kind] + more[kind] for kind in fits}, done + 1
        held = np.concatenate([np.flatnonzero(folds == name) for name in names[:done]])
        weights, loss = self._weights_of(fits, table.taken(held).rows)
        found = CrossFitted(fits, weights, loss, count, int((folds != names[0]).sum()))
        seconds, on_half = time.time() - started, partial(fit, is_used=_half_of(table))
        is_worth_it = self._is_worth_a_refit(found, on_half, table.taken(held).rows)
        return self._with_more_seeds(found._replace(is_worth_a_refit=is_worth_it), fit, seconds)

    def racing(self, table: Table, held: Table, seeds: int) -> CrossFitted:
        """Fits a model of each kind for each of the seeds, which stops early on the `held` rows."""
        count, kinds, earlier = len(table.features), self._kinds, None
        order = np.random.default_rng(0).permutation(count)
        sizes = [count]
        while is_large(sizes[0]):
            sizes.insert(0, sizes[0] // _GROWTH)
        for size in sizes:
            sample, started = table.taken(np.sort(order[:size])), time.time()

            def fit(boosting: Boosting, _member: int, sample: Table = sample) -> Boosted:
                return boosting.fit(sample.for_goal(boosting.goal), held.for_goal(boosting.goal))

            fits = self._bags.fit(kinds, [0], size, fit, self._deadline)
            found = CrossFitted(fits, *self._weights_of(fits, held.rows), size, size)
            seconds = time.time() - started
            if earlier and earlier.loss < found.loss:  # The time was too short for this sample.
                found = earlier
                break
            is_flat = earlier and earlier.loss - found.loss < _FLAT * abs(found.loss)
            if size == count or (is_flat and not self._deadline.is_set):
                break
            earlier = self._without_idle_boosters(found, held.rows)
            kinds = list(earlier.fits)
            # With less time than for this sample, a booster would gain nothing from the next.
            if self._deadline.left() < seconds * len(kinds) / len(fits):
                break
        if found.rows < count:
            why = "train.minutes allows no more" if self._deadline.is_set else "more add little"
            watcher().noted(f"The trees learn from {found.rows:,} of {count:,} rows, as {why}.")
            return found

        def on_half(boosting: Boosting, member: int) -> Boosted:
            return fit(boosting, member, table.taken(_half_of(table)))

        found = found._replace(is_worth_a_refit=self._is_worth_a_refit(found, on_half, held.rows))
        return self._with_more_seeds(found, fit, seconds, seeds)

    def _is_worth_a_refit(self, found: CrossFitted, on_half: Fitter, held: Arrays) -> bool:
        """Measures the learning curve's slope, by fitting the first booster on half the rows too.

        Time that `train.minutes` grants is worth spending on a refit, whatever the slope.
        """
        settings = self._task.settings
        if settings.learners or settings.quantiles or self._task.is_split_by_time:
            return False  # The config decides.
        if found.rows < _FEW_ROWS or self._deadline.is_set:
            return True
        if is_large(self._task.dataset.rows("train")):
            return False
        first = {index: (booster, index) for booster, index in reversed(found.fits)}
        whole = {kind: found.fits[kind] for kind in first.values()}
        members = range(len(next(iter(whole.values()))))
        half = self._bags.fit(whole, members, found.rows // 2, on_half, self._deadline)
        loss, higher = (self._weights_of(fits, held)[1] for fits in (whole, half))
        return higher - loss > _STEEP * abs(loss)

    def _with_more_seeds(
        self, found: CrossFitted, fit: Fitter, seconds: float, wanted: int = 1
    ) -> CrossFitted:
        """Fits the kept boosters with more seeds: as many as are wanted, or as time allows."""
        fits = {(b, i): bag for (b, i), bag in found.fits.items() if f"{b}/{i}" in found.weights}
        size, passes, is_timed = len(next(iter(fits.values()))), 1, self._deadline.is_set
        most = _MOST_PASSES if is_timed and self._learner.setup.job.uses_spare_time else wanted
        while passes < most and self._deadline.left() > 2 * seconds:
            members = range(passes * size, (passes + 1) * size)
            more = self._bags.fit(fits, members, found.rows, fit, self._deadline, is_timed)
            fits, passes = {kind: fits[kind] + more[kind] for kind in fits}, passes + 1
        return found._replace(fits=fits, passes=passes)

    def _without_idle_boosters(self, found: CrossFitted, held: Arrays) -> CrossFitted:
        kept = found
        for booster in _DEAREST_FIRST:
            others = {kind: bag for kind, bag in kept.fits.items() if kind[0] != booster}
            if len(others) == len(kept.fits) or len({i for _, i in others}) < len(self._goals):
                continue
            weights, loss = self._weights_of(others, held)
            if loss - found.loss < _NOTHING * abs(found.loss):
                kept = kept._replace(fits=others, weights=weights, loss=loss)
        return kept

    def _weights_of(self, fits: Fits, held: Arrays) -> tuple[dict[str, float], float]:
        """Returns each label's weights of the boosters, and their loss. A quantile has only one."""
        task, centre = self._task, np.array(self._task.constant_logits(), np.float32)
        weights, loss = {f"{b}/{i}": 1.0 for b, i in fits if self._goals[i].is_quantile}, 0.0
        for block in task.head.blocks:
            own = [
                (booster, index)
                for booster, index in fits
                if (goal := self._goals[index]).output in range(task.output_size)[block.scores]
                and not goal.is_quantile
            ]
            scores = {booster: np.tile(centre, (len(held["label"]), 1)) for booster, _ in own}
            for booster, index in own:
                goal = self._goals[index]
                raw = np.vstack([fit.held_out for fit in fits[booster, index]])
                change = raw - plain_scores(task, goal)
                scores[booster][:, goal.output : goal.output + goal.width] += change
            label = LabelBlend(task, block, held)
            tensors: dict[str, tf.Tensor] = {b: tf.constant(values) for b, values in scores.items()}
            is_by_time = self._task.is_split_by_time
            choose = label.choose_steady_weights if is_by_time else label.choose_weights
            chosen = choose(tensors, dict.fromkeys(tensors, 1.0)).weights
            loss += label.loss_of(tensors, chosen)
            weights |= {f"{b}/{index}": chosen[b] for b, index in own if b in chosen}
        return weights, loss


def _half_of(table: Table) -> np.ndarray:
    return folds_of(table.rows[ROW_KEY], 2, seed=2**31) == 0  # No seed of the folds is this high.


def plain_scores(task: TabularTask, goal: Goal) -> np.ndarray:
    """Returns the constant predictor's scores as the trees for this goal would give them."""
    centre = np.array(task.constant_logits(), np.float32)
    own = centre[goal.output : goal.output + goal.width]
    is_second_of_two = goal.objective == "binary" and not task.label.has_tags
    return own - centre[goal.output - 1] if is_second_of_two else own
