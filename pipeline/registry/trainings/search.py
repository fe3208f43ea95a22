"""Optuna proposes trials and prunes them. The trials so far are the whole state of a search."""

import math
import tempfile
import time
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
import tensorflow_transform as tft
from optuna import distributions
from optuna.trial import TrialState

from headrace_common.errors import DivergedError, SettingError
from headrace_common.literal_paths import literal_path
from headrace_common.progress import Watcher, watched_by
from pipeline.registry.trainings.trials import Trial
from pipeline.workspace.config.tune import Interval, Space, Tune
from trainer_module.learners.fitting import fit
from trainer_module.learners.registry import learner_classes
from trainer_module.metrics.sums import Sums
from trainer_module.task import Task
from trainer_module.train_settings import TrainSettings
from trainer_module.training.job import Job
from trainer_module.training.setup import Setup

_RANDOM_TRIALS = 5
_TREES = 0
"""The step of the trees' score in a trial's course. The network's validations follow it."""
_WARM_UP_STEPS = 5  # The network's first validations reflect its rate, not its quality.


class _OutOfTimeError(Exception):
    pass


def default_space(task: Task, train: TrainSettings, transform_graph: Path) -> Space:
    """Returns the search spaces of all the learners that this task fits, as one."""
    analysis = tft.TFTransformOutput(literal_path(transform_graph))
    learners = learner_classes(task.learners(train, analysis))
    space = ChainMap(*(learner.search_space(task.settings) for learner in learners))
    if not space:
        raise SettingError("tune.space", "is required, because no learner has a search space.")
    return Tune.model_validate({"space": dict(space)}).space


@dataclass(frozen=True)
class Search:
    """A search as it stands after `trials`."""

    space: Space
    metric: str
    sign: int
    """1 if a higher score is better, and else -1."""
    seed: int
    trials: Sequence[Trial]

    def proposal(self, number: int) -> dict[str, Any]:
        if number == 0:
            return {}
        chosen = self._study(number).ask(self._distributions()).params
        return {key: self._as_value(key, parameter) for key, parameter in chosen.items()}

    def best(self) -> Trial:
        """Returns the best trial. The earliest wins a tie, so the config's own settings do."""
        scored = [trial for trial in self.trials if trial.score is not None]
        return max(scored, key=lambda trial: self.sign * (trial.score or 0), default=self.trials[0])

    def is_poor(self, course: Mapping[int, float]) -> bool:
        """Returns whether to prune a trial with these scores so far, by step. Higher is better.

        Optuna judges a trial by its best step, so the trees' score must not stand among the
        network's. A trial with the best trees so far goes on, because it may win without a network.
        """
        if network := {step: score for step, score in course.items() if step != _TREES}:
            trees = (trial.course.get(_TREES, -math.inf) for trial in self.trials)
            has_best_trees = course.get(_TREES, -math.inf) > max(trees, default=-math.inf)
            if has_best_trees or max(network) < _WARM_UP_STEPS:
                return False
        watched = self._study(len(self.trials)).ask()
        for step, score in (network or course).items():
            watched.report(score, step)
        return watched.should_prune()

    def run(self, trial: Trial, job: Job, seconds_left: float) -> Trial:
        """Trains a trial, and returns it with its score on the eval split."""
        started, course = time.monotonic(), dict[int, float]()

        def on_score(step: int, score: float) -> None:
            course.setdefault(step, score)
            if trial.number and time.monotonic() - started > seconds_left:
                raise _OutOfTimeError
            if self.is_poor(course):
                raise optuna.TrialPruned

        ending: dict[str, Any]
        try:
            with tempfile.TemporaryDirectory(prefix="headrace-") as scratch, watched_by(Watcher()):
                setup = Setup(job, on_score)
                scorecard, scored = (
                    setup.task.scorecard(),
                    fit(setup, Path(scratch)).predictor.on_eval(),
                )
                sums = sum((scorecard.terms(*pair).merged() for pair in scored), Sums.empty())
            score = scorecard.value(self.metric, sums.total())
            ending = {"score": score if math.isfinite(score) else None}
        except optuna.TrialPruned:
            ending = {"status": "pruned"}
        except DivergedError:
            ending = {"status": "diverged"}
        except _OutOfTimeError:
            ending = {"status": "out of time"}
        return trial.model_copy(
            update=ending | {"course": course, "seconds": time.monotonic() - started}
        )

    def _study(self, number: int) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=(self.seed * 1000 + number) % 2**32
            ),
            pruner=optuna.pruners.PercentilePruner(60, n_startup_trials=3),
        )
        for trial in self.trials:
            parameters = {key: self._as_parameter(key, v) for key, v in trial.values.items()}
            study.add_trial(
                optuna.create_trial(
                    state=TrialState.PRUNED if trial.score is None else TrialState.COMPLETE,
                    value=None if trial.score is None else self.sign * trial.score,
                    params=parameters,
                    distributions=self._distributions() if parameters else {},
                    intermediate_values=trial.course,
                )
            )
        return study

    def _as_value(self, key: str, parameter: Any) -> Any:
        choices = self.space[key]
        if not isinstance(choices, Interval):
            return choices[parameter]
        return float(f"{parameter:.3g}") if isinstance(parameter, float) else parameter

    def _as_parameter(self, key: str, value: Any) -> Any:
        choices = self.space[key]
        if isinstance(choices, Interval):
            return min(max(value, choices.low), choices.high)
        return choices.index(value)

    def _distributions(self) -> dict[str, distributions.BaseDistribution]:
        found: dict[str, distributions.BaseDistribution] = {}
        for key, choices in self.space.items():
            if not isinstance(choices, Interval):
                found[key] = distributions.CategoricalDistribution(range(len(choices)))
            elif isinstance(choices.low, int) and isinstance(choices.high, int):
                found[key] = distributions.IntDistribution(choices.low, choices.high, choices.log)
            else:
                found[key] = distributions.FloatDistribution(choices.low, choices.high, choices.log)
        return found
