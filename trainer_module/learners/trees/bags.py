"""Fits many models of trees side by side, and keeps each in a file for a resumed training."""

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np

from headrace_common.progress import watcher
from trainer_module.learners.base import Learner
from trainer_module.learners.trees.boosting import Boosted, Boosting
from trainer_module.learners.trees.forests import forest_of
from trainer_module.tasks.heads.base import Goal
from trainer_module.tasks.tabular.settings import Booster
from trainer_module.training.deadline import Deadline
from trainer_module.training.examples import Arrays

Kind = tuple[Booster, int]
"""A booster, with the index of the goal that it is fitted for."""
Fits = dict[Kind, list[Boosted]]
"""The models of each kind, whose scores are averaged."""
Fitter = Callable[[Boosting, int], Boosted]
"""Fits one model, given its member's number."""

_ROWS_FOR_ALL_CORES = 200_000


class Bags:
    def __init__(self, learner: Learner, goals: Sequence[Goal]) -> None:
        self._learner, self._goals = learner, goals
        self._resumed = len(list(learner.folder.glob("[!.]*.npz")))

    def fit(
        self,
        kinds: Iterable[Kind],
        members: Iterable[int],
        rows: int,
        fit: Fitter,
        deadline: Deadline,
        is_thorough: bool = False,
    ) -> Fits:
        """Fits or loads a model of each kind for each member's number.

        Small fits gain little from threads of their own, so several run side by side. CatBoost
        fits one model at a time, so each of those gets all cores.

        Args:
            kinds: The boosters and their goals.
            members: Numbers that tell the models' seeds and files apart.
            rows: The size of the table, from which the boosters' defaults follow.
            fit: Fits one model.
            deadline: Each model gets an equal share of the time that is left until then.
            is_thorough: Whether boosting goes on even for tiny gains.
        """
        fits: Fits = {kind: [] for kind in kinds}
        work = list(itertools.product(fits, members))[::-1]
        alone = [job for job in work if job[0][0] == "catboost"]
        together = [job for job in work if job not in alone]
        work, cores, learner = together + alone, len(os.sched_getaffinity(0)), self._learner
        workers = min(cores, len(together) or 1) if rows < _ROWS_FOR_ALL_CORES else 1

        def kept(place: int) -> Boosted:
            (booster, index), member = work[place]

            def fitted() -> Arrays:
                threads = cores if booster == "catboost" else cores // workers
                turns = max(len(together) - place, 0) / workers + min(len(work) - place, len(alone))
                boosting = Boosting(
                    booster,
                    self._goals[index],
                    learner.settings,
                    rows,
                    (learner.seed * 100 + member) % 2**31,
                    threads,
                    deadline.part(1 / max(turns, 1)),
                    is_thorough,
                )
                forest, rounds, held_out = fit(boosting, member)
                if deadline.called_off.is_set():
                    raise CancelledError  # A resumed training must not find this unfinished model.
                return {**vars(forest), "rounds": np.array(rounds), "held_out": held_out}

            arrays = learner.saved(f"{booster}-{index}-{member}-{rows}", fitted)
            return Boosted(forest_of(arrays), int(arrays["rounds"]), arrays["held_out"])

        if self._resumed:
            total = max(len(work), self._resumed)
            watcher().noted(f"Resumed with {self._resumed} of {total} models of trees.")
            self._resumed = 0
        places = range(len(work))
        with ThreadPoolExecutor(workers) as pool:
            side_by_side = pool.map(kept, places[: len(together)])
            found = itertools.chain(side_by_side, map(kept, places[len(together) :]))
            for done, ((kind, _), model) in enumerate(zip(work, found, strict=True), 1):
                fits[kind].insert(0, model)
                watcher().advanced(done, len(work), f"trees, model {done} of {len(work)}")
        return fits
