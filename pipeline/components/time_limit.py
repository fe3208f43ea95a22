"""Divides `train.minutes` among the stages that train, and leaves the other stages their time."""

import time

from headrace_common.progress import watcher
from pipeline.components.stage import Stage
from trainer_module.training.deadline import Deadline

# The export, the gate and the push load models, so they take about as long as the start of a run.
_SHARE_OF_THE_START = 0.7
_LEAST_SECONDS_TO_FINISH, _MOST_SECONDS_TO_FINISH = 5, 15
_SHARE_BEFORE_A_REFIT = 0.5
_SHARE_OF_A_SEARCH = 0.6


def for_search(stage: Stage) -> Deadline:
    return _before_finishing(stage, _times_to_finish(stage)).part(_SHARE_OF_A_SEARCH)


def for_training(stage: Stage) -> Deadline:
    whole = _before_finishing(stage, times := _times_to_finish(stage))
    if whole.left() < 0:
        watcher().noted("train.minutes leaves no time to train, so the training is the shortest.")
    return whole.part(_SHARE_BEFORE_A_REFIT) if times > 1 else whole


def for_refit(stage: Stage) -> Deadline:
    """Returns the end of the run, less only the least. A refit that is cut short is rejected."""
    return _end_of(stage).earlier_by(_LEAST_SECONDS_TO_FINISH)


def allows_a_refit(stage: Stage) -> bool:
    """Returns whether the time that is left will do for a refit for which none was kept."""
    return for_refit(stage).left() > _SHARE_OF_THE_START * _spent(stage)


def _spent(stage: Stage) -> float:
    return time.time() - (stage.options.started or time.time())


def _end_of(stage: Stage) -> Deadline:
    """Under an orchestrator, the run's start is unknown, and each stage has the whole time."""
    minutes, started = stage.config.train.minutes, stage.options.started or time.time()
    return Deadline(started + 60 * minutes) if minutes else Deadline()


def _before_finishing(stage: Stage, times: int) -> Deadline:
    seconds = max(_SHARE_OF_THE_START * _spent(stage), _LEAST_SECONDS_TO_FINISH)
    return _end_of(stage).earlier_by(times * min(seconds, _MOST_SECONDS_TO_FINISH))


def _times_to_finish(stage: Stage) -> int:
    """Returns how many models the run exports."""
    return 2 if stage.refits and stage.options.last_stage == "Pusher" else 1
