"""Examples a second of Headrace's loop, and of `keras.Model.fit` on the same model."""

import json
import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from trainer_module.training.job import JOB_FILE, Job
from trainer_module.training.models import build_model
from trainer_module.training.setup import Setup

_ROUNDS = 3


def main(training: str, steps_a_round: str) -> None:
    """The loop reads, shuffles and augments as it goes. `fit` gets finished batches."""
    job, steps = Job.read(Path(training, JOB_FILE)), int(steps_a_round)
    setup = Setup(job.model_copy(update={"train": {**job.train, "steps": 10**6, "epochs": None}}))
    settings, task = setup.settings, setup.task

    class Fitted(keras.Model):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def call(self, batch: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
            return self.network(batch, training=training)

        def compute_loss(
            self, x: dict[str, tf.Tensor], y_pred: tf.Tensor, **_rest: object
        ) -> tf.Tensor:
            return tf.reduce_mean(task.loss(x, y_pred)) + sum(self.losses)

    network = build_model(task, setup.preprocessor.analysis, setup.learner.sample, 0, "float32")
    model = Fitted()
    optimizer = keras.optimizers.Adam(
        settings.learning_rate,
        weight_decay=settings.weight_decay,
        global_clipnorm=settings.clip_norm,
        use_ema=settings.average_decay is not None,
    )
    model.compile(optimizer, steps_per_execution=settings.steps_per_loop, jit_compile=False)
    ready = tf.data.Dataset.from_tensor_slices(setup.feed.batches(range(min(steps, 200))))
    ready = ready.cache().repeat().prefetch(tf.data.AUTOTUNE)

    ours, theirs = [], []
    for start in range(0, (_ROUNDS + 1) * steps, steps):
        stretches = (
            range(s, s + settings.steps_per_loop)
            for s in range(start, start + steps, settings.steps_per_loop)
        )
        started = time.perf_counter()
        for stretch, batches in setup.feed.ahead(stretches):
            setup.learner.train(stretch, batches)
        ours.append(time.perf_counter() - started)
        model.fit(ready, steps_per_epoch=steps, verbose=0)
        theirs.append(time.perf_counter() - started - ours[-1])
    # The first round traces the graphs.
    print(
        json.dumps([steps * settings.batch_size / np.median(times[1:]) for times in (ours, theirs)])
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
