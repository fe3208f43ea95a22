"""Training on several workers. The chief runs every stage, and the others join it to train."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainer_module.train_settings import TrainSettings
from trainer_module.training.job import Job


def is_follower(settings: TrainSettings) -> bool:
    """Waits for the cluster to form, and returns whether this worker is not its chief."""
    return bool(os.environ.get("TF_CONFIG")) and not _devices(settings).is_chief


def invite_workers(settings: TrainSettings, job: Job, folder: Path, export: Path) -> None:
    """Sends a job from the chief to the other workers, who then train along with it."""
    invitation = [job.model_dump(mode="json"), str(folder), str(export)]
    _devices(settings).from_chief(json.dumps(invitation).encode())


def dismiss_workers(settings: TrainSettings) -> None:
    _devices(settings).from_chief(b"")
    _take_leave(settings)


def work_for_chief(settings: TrainSettings) -> None:
    from trainer_module.run_fn import fn_args_for, run_fn

    while invitation := _devices(settings).from_chief(b""):
        job, folder, export = json.loads(invitation)
        run_fn(fn_args_for(Job.model_validate(job), Path(folder), Path(export)))
    _take_leave(settings)


def _take_leave(settings: TrainSettings) -> None:
    """Waits until all workers have had the last message. An exit may cut this wait off."""
    import tensorflow as tf

    with suppress(tf.errors.OpError):
        _devices(settings).from_chief(b"")


def _devices(settings: TrainSettings) -> Any:
    from trainer_module.training.devices import connect

    return connect(settings)
