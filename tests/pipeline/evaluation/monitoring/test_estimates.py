import numpy as np
import pyarrow as pa
import pytest
from scipy import special

from pipeline.evaluation.gate.calibration import (
    Answers,
    LabelledAnswers,
    auc_and_f1,
    calibrate,
    estimate,
)
from pipeline.evaluation.gate.tally import Tally
from trainer_module.data.dataset import ROW_KEY, Label
from trainer_module.metrics.base import Scorecard
from trainer_module.tasks.tabular.settings import TabularSettings


def label_of(classes):
    return Label(name="y", class_counts=dict.fromkeys("abcd"[:classes], 1))


def traffic(seed, classes, spread, slope=1, weight=1, favour=1, rows=2000):
    """The model is overconfident by `slope`, overrates class 0 by `weight`, and decides for that
    class by `favour`, as a threshold or costs would. A small `spread` makes the rows hard."""
    random, first = np.random.default_rng(seed), np.arange(classes) == 0
    logits = random.normal(0, spread, (rows, classes))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    chances = special.softmax(slope * logits + np.log(weight) * first, axis=1)
    return labels, Answers(chances, (chances * np.where(first, favour, 1)).argmax(axis=1))


@pytest.mark.parametrize(("classes", "positive"), [(2, 0), (2, 1), (4, None)])
@pytest.mark.parametrize("model", [{}, {"slope": 3}, {"weight": 20}, {"favour": 9}])
def test_the_estimate_follows_a_move_to_harder_rows(classes, positive, model):
    fit = calibrate(*(test := traffic(0, classes, 3, **model)), positive)
    labels, answers = traffic(1, classes, 1, **model)
    found, before = estimate(fit, answers), auc_and_f1(test[0][None], test[1], positive)
    assert set(found) == ({"f1", "auc"} if classes == 2 else {"f1"})
    for name, [true] in auc_and_f1(labels[None], answers, positive).items():
        assert before[name][0] - true > 0.1
        assert found[name][0] == pytest.approx(true, abs=0.04)


def test_the_interval_covers_about_as_often_as_it_says():
    covered = []
    for seed in range(100):
        fit = calibrate(*traffic(seed, 2, 1.2, slope=2, rows=300), 1)
        labels, answers = traffic(seed + 100, 2, 1, slope=2, rows=300)
        true, found = auc_and_f1(labels[None], answers, 1), estimate(fit, answers)
        covered += [abs(value - true[name][0]) <= margin for name, (value, margin) in found.items()]
    assert 0.88 < np.mean(covered) < 0.99


@pytest.mark.parametrize(("classes", "positive"), [(2, "a"), (2, "b"), (4, None)])
def test_the_scores_are_those_of_the_gate(classes, positive):
    label, (labels, answers) = label_of(classes), traffic(0, classes, 1, favour=3)
    labels[:20] = classes  # A class that the model never learned.
    names = np.array([*label.classes, "new"], object)
    outputs = {
        "prediction": names[answers.predicted],
        "probabilities": answers.probabilities.round(1),
    }
    card = Scorecard(TabularSettings(positive=positive).metrics(label))
    gate = card.values(card.terms(pa.record_batch({"y": names[labels]}), outputs).merged().total())
    place, answers = positive and label.classes.index(positive), Answers.of(outputs, label)
    for name, (value, _) in estimate(calibrate(labels, answers, place), answers).items():
        assert value == pytest.approx(gate[name])


def test_too_few_rows_or_one_class_give_no_calibration():
    assert calibrate(*traffic(0, 2, 1, rows=99), 1) is None
    assert calibrate(np.zeros(2000, int), traffic(0, 2, 1)[1], 1) is None


@pytest.mark.parametrize("chances", [None, [[np.nan, 0.5]], [[0.2, 0.3, 0.5]], [[[0.5, 0.5]]]])
def test_outputs_without_a_probability_for_each_class_are_no_answers(chances):
    outputs = {"probabilities": np.array(chances)} if chances else {}
    assert Answers.of({"prediction": np.array(["a"], object), **outputs}, label_of(2)) is None


def test_the_sample_comes_from_all_batches_in_any_order():
    def tally(name, seed):
        keys = np.random.default_rng(seed).integers(2**63, size=4000, dtype=np.uint64)
        names = np.full(4000, name, object)
        outputs = {"prediction": names, "probabilities": np.full((4000, 2), 0.5)}
        rows = pa.record_batch({"y": names, ROW_KEY: keys})
        return Tally(answers=LabelledAnswers.of(rows, outputs, label_of(2)))

    tallies = [tally("a", 0), Tally(), tally("b", 1)]
    one, other = (Tally.merged(own).answers for own in (tallies, tallies[::-1]))
    assert one.labels.tolist() == other.labels.tolist() == one.answers.predicted.tolist()
    assert np.bincount(one.labels) == pytest.approx([2500, 2500], abs=150)
