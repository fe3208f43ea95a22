"""Trains the learners that Headrace is compared with.

It runs as a separate script, so that AutoGluon can have its own environment. Its arguments are the
learner, a folder with train.csv and new.csv, the label, and the label's kind.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd


def autogluon(train: pd.DataFrame, new: pd.DataFrame, label: str, kind: str, **how: Any) -> object:
    from autogluon.tabular import TabularPredictor

    metric = {"binary": "roc_auc", "multiclass": "accuracy", "regression": "rmse"}[kind]
    with tempfile.TemporaryDirectory() as scratch:
        model = TabularPredictor(label, kind, metric, f"{scratch}/model", verbosity=0)
        model.fit(train, excluded_model_types=["NN_TORCH", "FASTAI"], **how)
        return model.predict_proba(new).iloc[:, 1] if kind == "binary" else model.predict(new)


def autogluon_best(train: pd.DataFrame, new: pd.DataFrame, label: str, kind: str) -> object:
    return autogluon(train, new, label, kind, presets="best_quality", time_limit=120)


def lightgbm(train: pd.DataFrame, new: pd.DataFrame, label: str, kind: str) -> object:
    from lightgbm import LGBMClassifier, LGBMRegressor

    both = pd.concat([train.drop(columns=label), new])
    both = both.astype(dict.fromkeys(both.select_dtypes("object"), "category"))
    both.columns = [f"c{index}" for index in range(both.shape[1])]
    model = (LGBMRegressor if kind == "regression" else LGBMClassifier)(verbosity=-1)
    model.fit(both[: len(train)], train[label])
    rest = both[len(train) :]
    return model.predict_proba(rest)[:, 1] if kind == "binary" else model.predict(rest)


def words_and_letters() -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_union(words, letters)


def tfidf(train: pd.DataFrame, new: pd.DataFrame, label: str, kind: str) -> object:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    model = make_pipeline(words_and_letters(), LogisticRegression(C=10, max_iter=300))
    model.fit(train["text"], train[label])
    return (
        model.predict_proba(new["text"])[:, 1] if kind == "binary" else model.predict(new["text"])
    )


def main(name: str, place: str, label: str, kind: str) -> None:
    train, new = (pd.read_csv(Path(place, f"{part}.csv")) for part in ("train", "new"))
    predicted = globals()[name](train, new, label, kind)
    pd.DataFrame({"prediction": predicted}).to_csv(Path(place, f"{name}.csv"), index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
