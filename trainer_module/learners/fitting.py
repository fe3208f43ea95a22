"""Fits a training's learners, and joins them into the one model that is served."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from headrace_common.progress import watcher
from trainer_module.learners.base import Fit, Learner, Predictor
from trainer_module.learners.blend import Weights, blend
from trainer_module.learners.calibration import calibrations
from trainer_module.learners.network import NetworkLearner
from trainer_module.learners.registry import learner_classes
from trainer_module.learners.trees.cross_fitting import is_large
from trainer_module.learners.trees.learner import TreeLearner
from trainer_module.training.background import in_background
from trainer_module.training.checkpoints import Checkpoint
from trainer_module.training.deadline import Deadline
from trainer_module.training.job import Result
from trainer_module.training.setup import Setup

_LEAST_SECONDS = 6
"""A further learner is not started with less time, most of which building it would take."""
_WEIGHT_OF_A_LATER_ONE = 0.4
_TIMED_ROWS = 4096


@dataclass(frozen=True)
class Fitted:
    """A training's model, ready for the export."""

    predictor: Predictor
    checkpoint: Checkpoint | None
    """It is kept even if the blend left its learner out, because a training may fine-tune it."""
    result: Result


def fit(setup: Setup, folder: Path) -> Fitted:
    """Fits each learner, blends them, and calibrates the task. `folder` is the working folder."""
    task, judged = setup.task, setup.job.refit_of
    learners = learner_classes(task.learners(setup.settings, setup.preprocessor.analysis))
    kept = [name for name, share in judged.shares.items() if share] if judged else []
    fits = _fit_each(setup, folder, [own for own in learners if not kept or own.is_kept_in(kept)])
    if len(learners) == 1 and (only := fits[learners[0].name].unblended):
        predictor, chosen = only, Weights({}, {})
    else:
        predictor, chosen = blend(setup, [m for own in fits.values() for m in own.members])
    task.calibration, for_refit = calibrations(setup, predictor)
    checkpoint = next((own.checkpoint for own in fits.values() if own.checkpoint), None)
    result = Result(
        steps=max(own.steps for own in fits.values()),
        exported_step=checkpoint.state.step if checkpoint else 0,
        device=setup.devices.description,
        calibration=task.calibration,
        refit_calibration=for_refit,
        weights=chosen.weights,
        shares=chosen.shares,
    )
    choices = {name: dict(own.choices) for name, own in fits.items() if own.choices}
    return Fitted(predictor, checkpoint, result.model_copy(update=choices))


def _fit_each(setup: Setup, folder: Path, learners: Sequence[type[Learner]]) -> dict[str, Fit]:
    """Fits the learners in turn. Under a time limit, each leaves the later ones their share."""
    fits, whole, is_refit = dict[str, Fit](), setup.deadline, bool(setup.job.refit_of)
    is_small = not is_large(setup.task.dataset.rows("train"))
    is_default = list(learners) == [TreeLearner, NetworkLearner]
    if is_default and is_small and not (whole.is_set or setup.on_score):
        return _fit_side_by_side(setup, folder)
    for done, learner in enumerate(learners):
        if fits and not is_refit and whole.left() < _LEAST_SECONDS:
            watcher().noted(f'train.minutes leaves no time for the learner "{learner.name}".')
            continue
        waiting = len(learners) - done - 1
        # A learner is not given less than it needs, only so that the next can be skipped.
        is_shared = whole.left() > 2 * _LEAST_SECONDS * waiting and not is_refit
        setup.deadline = whole.part(1 / (1 + _WEIGHT_OF_A_LATER_ONE * waiting * is_shared))
        fits[learner.name] = own = learner(setup, folder).fit()
        if waiting and whole.is_set:
            whole = whole.earlier_by(_seconds_to_score(setup, own))
    return fits


def _fit_side_by_side(setup: Setup, folder: Path) -> dict[str, Fit]:
    """On a small table neither the trees nor the network keeps two cores busy by itself."""

    def fit_trees(deadline: Deadline) -> Fit:
        own = copy.copy(setup)
        own.deadline = deadline
        return TreeLearner(own, folder).fit()

    with in_background(fit_trees) as trees:
        network = NetworkLearner(setup, folder).fit()
    return {TreeLearner.name: trees.result(), NetworkLearner.name: network}


def _seconds_to_score(setup: Setup, fit: Fit) -> float:
    """Estimates how long the blend and the gate will take to score the held-out rows with it."""
    arrays = setup.examples.first_rows("eval", 1)[1]
    batch = {name: tf.constant(values[:_TIMED_ROWS]) for name, values in arrays.items()}
    started = time.perf_counter()
    for member in fit.members:
        member.scores(batch)
    rows = sum(map(setup.task.dataset.rows, ("eval", "test")))
    return (time.perf_counter() - started) * rows / len(batch["label"])
