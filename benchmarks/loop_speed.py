"""Measures examples a second in Headrace's loop, and in `keras.Model.fit` on the same model."""

import itertools
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from trainer_module.data.tensors import Tensors
from trainer_module.training.job import JOB_FILE, Job
from trainer_module.training.models import build_model
from trainer_module.training.setup import Setup

_ROUNDS = 7


class Fitted(keras.Model):
    def __init__(self, setup: Setup) -> None:
        network = build_model(
            setup.task, setup.preprocessor.analysis, setup.network.sample, 0, "float32"
        )
        super().__init__()
        self.network, self.task_loss = network, setup.task.loss

    def call(self, batch: Tensors, training: bool = False) -> tf.Tensor:
        return self.network(batch, training=training)

    def compute_loss(
        self, x: Tensors, y: None, y_pred: tf.Tensor, sample_weight: None
    ) -> tf.Tensor:
        return tf.reduce_mean(self.task_loss(x, y_pred)) + sum(self.losses)


def main(training: str, steps_a_round: str) -> None:
    """The loop reads, shuffles and augments as it goes. `fit` gets finished batches."""
    job, steps = Job.read(Path(training, JOB_FILE)), int(steps_a_round)
    setup = Setup(job.model_copy(update={"train": {**job.train, "steps": 10**6, "epochs": None}}))
    settings = setup.settings

    ready = tf.data.Dataset.from_tensor_slices(setup.feed.batches(range(min(steps, 200))))
    options = tf.data.Options()
    options.autotune.enabled = False  # Each `fit` would end by waiting for the tuner to wake up.
    ready = ready.cache().repeat().prefetch(2).with_options(options)
    starts, each = itertools.count(0, settings.steps_per_loop), settings.steps_per_loop

    def our_round() -> None:
        stretches = (
            range(start, start + each) for start in itertools.islice(starts, steps // each)
        )
        for stretch, batches in setup.feed.ahead(stretches):
            setup.network.train(stretch, batches)

    fits: dict[bool, Callable[[], object]] = {}
    for xla in (False, True):
        model = Fitted(setup)
        optimizer = keras.optimizers.Adam(
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            global_clipnorm=settings.clip_norm,
            use_ema=settings.average_decay is not None,
        )
        model.compile(optimizer, steps_per_execution=each, jit_compile=xla)
        fits[xla] = partial(model.fit, ready, steps_per_epoch=steps, verbose=0)
    for run in (our_round, *fits.values()):
        run()  # The first round traces.
    xla = min(fits, key=lambda xla: _seconds(fits[xla]))
    # In turns, so that both meet the same state of the machine.
    seconds = np.array([[_seconds(our_round), _seconds(fits[xla])] for _ in range(_ROUNDS)])
    ours, theirs = steps * settings.batch_size / np.median(seconds, axis=0)
    ratios = np.sort(seconds[:, 1] / seconds[:, 0])
    spread = f"{np.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    print(f"{ours:,.0f} examples a second; fit{' with XLA' * xla} {theirs:,.0f}; ratio {spread}")


def _seconds(run: Callable[[], object]) -> float:
    return timeit.timeit(run, number=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
