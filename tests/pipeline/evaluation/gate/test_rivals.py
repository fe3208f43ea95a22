"""A candidate is also held against the best earlier version, and the live one as it is served."""

import re

import numpy as np
import pandas as pd
import pytest

from benchmarks.gate_simulations import ACCURACY, NUMBER
from pipeline.evaluation.gate.refits import is_trial_due
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.rivals import BEST, SERVED_LIVE, Rivals
from pipeline.evaluation.gate.rules import judge
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.project import releasing
from pipeline.registry.best_version import best_before
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.config.loader import load
from tests.support import TINY_TREES, Project, batch
from trainer_module.data.dataset import ROW_KEY, Column, Dataset
from trainer_module.metrics.base import Scorecard

pytestmark = pytest.mark.slow

ROWS = 20_000
GATE = Gate(floors={"accuracy": 0.5})


def judged(ours, live, rivals, **others):
    """Each model is given as its accuracy."""
    random, card = np.random.default_rng(0), Scorecard([ACCURACY])
    luck, keys = random.random(ROWS), random.integers(2**63, size=ROWS, dtype=np.uint64)
    dataset = Dataset(columns=[Column(name="y", type="number", role="label")], label=NUMBER)

    def against(accuracy):
        other = LiveOutputs(np.ones(ROWS, bool), {"is_right": luck < accuracy}, NUMBER)
        rows, outputs = batch(y=luck, **{ROW_KEY: keys}), {"is_right": luck < ours}
        return Tallier(dataset, card, (), Resampling()).tally(rows, outputs, None, other)

    tally = against(live)
    tally.rivals = {name: against(accuracy) for name, accuracy in others.items()}
    return judge(tally, GATE, card, 2, rivals)


@pytest.mark.parametrize(("best", "passed"), [(0.908, True), (0.92, False)])
def test_a_small_loss_passes_unless_it_adds_up(best, passed):
    verdict = judged(0.9, 0.905, Rivals("live", "best", 1), **{BEST: best})
    assert (verdict.passed, verdict.best_model) == (passed, "best")
    assert passed or re.search("worse than version 1's.*cannot add up", verdict.reasons[0])


def test_a_candidate_that_beats_both_becomes_the_best():
    assert judged(0.93, 0.9, Rivals("live", "best", 1), **{BEST: 0.92}).best_model == ""


def test_the_served_live_model_has_its_own_score_and_must_be_matched():
    verdict = judged(0.9, 0.88, Rivals(), **{SERVED_LIVE: 0.93})
    assert "live as served 0.9" in verdict.summary
    assert not verdict.passed and "the served live model" in verdict.reasons[0]


@pytest.mark.parametrize(("served", "is_due"), [(0.9, False), (0.93, True)])
def test_a_candidate_that_will_be_refitted_gets_a_trial_instead(served, is_due):
    verdict = judged(0.9, 0.88, Rivals(will_refit=True), **{SERVED_LIVE: served})
    assert (verdict.passed, is_trial_due(verdict, GATE)) == (True, is_due)


def test_a_loss_to_a_model_that_the_old_split_flatters_says_so():
    assert "the split has changed" in judged(0.7, 0.99, Rivals(live_is_flattered=True)).reasons[-1]
    assert judged(0.99, 0.7, Rivals(live_is_flattered=True)).passed


def routing(products, wrong, seed):
    """The first `wrong` products are labelled with another team."""
    teams = [f"team {(number + (number < wrong)) % 3}" for number in products]
    size = np.random.default_rng(seed).normal(size=len(products)).round(4)
    return pd.DataFrame({"product": [f"p{n}" for n in products], "size": size, "team": teams})


def test_losses_over_several_pushes_stop_and_a_promotion_accepts_them(tmp_path):
    data = {"files": {"train": "data.csv", "test": "test.csv"}, "label": "team"}
    project = Project(tmp_path, data=data, task=TINY_TREES, train={})
    tested = [*np.arange(3).repeat(22), *(3 + np.arange(3934) % 9)]
    project.write(routing(tested, 0, seed=1), "test.csv")

    def run(wrong):
        project.write(routing(np.arange(600) % 12, wrong, seed=0))
        return project.run()

    assert [run(wrong).verdict for wrong in (0, 1)] == ["pushed", "pushed"]
    assert best_before(project.registry.versions()).number == 1
    run(2)
    result = run(3)
    assert result.verdict == "rejected" and "losses cannot add up" in result.reasons[-1]
    releasing.promote(load(project.path), "The teams have changed.", None)
    assert best_before(project.registry.versions()) is None
