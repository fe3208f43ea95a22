"""Scores the checkpoints of a training from another process, also while it runs."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from headrace_common.errors import ConfigError, suggestion
from headrace_common.progress import watcher
from trainer_module.train_settings import TrainSettings
from trainer_module.training.checkpoints import Checkpoint, Checkpoints, TornCheckpointError
from trainer_module.training.job import RESULT_FILE, Job, Result
from trainer_module.training.setup import Setup
from trainer_module.training.validation import Scores

_POLL_SECONDS = 0.5


class CheckpointScorer:
    def __init__(self, job: Job, here: TrainSettings, splits: Sequence[str]) -> None:
        """Takes the device settings from `here`, and all others from the training's job."""
        placement = here.model_dump(mode="json", include={"device", "gpus", "tpu", "cpu_replicas"})
        train = {**job.train, **placement, "validation_batches": None, "xla": False}
        self._setup = Setup(job.model_copy(update={"train": train}))
        self._splits = list(splits)
        known = self._setup.task.dataset.splits
        for split in set(splits) - set(known):
            raise ConfigError(f'--split: there is no split "{split}". {suggestion(split, known)}')

    def score(self, checkpoint: Checkpoint) -> dict[str, Scores]:
        self._setup.network.assign_weights(checkpoint.scored_weights)
        return self._setup.validator.run(self._splits).scores


def follow(
    training: Path,
    interval_seconds: float,
    timeout_seconds: float,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> Iterator[Checkpoint]:
    """Yields the newest checkpoint whenever there is a new one, until that of the final step."""
    checkpoints, done, waiting_since = Checkpoints(training), -1, clock()
    while True:
        final = (
            Result.read(training / RESULT_FILE).steps if (training / RESULT_FILE).exists() else None
        )
        if final is not None and done >= final:
            return
        newest = max(checkpoints.steps(), default=-1)
        if newest <= done:
            if clock() - waiting_since >= timeout_seconds:
                watcher().noted(f"No new checkpoint came in {timeout_seconds:g} s.")
                return
            sleep(_POLL_SECONDS)
            continue
        done, started = newest, clock()
        try:
            checkpoint = Checkpoint.load(checkpoints.path(newest))
        except TornCheckpointError:
            watcher().noted(f"Skipped step {newest:,}: its checkpoint was pruned or is damaged.")
            continue
        yield checkpoint
        if newest != final:
            sleep(max(started + interval_seconds - clock(), 0))
        waiting_since = clock()
