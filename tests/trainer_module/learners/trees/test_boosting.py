"""Folds that the libraries would refuse."""

import numpy as np
import pytest

from trainer_module.learners.trees.boosting import Boosting, Rows
from trainer_module.tasks.heads.base import Goal
from trainer_module.tasks.tabular.settings import TreeSettings

FEATURES = np.linspace(-1, 1, 200, dtype=np.float32)[:, None]
POSITIVE, ONES, ZEROS = (FEATURES[:, 0] > 0).astype(int), np.ones(200), np.zeros(200)


def scores(booster, objective, train, held_out):
    boosting = Boosting(booster, Goal(objective), TreeSettings(rounds=30), 200, 0, 1)
    return boosting.fit(Rows(FEATURES, *train), Rows(FEATURES, *held_out)).held_out[:, 0]


@pytest.mark.parametrize("objective", ["poisson", "tweedie"])
@pytest.mark.parametrize(("held_out", "mean"), [(POSITIVE * 2.0, 0.5), (ZEROS, 1)])
def test_a_fold_of_zeros_predicts_the_mean_of_all_rows(objective, held_out, mean):
    found = scores("lightgbm", objective, (ZEROS, ONES), (held_out, ONES))
    assert np.exp(found) == pytest.approx(mean, rel=1e-4)


@pytest.mark.parametrize("booster", ["lightgbm", "extra_trees", "catboost"])
def test_held_out_rows_without_weight_are_scored_but_stop_nothing(booster):
    found = scores(booster, "binary", (POSITIVE, ONES), (POSITIVE, ZEROS))
    assert found[0] < -1 < 1 < found[-1]


@pytest.mark.parametrize("booster", ["lightgbm", "catboost"])
@pytest.mark.parametrize(("weights", "mean"), [(ZEROS, 0.5), (POSITIVE * 1.0, 1)])
def test_rows_without_weight_teach_nothing(booster, weights, mean):
    found = scores(booster, "l2", (POSITIVE * 1.0, weights), (POSITIVE * 1.0, ONES))
    assert found == pytest.approx(mean, abs=1e-4)


@pytest.mark.parametrize("booster", ["lightgbm", "catboost"])
def test_a_few_rows_that_are_told_apart_perfectly_are_not_boosted_for_ever(booster):
    rows = Rows(FEATURES, POSITIVE, ONES)
    boosting = Boosting(booster, Goal("binary"), TreeSettings(), 200, 0, 1)
    found = boosting.fit(rows, rows.taken(np.r_[:20, 180:200]))
    assert found.rounds == len(found.forest.leaf_counts) < 250
    assert abs(found.held_out).min() > 4
