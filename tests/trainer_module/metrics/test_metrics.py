import numpy as np
import pytest
from scipy import special
from sklearn import metrics as reference

from tests.support import batch
from trainer_module.data.dataset import Label
from trainer_module.metrics.base import Scorecard
from trainer_module.metrics.classification import Decisions, Ranking, log_loss
from trainer_module.metrics.regression import Errors

BINARY = Label(name="y", class_counts={"no": 1, "yes": 1})


def score(metrics, rows, outputs, weight=None):
    scorecard = Scorecard(metrics, weight)
    return scorecard.values(scorecard.terms(rows, outputs).total())


@pytest.mark.parametrize(("centre", "spread"), [(0, 2), (-7, 0.05), (0, 9)])
def test_binary_scores_equal_scikit_learn_s_with_weights(centre, spread):
    random = np.random.default_rng(0)
    truth, weight = random.random(3000) < 0.3, random.random(3000)
    probability = special.expit(centre + spread * (truth + random.normal(size=3000)))
    predicted = probability > np.median(probability)
    rows = batch(y=np.where(truth, "yes", "no"), w=weight)
    outputs = {
        "probabilities": np.column_stack([1 - probability, probability]),
        "prediction": np.where(predicted, "yes", "no"),
    }
    found = score([Ranking(BINARY, "yes"), Decisions(BINARY, "yes")], rows, outputs, "w")
    weighted = {"sample_weight": weight}
    assert found["auc"] == pytest.approx(
        reference.roc_auc_score(truth, probability, **weighted), abs=1e-3
    )
    assert found["pr_auc"] == pytest.approx(
        reference.average_precision_score(truth, probability, **weighted), abs=5e-3
    )
    for name in ("accuracy", "precision", "recall", "f1"):
        assert found[name] == pytest.approx(
            getattr(reference, f"{name}_score")(truth, predicted, **weighted)
        )


def test_multi_class_scores_equal_scikit_learn_s():
    random = np.random.default_rng(1)
    classes = np.array(["a", "b", "c"])
    label = Label(name="y", class_counts=dict.fromkeys(classes.tolist(), 1))
    truth, probabilities = random.choice(classes, 500), random.dirichlet([1, 2, 3], 500)
    predicted = classes[probabilities.argmax(axis=1)]
    outputs = {"probabilities": probabilities, "prediction": predicted}
    found = score([Decisions(label, None), log_loss(label)], batch(y=truth), outputs)
    assert found["log_loss"] == pytest.approx(reference.log_loss(truth, probabilities))
    assert found["f1"] == pytest.approx(reference.f1_score(truth, predicted, average="macro"))
    assert found["recall"] == pytest.approx(
        reference.recall_score(truth, predicted, average="macro")
    )


def test_regression_scores_equal_scikit_learn_s_far_from_zero():
    random = np.random.default_rng(2)
    truth = 1e9 + random.normal(size=500)
    predicted = truth + random.normal(size=500) / 2
    found = score([Errors(Label(name="y", mean=1e9))], batch(y=truth), {"prediction": predicted})
    assert found == pytest.approx(
        {
            "rmse": reference.root_mean_squared_error(truth, predicted),
            "mae": reference.mean_absolute_error(truth, predicted),
            "r2": reference.r2_score(truth, predicted),
        }
    )


@pytest.mark.parametrize(
    ("labels", "scores"), [(["yes", "yes"], [0.2, 0.9]), (["no", "yes"], [0.2, np.nan])]
)
def test_auc_is_nan_with_one_class_or_a_nan_score(labels, scores):
    probabilities = np.column_stack([1 - np.array(scores), scores])
    assert np.isnan(
        score([Ranking(BINARY, "yes")], batch(y=labels), {"probabilities": probabilities})["auc"]
    )


def test_the_best_threshold_lies_between_the_classes():
    scores = np.array([0.01, 0.02, 0.03, 0.10, 0.2])
    ranking = Ranking(BINARY, "yes")
    rows = batch(y=["no", "no", "no", "yes", "yes"])
    sums = (
        Scorecard([ranking])
        .terms(rows, {"probabilities": np.column_stack([1 - scores, scores])})
        .total()
    )
    assert 0.04 < ranking.best_f1_threshold(sums) < 0.09
