"""The served ops against the libraries' own predictors."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from trainer_module.learners.trees.boosting import Boosting, Rows
from trainer_module.learners.trees.categories import encode_categories
from trainer_module.learners.trees.graphs import ForestGraph
from trainer_module.tasks.heads.base import Goal
from trainer_module.tasks.tabular.settings import TreeSettings


@settings(max_examples=25, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    booster=st.sampled_from(["lightgbm", "extra_trees", "catboost"]),
    goal=st.sampled_from([Goal("l2"), Goal("binary", output=1), Goal("multiclass", width=3)]),
    leaves=st.sampled_from([2, 9, 200]),
    count=st.sampled_from([1, 7, 65, 1100]),
)
def test_trees_equal_the_librarys(seed, booster, goal, leaves, count):
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(900, 3)).round(1).astype(np.float32)
    tokens = random.integers(1, 9, (900, 1))
    signal = numbers[:, 0] * numbers[:, 1] + tokens[:, 0] % 3 + random.normal(size=900)
    numbers[(signal > 2) & (random.random(900) < 0.5), 1] = np.nan
    cuts = {"binary": [1], "multiclass": [0, 2]}.get(goal.objective)
    target, weights = np.searchsorted(cuts, signal) if cuts else signal, random.uniform(0.5, 2, 900)
    table, encoded = encode_categories(Rows(tokens, target, weights), 9, bool(cuts), np.arange(900))
    train = Rows(np.hstack([numbers, encoded]), target, weights)
    recipe = Boosting(booster, goal, TreeSettings(leaves=leaves, rounds=6), 900, seed, 1)

    # The id 0 is unseen, and 9 stands for a missing category that training lacked.
    new = np.hstack([numbers[random.integers(0, 900, count)], table[random.integers(0, 10, count)]])
    first = recipe.fit(train, None).forest
    for test in random.integers(0, first.columns.size, count) if first.columns.size else ():
        if np.isfinite(threshold := first.thresholds.flat[test]):
            value = np.nextafter(threshold, threshold + np.float32(random.integers(-1, 2)))
            new[random.integers(count), first.columns.flat[test] % new.shape[1]] = value
    new[random.random(new.shape) < 0.1] = np.nan
    held_out = Rows(new, target[random.integers(0, 900, count)], np.ones(count))
    fit = recipe.fit(train, held_out)
    served = ForestGraph(fit.forest, goal.output + goal.width)(tf.constant(new)).numpy()
    assert served[:, goal.output :] == pytest.approx(fit.held_out, abs=1e-5)


def test_trees_without_a_split_and_a_batch_without_rows():
    rows = Rows(np.ones((30, 2), np.float32), np.arange(30.0), np.ones(30))
    graph = ForestGraph(
        Boosting("catboost", Goal("l2"), TreeSettings(), 30, 0, 1).fit(rows, rows).forest, 1
    )
    assert graph(tf.ones([2, 2])).numpy() == pytest.approx(14.5)
    assert graph(tf.ones([0, 2])).shape == (0, 1)
