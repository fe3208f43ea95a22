"""`task.costs`: its forms, its metric, and the decisions that it leads to, without a pipeline."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import special

from headrace_common.errors import ConfigError
from pipeline.workspace.config.loader import load
from tests.estimators import LINEAR, Fitted
from tests.support import Project, customers
from tests.trainer_module.tasks.test_heads import (
    ANGLE,
    CELLS,
    LATE,
    LOST,
    PLAN,
    TAGS,
    outputs_of,
    scores_of,
    task_for,
)
from trainer_module.data.dataset import Label
from trainer_module.estimators.storing import MANIFEST_FILE
from trainer_module.export.deciding import store_decision
from trainer_module.export.runtime import ModelError
from trainer_module.metrics.base import Scorecard
from trainer_module.tasks.heads.decisions import cheapest_threshold

TWO = {"false_positive": 10, "false_negative": 200}
MATRIX = {"a": {"b": 4, "c": 0.5}, "c": {"a": 30, "b": 20, "c": 2}}
DENSE = np.array([[0, 4, 0.5], [1, 0, 1], [30, 20, 2]])
EVEN = Label(name="fate", class_counts={"stays": 51, "goes": 49})


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ("{false_positive: 10}", "task.costs.false_negative: is required"),
        (
            "{false_positive: 0, false_negative: 1}",
            "false_positive: expected a number greater than 0",
        ),
        ("{false_positive: 1, false_negative: .inf}", "task.costs.false_negative: expected"),
        ("{false_positive: 1, false_negativ: 1}", 'Did you mean "false_negative"'),
        ("{a: {b: -1}}", "task.costs.a.b: expected a number of at least 0"),
        ("{a: {b: 1}, b: 3}", "task.costs.b: expected a block of settings"),
        ("5", "task.costs: expected a block of settings"),
    ],
)
def test_a_bad_value_is_named(tmp_path, costs, message):
    with pytest.raises(ConfigError, match=message):
        load(Project(tmp_path).path, [f"task.costs={costs}"]).require_valid()


@pytest.mark.parametrize(
    ("labels", "costs", "problem"),
    [
        ([ANGLE], TWO, "needs classes"),
        ([PLAN], TWO, "need two classes"),
        ([PLAN], {"a": {"d": 1}}, 'no class "d"'),
        ([LATE], {"no": {"yes": 0}}, '"yes" is the cheapest answer whatever'),
        ([TAGS], MATRIX, "no matrix"),
        ([EVEN], TWO, "about equally common"),
    ],
)
def test_costs_must_fit_the_label(labels, costs, problem):
    task = task_for(*labels, costs=costs)
    assert problem in str(list(task.settings.label_problems(task.label)))


@pytest.mark.parametrize(
    ("labels", "costs", "scores", "cost"),
    [
        ([LATE], TWO, [[0, -4], [0, -2], [0, -4]], 210),
        ([LATE], {"yes": {"no": 200}, "no": {"yes": 10}}, [[0, -4], [0, -2], [0, -4]], 210),
        ([PLAN], MATRIX, [[0, 0, 9], [0, 9, 0], [0, 9, 0]], 6),
        ([TAGS], TWO, [[-2, -2, -4], [-4, -4, -2], [-4, 0, -4]], 220),
        ([LATE, LOST], TWO, [[0, -4, 0, 0], [0, -2, 0, 0], [0, -4, 0, 0]], 220),
        ([LATE, ANGLE], TWO, [[0, -4, 0], [0, -2, 0], [0, -4, 0]], 210),
    ],
)
def test_the_cost_is_the_mean_for_each_row(labels, costs, scores, cost):
    task, rows = task_for(*labels, costs=costs), pa.record_batch(CELLS)
    names = task.scorecard().names
    assert not list(task.settings.label_problems(task.label))
    assert names == list(task.settings.metric_names_for(task.label))
    assert names[0] == ("nrmse" if ANGLE in labels else "cost")
    assert scores_of(task, rows, outputs_of(task, scores))["cost"] == pytest.approx(cost / 3)


def test_weights_count_in_the_cost_and_in_its_curve():
    task = task_for(LATE, costs={"yes": {"no": 200, "yes": 5}, "no": {"yes": 10}})
    rows = pa.record_batch({"late": ["yes", "no", "yes"], "w": [1.0, 2.0, 5.0]})
    card = Scorecard(task.metrics(), "w")
    totals = card.terms(rows, outputs_of(task, [[0, -4], [0, -2], [0, 3]])).total()
    assert card.value("cost", totals) == pytest.approx((200 + 20 + 25) / 8)
    (curve,) = card.charts(totals)[0].series
    assert np.interp([0, 0.05, 1], curve.x, curve.y) * 8 == pytest.approx([50, 245, 1200])


@pytest.mark.parametrize(
    "weights",
    [{}, {"class_weights": "balanced"}, {"class_weights": "balanced", "calibrated": False}],
)
def test_the_class_with_the_least_expected_cost_is_served(weights):
    scores = np.random.default_rng(0).normal(0, 3, (500, 3))
    true = outputs_of(task_for(PLAN, **weights | {"calibrated": True}), scores)["probabilities"]
    task = task_for(PLAN, costs=MATRIX, **weights)
    outputs, cheapest = outputs_of(task, scores), (true @ DENSE).argmin(axis=1)
    assert outputs["prediction"].tolist() == [b"abc"[n : n + 1] for n in cheapest]
    assert task.served_costs().cheapest(outputs["probabilities"]).tolist() == cheapest.tolist()


def test_the_threshold_moves_only_on_evidence():
    def chosen(seed, shift, rows):
        random = np.random.default_rng(seed)
        odds = random.normal(-2.5, 2, rows)
        truth = random.random(rows) < special.expit(odds)
        return cheapest_threshold(special.expit(odds + shift), truth, np.ones(rows), 0.1, 0.1)

    assert sum(chosen(seed, 0, 500) == 0.1 for seed in range(20)) >= 17
    assert special.logit(chosen(0, 2, 5000)) == pytest.approx(special.logit(0.1) + 2, abs=0.4)


def test_the_threshold_follows_the_weights_of_the_rows():
    random = np.random.default_rng(0)
    chances = special.expit(random.normal(0, 2, 5000))
    truth = random.random(5000) < chances
    found = cheapest_threshold(chances, truth, np.where(truth, 1.0, 9.0), 0.1, 0.1)
    assert found == pytest.approx(0.5, abs=0.1)


def test_a_stated_threshold_wins_and_the_costs_still_score():
    task = task_for(LATE, costs=TWO, threshold=0.3)
    assert (task.calibrate([]), task.scorecard().names[0]) == ({"threshold": 0.3}, "cost")


def test_the_charts_show_the_lift_and_the_calibration_of_many_classes():
    task, is_top = task_for(LATE), np.arange(1000) >= 900
    rows = pa.record_batch({"late": np.where(is_top, "yes", "no")})
    card, scores = task.scorecard(), np.c_[np.zeros(1000), np.linspace(-5, 5, 1000)]
    charts = {c.title: c for c in card.charts(card.terms(rows, outputs_of(task, scores)).total())}
    assert charts["Lift"].series[0].y == pytest.approx([10, 10, 10, 5, 10 / 3, 2])
    card, rows = (task := task_for(PLAN)).scorecard(), pa.record_batch({"plan": [*"aaab"]})
    outputs = outputs_of(task, np.log([[0.6, 0.3, 0.1]] * 4))
    (line,) = card.charts(card.terms(rows, outputs).total())[-1].series
    assert [*line.x, *line.y] == pytest.approx([0.6, 0.75])


def test_an_estimator_takes_new_costs_only_if_its_signature_holds(tmp_path):
    table = customers().assign(churn=lambda own: np.array([*"abc"])[own["visits"] // 5 % 3])
    fitted = Fitted(tmp_path, LINEAR, table.astype({"churn": object}))
    settings = fitted.fitter.task.settings.model_copy(update={"costs": {"a": {"b": 1.5}}})
    before = fitted.outputs()
    store_decision(fitted.folder, settings, {})
    after, costs = fitted.outputs(), 1 - np.eye(3) + 0.5 * np.outer([1, 0, 0], [0, 1, 0])
    cheapest = (after["probabilities"] @ costs).argmin(axis=1)
    assert after["prediction"].tolist() == [b"abc"[n : n + 1] for n in cheapest]
    assert (after["prediction"] != before["prediction"]).any()
    with (fitted.folder / MANIFEST_FILE).open("a") as manifest:
        manifest.write(" ")
    with pytest.raises(ModelError, match="is not loaded"):
        store_decision(fitted.folder, settings, {})
