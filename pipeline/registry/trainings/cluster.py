"""Several workers, one pipeline: the chief runs every stage, and the others join it to train."""

import json
import os
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from trainer_module.train_settings import TrainSettings

_SHARED_ARGUMENTS = ("working_dir", "serving_model_dir", "custom_config")


def is_follower(settings: TrainSettings) -> bool:
    """Whether this process is a worker other than the chief. It waits for the cluster to form."""
    return bool(os.environ.get("TF_CONFIG")) and not _devices(settings).is_chief


def invite_workers(settings: TrainSettings, fn_args: Any) -> None:
    arguments = {name: getattr(fn_args, name) for name in _SHARED_ARGUMENTS}
    _devices(settings).from_chief(json.dumps(arguments).encode())


def dismiss_workers(settings: TrainSettings) -> None:
    _devices(settings).from_chief(b"")
    _take_leave(settings)


def work_for_chief(settings: TrainSettings) -> None:
    from trainer_module.run_fn import run_fn

    while invitation := _devices(settings).from_chief(b""):
        run_fn(SimpleNamespace(**json.loads(invitation)))
    _take_leave(settings)


def _take_leave(settings: TrainSettings) -> None:
    """Nobody leaves before all have had the last message. This exchange itself may be cut off."""
    import tensorflow as tf

    with suppress(tf.errors.OpError):
        _devices(settings).from_chief(b"")


def _devices(settings: TrainSettings) -> Any:
    from trainer_module.training.devices import connect

    return connect(settings)
