"""Chooses a task's constants after training, such as a threshold or the quantiles' shifts."""

import numpy as np
import pyarrow as pa
import tensorflow as tf

from headrace_common.durations import as_times
from trainer_module.data.dataset import Dataset, Shard, bundles, row_groups
from trainer_module.learners.base import Predictor
from trainer_module.metrics.base import Outputs
from trainer_module.tasks.heads import conformal
from trainer_module.tasks.heads.base import DRIFT_SHARE, PERIOD
from trainer_module.training.examples import concatenated
from trainer_module.training.setup import Setup

_MOST_HELD_OUT_ROWS, _MOST_TRAIN_ROWS = 100_000, 20_000
_PERIODS_OF_A_SPLIT = 4
_LIFE_OF_A_REFIT = 0.2  # How long it is taken to be served, as a share of the train split's span.


def calibrations(setup: Setup, predictor: Predictor) -> tuple[dict[str, float], dict[str, float]]:
    """Returns this model's constants, and what a refit of it needs to calibrate its quantiles.

    A model is calibrated on the eval split alone, because the gate judges it on the test split.

    A refit has no held-out rows. It finds its quantiles' shifts on the train split, which shows its
    own bias but flatters it. It then adds how much more the judged model needed on the eval and
    test splits than on the train split. All its other constants are the judged model's.
    """
    task, judged = setup.task, setup.job.refit_of
    if not task.settings.quantile_levels():
        return judged.calibration if judged else task.calibrate(predictor.on_eval()), {}
    shards = Dataset.of_examples(setup.job.examples).shards  # These are not merged for a refit.
    learned = [shard for shard in shards if shard.split in setup.job.train_splits]
    on_train = task.calibrate([_scored(setup, predictor, learned, _MOST_TRAIN_ROWS)])
    if judged:
        return judged.calibration | conformal.shifted(judged.refit_calibration, on_train, 1), {}
    splits = filter(None, map(task.dataset.shards_of, ("eval", "test")))
    held_out = [_scored(setup, predictor, split, _MOST_HELD_OUT_ROWS) for split in splits]
    for_refit = held_out
    if time := setup.job.time:
        held_out = [(_with_periods(rows, time, n), own) for n, (rows, own) in enumerate(held_out)]
        span = _span(setup, learned, time)
        for_refit = [(_with_drift_shares(rows, time, *span), own) for rows, own in held_out]
    return task.calibrate(held_out[:1]), conformal.shifted(task.calibrate(for_refit), on_train, -1)


def _scored(
    setup: Setup, predictor: Predictor, shards: list[Shard], most: int
) -> tuple[pa.RecordBatch, Outputs]:
    """Returns at most so many random rows of the shards, with their outputs."""
    groups = list(bundles(row_groups(setup.job.examples, shards)))
    rows, arrays = setup.examples.first_rows_in(groups, most)
    chosen = np.sort(np.random.default_rng(0).permutation(len(rows))[:most])
    size, parts = setup.task.inference_batch_size, []
    for some in np.split(chosen, range(size, len(chosen), size)):
        batch = {name: tf.constant(values[some]) for name, values in arrays.items()}
        parts.append({name: own.numpy() for name, own in predictor.outputs(batch).items()})
    return rows.take(chosen), concatenated(parts)


def _with_periods(rows: pa.RecordBatch, time: str, split_number: int) -> pa.RecordBatch:
    times = as_times(rows[time])
    edges = np.quantile(times, np.arange(1, _PERIODS_OF_A_SPLIT) / _PERIODS_OF_A_SPLIT)
    periods = split_number * _PERIODS_OF_A_SPLIT + np.searchsorted(edges, times)
    return rows.append_column(PERIOD, pa.array(periods))


def _span(setup: Setup, shards: list[Shard], time: str) -> tuple[float, float]:
    each = (as_times(group.load([time])[0]) for group in row_groups(setup.job.examples, shards))
    ends = [end for times in each for end in (times.min(), times.max())]
    return min(ends), max(ends)


def _with_drift_shares(
    rows: pa.RecordBatch, time: str, first: float, last: float
) -> pa.RecordBatch:
    """Scales down the drift of rows that are further from the train split than a refit will get."""
    life, ages = _LIFE_OF_A_REFIT * (last - first), as_times(rows[time]) - last
    shares = life / np.maximum(ages, life) if life else np.ones(len(rows))
    return rows.append_column(DRIFT_SHARE, pa.array(shares))
