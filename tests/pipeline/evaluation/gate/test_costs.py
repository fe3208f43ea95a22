"""The gate's rules for a task with costs."""

import numpy as np
import pytest
from scipy import special

from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.rules import judge
from pipeline.evaluation.gate.tallier import LiveOutputs, Tallier
from pipeline.workspace.config.gate import Gate
from tests.support import batch
from trainer_module.data.dataset import ROW_KEY, Column, Dataset, Label
from trainer_module.metrics.base import Scorecard
from trainer_module.task_settings import SupervisedSettings

RANDOM = np.random.default_rng(0)
ODDS, NOISE = RANDOM.normal(-3, 2, 6000), RANDOM.normal(0, 2, 6000)
TRUTH = np.where(RANDOM.random(6000) < special.expit(ODDS), "yes", "no")
TWO = {"false_positive": 10, "false_negative": 200}


def said(odds, threshold):
    yes = special.expit(odds)
    prediction = np.where(yes >= threshold, "yes", "no").astype(object)
    return {"prediction": prediction, "probabilities": np.c_[1 - yes, yes]}


def verdict(ours, live, truth=TRUTH, costs=TWO, constant=None, **gate):
    label = Label(name="y", class_counts=dict.fromkeys(sorted(set(truth)), 1))
    card = Scorecard(SupervisedSettings(costs=costs).metrics(label))
    dataset = Dataset(columns=[Column(name="y", type="category", role="label")], label=label)
    rows = batch(y=truth, **{ROW_KEY: np.arange(len(truth), dtype="u8")})
    rival = live and LiveOutputs(np.ones(len(truth), bool), live, label)
    tally = Tallier(dataset, card, (), Resampling()).tally(rows, ours, constant, rival)
    return judge(tally, Gate(**gate), card, 1 if live else None)


@pytest.mark.parametrize("metric", [None, "auc"])
def test_a_cheaper_model_passes_although_its_f1_is_worse(metric):
    cheap, usual = said(ODDS, 1 / 21), said(ODDS, 0.3)
    found = verdict(cheap, usual, metric=metric)
    assert found.metrics["f1"] < found.slices[0].live["f1"] - 0.1
    assert found.passed
    assert not verdict(usual, cheap, metric=metric).passed
    assert not verdict(cheap, usual, metric=metric, class_tolerance=0.05).passed


def test_the_same_model_may_follow_new_costs_unless_it_is_clearly_dearer():
    live = said(ODDS, 1 / 21)
    found = verdict(said(ODDS, 1 / 14), live)
    assert (found.slices[0].difference.value > 0, found.passed) == (True, True)
    assert not verdict(said(ODDS + NOISE / 100, 1 / 14), live).passed


def test_a_worse_ranking_does_not_win_by_its_threshold():
    found = verdict(said(ODDS + NOISE, 1 / 21), said(ODDS, 0.5))
    assert found.slices[0].finding == "better"
    assert found.reasons[0].startswith("the probabilities' auc")


def test_a_floor_on_another_metric_does_not_excuse_losing_to_a_constant():
    def passes(threshold, **gate):
        return verdict(said(ODDS, threshold), None, constant=said(ODDS * 0, 0), **gate).passed

    assert passes(1 / 21, floors={"auc": 0.7})
    assert not passes(0.6, floors={"auc": 0.7})
    assert passes(0.6, ceilings={"cost": 50})


def test_a_doubtful_lead_over_the_constant_is_enough_to_replace_a_dearer_model():
    barely, everybody = said(ODDS, special.expit(np.sort(ODDS)[1:3].mean())), said(ODDS * 0, 0)
    assert not verdict(barely, None, constant=everybody).passed
    assert verdict(barely, said(ODDS, 0.9), constant=everybody).passed


def test_classes_that_costs_send_to_others_are_no_swap():
    truth, names = np.repeat(range(4), [900, 100, 900, 100]), np.array([*"abcd"], object)
    costs = {"b": {"a": 100}, "d": {"c": 100}}

    def outputs(predicted, likeliest):
        return {"prediction": names[predicted], "probabilities": np.eye(4)[likeliest]}

    cautious = outputs(truth | 1, truth)
    assert verdict(cautious, cautious, names[truth], costs).passed
    swapped = verdict(cautious, outputs(truth | 1, truth ^ 2), names[truth], costs)
    assert "changed meaning" in swapped.reasons[0]
