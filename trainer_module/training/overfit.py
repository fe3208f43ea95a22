"""The `--overfit` check: a model that cannot memorise a few batches has a bug."""

import numpy as np
import tensorflow as tf

from headrace_common.progress import watcher
from trainer_module.training.job import Job, Overfit
from trainer_module.training.setup import Setup
from trainer_module.training.starting import fine_tune

_DEFAULT_STEPS = 1_000
_COLLAPSED_SHARE = 0.05


def overfit(job: Job, batches: int) -> Overfit:
    """Trains repeatedly on the first batches, and returns how far the loss fell.

    Nothing is saved. There is no augmentation, and the losses are measured without dropout.
    """
    setup = Setup(job)
    if job.initial_weights:
        fine_tune(job.initial_weights, setup.network)
    own = setup.feed.batches(range(batches), augmented=False)
    whole = setup.feed.batches(range(batches), augmented=False, rows=slice(None))

    def loss() -> float:
        by_batch = ({name: t[index] for name, t in whole.items()} for index in range(batches))
        return float(np.mean([setup.network.predict(rows)[0]["loss"] for rows in by_batch]))

    initial = final = loss()
    steps, most = 0, setup.plan.steps or _DEFAULT_STEPS
    while steps < most and final > _COLLAPSED_SHARE * initial:
        stretch = range(steps, min(steps + setup.settings.steps_per_loop, most))
        order = np.array(stretch) % batches
        setup.network.train(stretch, {name: tf.gather(t, order) for name, t in own.items()})
        steps, final = stretch.stop, loss()
        watcher().advanced(steps, most, f"step {steps:,}, loss {final:.4g}")
    collapsed = final <= _COLLAPSED_SHARE * initial
    return Overfit(
        batches=batches, steps=steps, initial_loss=initial, final_loss=final, collapsed=collapsed
    )
