"""Finds the weights that `train.init_from` or `headrace evaluate` names."""

import time
from dataclasses import dataclass
from pathlib import Path

from headrace_common.errors import ConfigError, SettingError, listing, suggestion
from pipeline.registry.trainings.folders import Trainings
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.digests import file_digest
from pipeline.workspace.storage.mirror import fetch
from trainer_module.export.model_files import CHECKPOINT
from trainer_module.train_settings import StartingPoint
from trainer_module.training.checkpoints import STATE_FILE, Checkpoints, State
from trainer_module.training.job import JOB_FILE, RESULT_FILE, Result

_KEY = "train.init_from"


@dataclass(frozen=True)
class Origin:
    checkpoint: Path
    description: str

    @property
    def digest(self) -> str:
        return file_digest(self.checkpoint / "arrays.npz")


def find_origin(
    start: StartingPoint | None, root: Root, registry: Registry, live: Version | None
) -> Origin | None:
    """Returns the weights to fine-tune, or None, as on the first run of `init_from: live`."""
    if start is None or (start.version == "live" and live is None):
        return None
    if start.checkpoint:
        fetch(path := Path(start.checkpoint))
        origin = Origin(
            path / CHECKPOINT if (path / CHECKPOINT).exists() else path, f"checkpoint {path}"
        )
    elif start.run:
        origin = _of_run(root, start.run, start.step)
    else:
        version = (
            live if live and start.version == "live" else registry.named(str(start.version), _KEY)
        )
        origin = Origin(version.folder / CHECKPOINT, f"version {version.number}")
    if not (origin.checkpoint / "arrays.npz").is_file():
        raise SettingError(_KEY, f"{origin.checkpoint} is not the folder of a checkpoint.")
    return origin


def latest_training(root: Root, wait_seconds: float = 0) -> Path:
    """Returns the latest training. With `wait_seconds`, it waits for a current run's."""
    deadline = time.monotonic() + wait_seconds
    while True:
        latest = next(iter(Trainings(root).latest_first()), None)
        is_superseded = (
            wait_seconds and latest and root.run_in_progress() not in (None, *latest.record.runs)
        )
        if latest and (latest.folder / JOB_FILE).exists() and not is_superseded:
            return latest.folder
        if time.monotonic() >= deadline:
            raise ConfigError(f"No training has started in {root.path}.")
        time.sleep(0.5)


def training_of_checkpoint(checkpoint: Path) -> Path:
    training = checkpoint.resolve().parent.parent
    if not (training / JOB_FILE).exists():
        raise SettingError("--checkpoint", f"{checkpoint} is not in the checkpoints of a training.")
    return training


def training_of_run(root: Root, run: str, key: str) -> Path:
    by_run = {r: t.folder for t in Trainings(root).latest_first() for r in t.record.runs}
    if run not in by_run:
        raise SettingError(key, f'no run "{run}" trained in {root.path}. {suggestion(run, by_run)}')
    return by_run[run]


def checkpoint_of(training: Path, step: int | None, key: str) -> Path:
    """Returns the checkpoint of that step, or without a step the one that is best so far."""
    fetch(training, keep_changes=True)
    checkpoints = Checkpoints(training)
    steps = checkpoints.steps()
    if step is None and (training / RESULT_FILE).exists():
        step = Result.read(training / RESULT_FILE).exported_step
    elif step is None and steps:
        step = State.read(checkpoints.path(steps[-1]) / STATE_FILE).best_step
    if step not in steps or step is None:
        kept = listing(map(str, steps), most=20) or "none"
        raise SettingError(key, f"{training} has no checkpoint of step {step}. It has: {kept}.")
    return checkpoints.path(step)


def _of_run(root: Root, run: str, step: int | None) -> Origin:
    checkpoint = checkpoint_of(training_of_run(root, run, _KEY), step, _KEY)
    return Origin(checkpoint, f"run {run}, {checkpoint.name}")
