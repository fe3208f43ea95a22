"""The calibration of quantiles, on given scores and without a training."""

import itertools
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from trainer_module.data.dataset import ROW_KEY, SPLITS, Column, Dataset, Label, Shard
from trainer_module.learners.base import Predictor
from trainer_module.learners.calibration import calibrations
from trainer_module.tasks.tabular.settings import TabularSettings
from trainer_module.tasks.tabular.task import TabularTask

NARROW = np.array([0, -0.5, 0.5])  # The prediction, and quantiles 0.1 and 0.9 that cover 38%.


def task_for(labels=("y",), weight=False, **settings):
    columns = [Column(name=name, type="number", role="label") for name in labels]
    columns += [Column(name="w", type="number", role="weight")] * weight
    shards = [Shard(split=name, source="data", file=name, rows=1) for name in SPLITS]
    label = Label.of_several([Label(name=name) for name in labels])
    settings = TabularSettings(**{"quantiles": [0.1, 0.9], **settings})
    return TabularTask(settings, Dataset(columns=columns, label=label, shards=shards))


def served(task, scores):
    return {n: t.numpy() for n, t in task.outputs({}, tf.constant(scores, tf.float32)).items()}


def calibrate(task, scores, **columns):
    task.calibration = {}
    task.calibration = task.calibrate([(pa.record_batch(columns), served(task, scores))])


def measured(task, scores, **columns):
    card = task.scorecard()
    return card.values(card.terms(pa.record_batch(columns), served(task, scores)).total())


def same(scores, count):
    return np.tile(scores, (count, 1))


def test_each_quantile_holds_on_its_own_side_and_for_each_label():
    random, task = np.random.default_rng(0), task_for(["a", "b"])
    scores = same([*NARROW, *NARROW * 9], 4000)

    def labels():
        return {"a": random.exponential(size=4000), "b": random.normal(size=4000)}

    calibrate(task, scores, **labels())
    found = measured(task, scores, **labels())
    for label in "ab":
        assert found[f"coverage_0.1_{label}"] == pytest.approx(0.1, abs=0.02)
        assert found[f"coverage_0.9_{label}"] == pytest.approx(0.9, abs=0.02)
    assert found["interval_width_b"] == pytest.approx(2 * 1.28, rel=0.05)
    assert task.scorecard().promises == {"coverage_a": 0.8, "coverage_b": 0.8}


def test_few_rows_give_the_promised_coverage_on_average():
    random, task, covered = np.random.default_rng(0), task_for(), []
    for _ in range(150):
        calibrate(task, same(NARROW, 15), y=random.random(15))
        ends = served(task, same(NARROW, 1))
        covered.append(ends["quantile_0.9"] - ends["quantile_0.1"])
    assert np.mean(covered) == pytest.approx(0.8, abs=0.02)  # Plain quantiles would cover 70%.


def test_a_quantile_beyond_the_rows_lies_beyond_the_largest_label():
    task, truth = task_for(quantiles=[0.999]), np.random.default_rng(0).normal(size=30)
    calibrate(task, same([0, 1], 30), y=truth)
    assert truth.max() + 0.5 < served(task, same([0, 1], 1))["quantile_0.999"] < 5
    assert "coverage" not in task.scorecard().names


def test_an_uncertain_row_is_corrected_more():
    random, task, spread = np.random.default_rng(0), task_for(), np.tile([1, 10], 1000)
    calibrate(task, spread[:, None] * NARROW, y=random.normal(size=2000) * spread)
    certain, uncertain = served(task, [NARROW, 10 * NARROW])["quantile_0.9"] - [0.5, 5]
    assert uncertain > 3 * certain > 0


def test_rows_count_by_their_weight():
    random, task, is_heavy = np.random.default_rng(0), task_for(weight=True), np.arange(4000) < 2000
    columns = {"y": random.normal(size=4000) * (1 + 3 * is_heavy), "w": 20.0 * is_heavy + 1}
    calibrate(task, same(NARROW, 4000), **columns)
    found = measured(task, same(NARROW, 4000), **columns)
    assert found["coverage"] == pytest.approx(0.8, abs=0.01)


