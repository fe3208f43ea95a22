"""No model passes that gives every row the same answer, and a good one is told what it lacks."""

import numpy as np
import pytest

from pipeline.evaluation.gate.comparison import within_range
from pipeline.evaluation.gate.constants import constant_answers, constant_outputs
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.rules import judge
from pipeline.evaluation.gate.tallier import Tallier
from pipeline.workspace.config.gate import Gate
from tests.support import Project, batch, customers
from trainer_module.data.dataset import ROW_KEY, Column, Dataset, Label
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.classification import Decisions
from trainer_module.metrics.regression import Errors
from trainer_module.task_settings import TaskSettings

FLOWERS = Label(name="y", class_counts={"daisy": 60, "rose": 50, "tulip": 40})
NUMBER = Label(name="y")


def judged(truth, predicted, constant, label, answers=(), groups=None, **gate):
    keys = np.random.default_rng(0).integers(2**63, size=len(truth), dtype=np.uint64)
    rows = batch(y=truth, **{ROW_KEY: keys if groups is None else keys[groups]})
    column = Column(name="y", type="category" if label.classes else "number", role="label")
    scorecard = Scorecard([Decisions(label, None) if label.classes else Errors(label)])
    kind = object if label.classes else float
    ours, own = ({"prediction": np.array(v, kind)} for v in (predicted, [constant] * len(truth)))
    tallier = Tallier(Dataset(columns=[column], label=label), scorecard, (), Resampling())
    tally = tallier.tally(rows, ours, own, None, constant_outputs(answers, own, ours))
    return judge(tally, Gate(**gate), scorecard, None)


@pytest.mark.parametrize("gate", [{}, {"floors": {"accuracy": 0.5}}])
def test_a_model_that_names_the_test_rows_commonest_class_is_rejected(gate):
    truth = np.repeat(["daisy", "rose", "tulip"], [10, 30, 160])
    verdict = judged(truth, ["tulip"] * 200, "daisy", FLOWERS, [{"prediction": "tulip"}], **gate)
    assert not verdict.passed
    assert any('predicts "tulip" for every test row' in reason for reason in verdict.reasons)
    assert judged(truth, truth, "daisy", FLOWERS, [{"prediction": "tulip"}], **gate).passed


def test_one_row_of_another_class_does_not_make_a_constant_a_model():
    truth = np.repeat(["daisy", "rose", "tulip"], [10, 30, 160])
    predicted = ["daisy", *["tulip"] * 199]
    assert not judged(truth, predicted, "daisy", FLOWERS, [{"prediction": "tulip"}]).passed


def test_a_lucky_level_with_noise_does_not_beat_the_constant():
    truth, noise = np.random.default_rng(0).normal([[10], [0]], [[1], [0.1]], (2, 400))
    assert not judged(truth, 10 + noise, 0.0, NUMBER).passed
    assert judged(truth, truth + noise, 0.0, NUMBER).passed
    flat = judged(truth, np.full(400, 10), 0.0, NUMBER, ceilings={"rmse": 5})
    assert "the same number for every test row" in flat.reasons[0]


def test_a_good_model_on_two_groups_is_told_the_cause_and_the_remedy():
    random = np.random.default_rng(0)
    truth = random.normal(size=200) * np.repeat([1, 4], 100)
    predicted = truth + random.normal(0, 0.3, 200)
    (reason,) = judged(truth, predicted, 0.0, NUMBER, groups=np.arange(200) // 100).reasons
    assert reason.startswith("inconclusive") and "2 independent groups; add more groups" in reason


def test_the_constants_are_the_best_for_the_test_rows(tmp_path):
    data = {"files": {"train": "data.csv", "test": "test.csv"}, "label": "plan"}
    project = Project(tmp_path, customers(), data=data)
    test = customers(100, seed=1).assign(plan=np.repeat(["basic", "plus", "pro"], [10, 70, 20]))
    project.write(test, "test.csv")
    project.run(through="ExampleGen")
    examples = project.output("ExampleGen", "examples")
    (answer,) = constant_answers(
        examples, Dataset.of_examples(examples).label, TaskSettings(), False
    )
    assert answer["prediction"] == "plus"
    assert sorted(answer["probabilities"]) == pytest.approx([0.1, 0.2, 0.7])


@pytest.mark.parametrize(
    ("score", "margin", "metric", "expected"),
    [
        (0.9, 1.645 * 0.03, "accuracy", (0.8396, 0.9393)),  # Wilson's interval for 90 of 100.
        (1.0, 0.0, "accuracy", (100 / 103, 1.0)),
        (0.5, 2.0, "rmse", (0.0, 2.5)),
        (0.9, 0.3, "r2", (0.6, 1.0)),
        (7.0, 1.0, "accuracy", (6.0, 8.0)),
    ],
)
def test_an_interval_stays_in_the_metric_s_range(score, margin, metric, expected):
    assert within_range(score, margin, metric, 100) == pytest.approx(expected, abs=1e-4)


def test_the_constant_for_a_future_number_has_the_average_quantiles():
    model = {"prediction": np.array([1.0, 3.0]), "quantile_0.9": np.array([4.0, 6.0])}
    (constant,) = constant_outputs((), {"prediction": np.zeros(2)}, model)
    assert constant["quantile_0.9"].tolist() == [5, 5]
