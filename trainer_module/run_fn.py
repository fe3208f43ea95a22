"""The Trainer's entry point: fit the learners, and export them as one model."""

from pathlib import Path
from typing import TYPE_CHECKING

from trainer_module.export.saved_model import export
from trainer_module.learners.fitting import fit
from trainer_module.training.job import RESULT_FILE, Job
from trainer_module.training.setup import Setup

if TYPE_CHECKING:
    from tfx.components.trainer.fn_args_utils import FnArgs


def run_fn(fn_args: "FnArgs") -> None:
    """Every worker calls this. `working_dir` holds the checkpoints, and outlives a failed run."""
    job = Job.model_validate(fn_args.custom_config)
    folder = Path(fn_args.working_dir)
    setup = Setup(job)
    fitted = fit(setup, folder)
    if setup.devices.is_chief:
        export(setup, fitted, Path(fn_args.serving_model_dir))
        fitted.result.write(folder / RESULT_FILE)