def test_a_few_groups_count_as_few_rows():
    random, task, keys = np.random.default_rng(0), task_for(), np.arange(1200) // 100
    truth, widths = random.normal(size=12)[keys] + 0.1 * random.normal(size=1200), []
    for own in (np.arange(1200), keys):
        calibrate(task, same(NARROW, 1200), y=truth, **{ROW_KEY: own})
        widths.append(measured(task, same(NARROW, 1200), y=truth)["interval_width"])
    assert widths[1] > 1.05 * widths[0]


@pytest.mark.parametrize("objective", [None, "log"])
def test_a_lower_end_near_zero_includes_the_zeros(objective):
    random, task = np.random.default_rng(0), task_for(objective=objective)
    truth = random.poisson(0.7, 3000).astype(float)
    scores = np.array([0.7, 0, 2]) + random.normal(size=(3000, 3)) * 0.02
    calibrate(task, scores, y=truth)
    found = measured(task, scores + 0.05, y=truth)  # Another fit is never quite the same.
    assert found["coverage"] == np.mean(truth <= 2)
    assert found["strict_coverage"] == np.mean(truth == 1)


def test_shifted_quantiles_neither_cross_nor_leave_the_bounds():
    random, task = np.random.default_rng(0), task_for(objective="log", quantiles=[0.1, 0.5, 0.6])
    calibrate(task, same([0, 5, 6, 40], 500), y=random.exponential(size=500))
    found = served(task, random.normal(size=(500, 4)) * 10)
    bands = np.column_stack([found[f"quantile_{level}"] for level in (0.1, 0.5, 0.6)])
    assert (np.diff(bands, prepend=0) >= 0).all()


@pytest.fixture
def trained(tmp_path):
    """Returns the task and its result, for a model that gives every row the same scores."""

    def trained(splits, scores, time=None, refit_of=None):
        task = task_for()
        task.dataset.write(tmp_path / "dataset.json")
        days = itertools.count(0.0)
        for name, truth in splits.items():
            pq.write_table(
                pa.table({"y": truth, "day": [next(days) for _ in truth]}), tmp_path / name
            )

        def first_rows_in(groups, _most):
            return (rows := groups[0].load()), {"scores": same(np.float32(scores), len(rows))}

        job = SimpleNamespace(
            examples=tmp_path, train_splits=["train"], time=time, refit_of=refit_of
        )
        setup = SimpleNamespace(
            task=task, job=job, examples=SimpleNamespace(first_rows_in=first_rows_in)
        )
        predictor = Predictor(lambda batch: task.outputs({}, batch["scores"]), iter)
        task.calibration, for_refit = calibrations(setup, predictor)
        return task, SimpleNamespace(calibration=task.calibration, refit_calibration=for_refit)

    return trained


def test_a_refit_corrects_its_own_bias_and_allows_for_its_overfitting(trained):
    noise = np.random.default_rng(0).normal(size=(3, 4000))
    splits = {"train": noise[0] / 2, "eval": noise[1, :20] / 3, "test": noise[1, 20:]}
    task, judged = trained(splits, NARROW)
    assert measured(task, same(NARROW, 4000), y=noise[2])["coverage"] < 0.5, "It never saw test."
    task, _ = trained(splits, NARROW + 1, refit_of=judged)
    found = measured(task, same(NARROW + 1, 4000), y=noise[2])
    assert [found["coverage_0.1"], found["coverage_0.9"]] == pytest.approx([0.1, 0.9], abs=0.02)


def test_over_time_the_next_period_may_drift_the_other_way(trained):
    noise = np.random.default_rng(0).normal(size=(3, 2000))
    splits = {"train": noise[0], "eval": noise[1] + 2, "test": noise[1] + 2}
    by_rows, by_time = (
        measured(trained(splits, NARROW, time)[0], same(NARROW, 2000), y=noise[2] - 2)["coverage"]
        for time in (None, "day")
    )
    assert by_rows < 0.05
    assert by_time > 0.75


def test_a_refit_does_not_inherit_the_drift_of_a_long_test_split(trained):
    noise = np.random.default_rng(0).normal(size=(2, 1000))
    splits = {"train": noise[0], "eval": noise[1, :100], "test": noise[1] + np.arange(1000) / 100}
    task, _ = trained(splits, NARROW, "day", trained(splits, NARROW, "day")[1])
    width = measured(task, same(NARROW, 1000), y=noise[0])["interval_width"]
    assert 2 * 1.28 < width < 7  # All of that drift would make it 14.
