"""Compares ways to choose a threshold for costs, on a table whose label has two classes.

    python -m benchmarks.thresholds TABLE LABEL POSITIVE

Each model's out-of-fold probabilities are computed once. A threshold is then chosen on a random
tenth of the rows, as on an eval split, and costed on the others. The figures are the percentages by
which it costs more than the best threshold in hindsight.
"""

import argparse

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import StratifiedKFold, TunedThresholdClassifierCV, cross_val_predict
from sklearn.naive_bayes import GaussianNB

from trainer_module.tasks.heads.decisions import cheapest_threshold

FALSE_NEGATIVES = (20, 5, 1)
"""The costs of a false negative that are tried. A false positive costs 1."""
DRAWS = 15
MODELS = {
    "boosted trees": LGBMClassifier(n_estimators=80, learning_rate=0.05, num_leaves=12, verbose=-1),
    "logistic": LogisticRegression(),
    "forest": RandomForestClassifier(30, max_samples=0.5, random_state=0),
    "overfitted trees": LGBMClassifier(n_estimators=120, learning_rate=0.25, verbose=-1),
    "balanced logistic": LogisticRegression(class_weight="balanced"),
    "naive Bayes": GaussianNB(),
}


class Stored(ClassifierMixin, BaseEstimator):
    """A fitted classifier whose only feature is its probability."""

    def fit(self, chances: np.ndarray, truth: np.ndarray) -> "Stored":
        self.classes_ = np.array([False, True])
        return self

    def predict_proba(self, chances: np.ndarray) -> np.ndarray:
        return np.hstack([1 - chances, chances])


def cost(truth: np.ndarray, flagged: np.ndarray, false_negative: float) -> float:
    return float(np.where(truth, false_negative * ~flagged, flagged).mean())


def excess(chances: np.ndarray, truth: np.ndarray, false_negative: float) -> np.ndarray:
    """Returns the excess cost of the Bayes threshold, of scikit-learn's and of Headrace's."""
    random, even, found = np.random.default_rng(0), 1 / (1 + false_negative), []
    scorer = make_scorer(cost, greater_is_better=False, false_negative=false_negative)
    for _ in range(DRAWS):
        some, rest = np.split(random.permutation(len(truth)), [len(truth) // 10])
        given = chances[some, None], truth[some]
        tuned = TunedThresholdClassifierCV(
            Stored().fit(*given), scoring=scorer, cv="prefit", refit=False
        )
        ours = cheapest_threshold(chances[some], truth[some], np.ones(len(some)), even, even)
        each = even, tuned.fit(*given).best_threshold_, ours
        found.append([cost(truth[rest], chances[rest] >= own, false_negative) for own in each])
    cuts = np.quantile(chances, np.linspace(0, 1, 500))
    least = min(cost(truth, chances >= cut, false_negative) for cut in cuts)
    return 100 * (np.mean(found, axis=0) / least - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("table", "label", "positive"):
        parser.add_argument(name)
    given = parser.parse_args()
    table = pd.read_csv(given.table, sep=None, engine="python")
    truth = (table.pop(given.label).astype(str) == given.positive).to_numpy()
    features = pd.get_dummies(table).astype(float)
    features = ((features - features.mean()) / features.std()).fillna(0)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    print(f"{'':20}{'Bayes':>10}{'sklearn':>10}{'Headrace':>10}")
    for name, model in MODELS.items():
        chances = cross_val_predict(
            model, features.to_numpy(), truth, cv=folds, method="predict_proba"
        )
        means = np.mean([excess(chances[:, 1], truth, own) for own in FALSE_NEGATIVES], axis=0)
        print(f"{name:20}" + "".join(f"{mean:10.1f}" for mean in means))


if __name__ == "__main__":
    main()
