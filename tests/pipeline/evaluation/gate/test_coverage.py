"""The gate's rule on the coverage of an interval, on simulated errors."""

import numpy as np
import pyarrow as pa
import pytest

from pipeline.evaluation.gate.coverage import covers_what_it_promises
from pipeline.evaluation.gate.evidence import Evidence, Rival
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.workspace.config.gate import Gate
from tests.support import batch
from trainer_module.data.dataset import ROW_KEY, Dataset, Label, Shard
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.objectives import metrics_for

LABEL = Label(name="y")
SCORECARD = Scorecard(metrics_for(LABEL, None, [0.1, 0.9]))
NOISE = np.random.default_rng(0).normal(size=3000)


def check(truth, ends, eval_rows=1500, keys=None, by_time=False, live=None, refit=False, **gate):
    each = np.arange(len(truth))
    rows = batch(y=truth, day=each * 1.0, **{ROW_KEY: np.uint64(each if keys is None else keys)})

    def outputs(low, high):
        return {
            "prediction": each * 0.0,
            "quantile_0.1": each * 0.0 + low,
            "quantile_0.9": each * 0.0 + high,
        }

    shards = [Shard(split="eval", source="data", file="", rows=eval_rows)]
    resampling = Resampling.by_time("day", pa.array(each * 1.0)) if by_time else Resampling()
    tallier = Tallier(Dataset(columns=[], label=LABEL, shards=shards), SCORECARD, (), resampling)
    tally = tallier.tally(
        rows, outputs(*ends), None, live and LiveOutputs(each >= 0, outputs(*live), LABEL)
    )
    evidence = Evidence(
        tally, Gate(**gate), SCORECARD, Rival.LIVE, "the live model", will_refit=refit
    )
    return next(covers_what_it_promises(evidence), None)


@pytest.mark.parametrize(
    ("end", "words"), [(1.28, "agrees with"), (0.95, "clearly below"), (2.5, "far above")]
)
def test_an_interval_that_is_too_narrow_or_far_too_wide_is_rejected(end, words):
    found = check(NOISE, (-end, end))
    assert found.passed == (end == 1.28)
    assert f"{words} the promised 0.8" in found.reason


def test_a_small_eval_split_explains_a_shortfall():
    found = check(NOISE, (-0.95, 0.95), eval_rows=40)
    assert (found.passed, found.is_conclusive) == (True, False)


@pytest.mark.parametrize("group", [1, 200])
def test_sound_intervals_are_seldom_rejected_on_few_rows_or_groups(group):
    random, count = np.random.default_rng(0), 60 if group == 1 else 10
    rejected = 0
    for _ in range(60):
        held_out, truth = (random.normal(size=n).repeat(group) for n in (count // 2, count))
        ends = np.quantile(held_out, [0.1, 0.9], method="weibull")
        rejected += not check(truth, ends, len(held_out), np.arange(len(truth)) // group).passed
    assert rejected <= 1


def test_labels_on_an_end_do_not_make_an_interval_too_wide():
    assert check(np.float64(NOISE > 2), (0, 0)).passed


def test_over_time_a_spell_of_misses_is_weaker_evidence_than_steady_ones():
    spell = NOISE + 9 * (np.arange(len(NOISE)) < 1500)
    assert check(spell, (-1.28, 1.28), by_time=True).passed
    assert not check(
        np.random.default_rng(0).permutation(spell), (-1.28, 1.28), by_time=True
    ).passed


def test_over_time_the_rule_leaves_a_way_forward():
    def passes(end, drift=0, **more):
        return check(NOISE + drift, (-end, end), by_time=True, **more).passed

    assert [passes(1.28, drift=3), passes(1.28, drift=3, refit=True)] == [False, True]
    assert [passes(0.9), passes(0.5, refit=True), passes(4, refit=True)] == [True, False, False]
    assert [passes(0.3, live=(-0.2, 0.2)), passes(0.3, live=(-1, 1))] == [True, False]


def test_a_floor_replaces_the_rule():
    assert check(NOISE, (-0.5, 0.5), floors={"coverage": 0.3}) is None
