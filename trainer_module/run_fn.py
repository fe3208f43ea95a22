"""The Trainer's entry point: train, pick the weights, export."""

from pathlib import Path
from typing import TYPE_CHECKING

from trainer_module.export import export
from trainer_module.progress import watcher
from trainer_module.training.checkpoints import Checkpoint, Checkpoints
from trainer_module.training.job import RESULT_FILE, Job, Result
from trainer_module.training.loop import Loop
from trainer_module.training.setup import Setup
from trainer_module.training.starting import start

if TYPE_CHECKING:
    from tfx.components.trainer.fn_args_utils import FnArgs


def run_fn(fn_args: "FnArgs") -> None:
    """Every worker calls this. `working_dir` holds the checkpoints, and outlives a failed run."""
    job = Job.model_validate(fn_args.custom_config)
    folder = Path(fn_args.working_dir)
    setup = Setup(job)
    loop = Loop(setup, folder)
    loop.run(is_resumed=start(job, folder, setup.learner, loop))

    last, best = loop.state.step, loop.state.best_step
    if best is None:
        watcher().noted("The monitored metric was never a number, so the last weights are used.")
    step = last if best is None or setup.settings.export == "last" else best
    setup.devices.from_chief(b"")  # The others must not read before the chief has saved.
    setup.learner.assign_weights(Checkpoint.load(Checkpoints(folder).path(step)).scored_weights)
    setup.validator.refresh()
    scored = ((batch.rows, batch.outputs) for batch in setup.validator.scored_batches("eval"))
    setup.task.calibration = calibration = setup.task.calibrate(scored)

    if setup.devices.is_chief:
        export(setup, step, Path(fn_args.serving_model_dir))
        device = setup.devices.description
        result = Result(steps=last, exported_step=step, device=device, calibration=calibration)
        result.write(folder / RESULT_FILE)
