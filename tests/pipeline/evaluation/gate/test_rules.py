import re

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.gate_simulations import ACCURACY, NUMBER, in_slices, over_time, verdict_of
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.slices import slice_name, slicings
from pipeline.workspace.config.gate import Gate
from tests.support import batch
from trainer_module.data.dataset import ROW_KEY
from trainer_module.metrics.base import Mean
from trainer_module.metrics.regression import Errors


def judged(ours, live, groups=None, metric=ACCURACY, **gate):
    """The first tenth of the rows is the slice `north`."""
    count = len(ours)
    keys = np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64)
    region = np.where(np.arange(count) < count // 10, "north", "south")
    rows = batch(region=region, **{ROW_KEY: keys if groups is None else keys[groups]})
    outputs = ({"is_right": np.asarray(right, float)} for right in (ours, live))
    return verdict_of(rows, *outputs, [metric], Gate(ceilings={metric.names[0]: 1e9}, **gate))


def pair(count, only_ours, only_live):
    ours, live = np.ones((2, count))
    places = np.random.default_rng(1).permutation(count)
    live[places[:only_ours]], ours[places[only_ours : only_ours + only_live]] = 0, 0
    return ours, live


@pytest.mark.parametrize(
    ("scores", "require", "passed", "reason"),
    [
        (pair(200, 10, 10), "not_worse", True, "equals the live .* too few rows to be sure"),
        (pair(200, 0, 0), "not_worse", True, "at least as good"),
        (pair(50_000, 1000, 1100), "not_worse", True, "within the tolerance of 0.01"),
        (pair(200, 10, 11), "not_worse", False, "inconclusive"),
        (pair(2000, 20, 120), "not_worse", False, "is worse than the live model's 0.99 by more"),
        (pair(200, 11, 10), "better", False, "inconclusive: .* too few rows to show the gain"),
        (pair(200, 10, 10), "better", False, "is not better"),
        (pair(2000, 90, 20), "better", True, "is better"),
    ],
)
def test_the_overall_rule(scores, require, passed, reason):
    verdict = judged(*scores, require=require)
    assert verdict.passed == passed
    assert re.search(reason, verdict.reasons[-1])


def test_the_rows_that_it_names_do_settle_it():
    reason = judged(*pair(1000, 50, 55)).reasons[0]
    times = int(re.search(r"about ([\d,]+) test rows", reason)[1].replace(",", "")) / 1000
    assert 5 < times < 25
    more, fewer = (round(times * factor) for factor in (2, 0.4))
    assert judged(*pair(1000 * more, 50 * more, 55 * more)).passed
    assert not judged(*pair(1000 * fewer, 50 * fewer, 55 * fewer)).passed


def test_copies_of_a_row_in_one_group_are_no_more_evidence():
    ours, live = (scores.repeat(100) for scores in pair(400, 20, 21))
    assert judged(ours, live).passed
    assert "inconclusive" in judged(ours, live, groups=np.arange(400).repeat(100)).reasons[0]


def test_a_collapse_in_one_slice_rejects_a_model_that_is_better_overall():
    ours, live = np.ones((2, 3000))
    ours[:60], live[300:900] = 0, 0
    assert judged(ours, live).passed
    assert (
        judged(ours, live, slices=["region"])
        .reasons[0]
        .startswith("in region=north, accuracy 0.8 is worse")
    )
    small = judged(ours, live, slices=["region"], min_slice_rows=301)
    assert (small.passed, small.notes) == (
        True,
        ["Slices with too few rows to judge: region=north."],
    )
    floored = judged(ours, ours, slices=["region"], slice_floors={"accuracy": 0.9})
    assert floored.reasons == ["in region=north, accuracy 0.8 is below the floor of 0.9"]


def test_nan_never_passes():
    ones = np.ones(500)
    broken = np.r_[np.nan, ones[1:]]
    assert not judged(broken, ones).passed
    assert "cannot be compared" in judged(ones, broken).reasons[0]


def test_the_tolerance_of_an_error_is_a_share():
    error = Mean("error", lambda _, outputs: outputs["is_right"], lower_is_better=True)
    live = np.random.default_rng(0).uniform(99, 101, 500)
    assert judged(live + 0.5, live, metric=error).passed
    assert not judged(live + 1.5, live, metric=error).passed


def test_among_fifty_slices_noise_passes_and_a_real_drop_does_not():
    assert all(in_slices(seed, 0).passed for seed in range(3))
    assert all(in_slices(seed, 0.05).reasons[0].startswith("in slice=0,") for seed in range(3))


def test_crosses_and_ranges():
    rows = batch(fare=[5.0, 10.0, None, 99.0], paid=["cash", "card", "cash", "cash"])
    _, (keys, positions) = slicings(
        rows, Gate(slices=[["paid", {"column": "fare", "edges": [10, 30]}]]).slices
    )
    assert [slice_name(keys[position]) for position in positions] == [
        "paid=cash, fare=under 10",
        "paid=card, fare=10 to under 30",
        "paid=cash, fare=(missing)",
        "paid=cash, fare=30 or more",
    ]


def test_slices_that_show_nothing_get_no_tick():
    unclear = judged(*pair(1000, 50, 50), slices=["region"]).checks[-1]
    assert (unclear.reason, unclear.is_conclusive) == (
        "not clearly worse than the live model in any of 2 slices: 2 with too few rows to be sure",
        False,
    )
    clear = judged(*pair(1000, 0, 0), slices=["region"]).checks[-1]
    assert (clear.reason, clear.is_conclusive) == (
        "no worse than the live model in all 2 slices",
        True,
    )


@pytest.mark.parametrize(("night_error", "passed"), [(5.5, True), (15, False)])
def test_a_loss_in_a_slice_counts_by_what_it_adds_to_the_whole(night_error, passed):
    is_night = np.arange(4000) % 4 == 0
    rows, noise = (
        batch(y=np.zeros(4000), night=is_night),
        np.random.default_rng(0).normal(size=4000),
    )
    ours = {"prediction": noise * np.where(is_night, night_error, 96)}
    live = {"prediction": noise * np.where(is_night, 5, 100)}
    assert verdict_of(rows, ours, live, [Errors(NUMBER)], Gate(slices=["night"])).passed == passed


def test_errors_that_last_for_days_widen_the_interval_until_it_holds_the_truth():
    def misses(by_blocks):
        found = (over_time(seed, 0, by_blocks).slices[0].difference for seed in range(20))
        return sum(abs(difference.value) > difference.margin for difference in found)

    assert misses(by_blocks=True) <= 4 < 10 <= misses(by_blocks=False)
    assert not any(over_time(seed, 0.04).passed for seed in range(5))


def test_blocks_of_time_keep_a_moment_together_and_need_several_moments():
    days = np.arange(100.0).repeat(7)
    keys = Resampling.by_time("day", pa.array(days)).keyed(
        batch(day=days, **{ROW_KEY: np.arange(700)})
    )
    blocks = keys[ROW_KEY].to_numpy().reshape(100, 7)
    assert (blocks == blocks[:, :1]).all()
    assert (len(set(blocks[:, 0])), sorted(blocks[:, 0])) == (24, list(blocks[:, 0]))
    assert Resampling.by_time("day", pa.array(days[:21])) == Resampling()
