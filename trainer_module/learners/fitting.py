"""Fits a training's learners, and joins them into the one model that is served."""

from dataclasses import dataclass
from pathlib import Path

from trainer_module.learners.base import Predictor
from trainer_module.learners.blend import Weights, blend
from trainer_module.learners.calibration import calibrations
from trainer_module.learners.registry import learner_classes
from trainer_module.training.checkpoints import Checkpoint
from trainer_module.training.job import Result
from trainer_module.training.setup import Setup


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
    fits = {
        learner.name: learner(setup, folder).fit()
        for learner in learners
        if not kept or learner.is_kept_in(kept)
    }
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
