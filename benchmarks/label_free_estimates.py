"""Measures whether a classifier's metric can be estimated before its labels arrive.

The monitor's estimate is compared with the guess that the test split's score still holds. LightGBM,
stopped early on an eval split, stands in for the default model.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import lightgbm
import numpy as np
import pandas as pd
from scipy import special, stats

from pipeline.evaluation.gate.calibration import Answers, auc_and_f1, calibrate, estimate

WEEK = 336


@dataclass(frozen=True)
class Scored:
    labels: np.ndarray
    answers: Answers


@dataclass(frozen=True)
class Deployment:
    test: Scored
    windows: dict[str, list[Scored]]
    """The later traffic, as served by the judged model and, in time order, by its refit."""


def all_scores(labels: np.ndarray, answers: Answers, positive: int | None) -> dict[str, np.ndarray]:
    """Returns the metrics that the monitor estimates, and the two that it leaves out."""
    losses = -np.log(answers.probabilities.clip(1e-7))[np.arange(labels.shape[1]), labels]
    others = {"accuracy": (labels == answers.predicted).mean(1), "log_loss": losses.mean(1)}
    return auc_and_f1(labels, answers, positive) | others


def errors(deployments: Iterator[Deployment]) -> pd.DataFrame:
    """Returns both guesses' absolute errors for each window and metric."""
    found = []
    for model, own in enumerate(deployments):
        positive = 1 if own.test.answers.probabilities.shape[1] == 2 else None
        fit = calibrate(own.test.labels, own.test.answers, positive, all_scores)
        assert fit
        at_gate = all_scores(own.test.labels[None], own.test.answers, positive)
        for served, windows in own.windows.items():
            for window in windows:
                true = all_scores(window.labels[None], window.answers, positive)
                for name, (value, margin) in estimate(fit, window.answers, all_scores).items():
                    error = abs((value if name == "log_loss" else min(value, 1)) - true[name][0])
                    unchanged = abs(at_gate[name][0] - true[name][0])
                    found.append((served, name, model, unchanged, error, error <= margin))
    columns = ["served", "metric", "model", "unchanged", "estimate", "covered"]
    return pd.DataFrame(found, columns=columns).dropna()


def summary(found: pd.DataFrame) -> pd.DataFrame:
    """Returns the mean errors, and the estimate's gain with its 95% margin over the models."""
    found = found.assign(gain=found["unchanged"] - found["estimate"])
    keys = ["served", "metric"]
    by_model = found.groupby([*keys, "model"]).mean().groupby(keys)
    margin = stats.t.ppf(0.975, by_model.size() - 1) * by_model["gain"].sem()
    return by_model.mean().assign(margin=margin, models=by_model.size())


def deployed(
    features: pd.DataFrame, labels: np.ndarray, parts: list[np.ndarray], refits: bool
) -> Deployment:
    """Trains a model. `parts` has the row numbers of train, eval, test and then of each window."""
    train, held, test, *windows = parts
    classes = int(labels.max()) + 1
    settings: dict[str, Any] = {"objective": "binary", "num_threads": 1, "verbosity": -1}
    if classes > 2:
        settings |= {"objective": "multiclass", "num_class": classes}

    def dataset(rows: np.ndarray) -> lightgbm.Dataset:
        return lightgbm.Dataset(features.iloc[rows], labels[rows])

    def scored(model: lightgbm.Booster, rows: np.ndarray) -> Scored:
        chances = np.asarray(model.predict(features.iloc[rows], num_threads=1))
        chances = np.c_[1 - chances, chances] if classes == 2 else chances
        return Scored(labels[rows], Answers(chances, chances.argmax(1)))

    stop = lightgbm.early_stopping(10, verbose=False)
    judged = lightgbm.train(settings, dataset(train), valid_sets=[dataset(held)], callbacks=[stop])
    models = {"judged": judged}
    if refits:
        everything = dataset(np.r_[train, held, test])
        models["refitted"] = lightgbm.train(settings, everything, judged.best_iteration)
    served = {name: [scored(model, rows) for rows in windows] for name, model in models.items()}
    return Deployment(scored(judged, test), served)


def in_time_order(
    features: pd.DataFrame, labels: np.ndarray, train: int, window: int, step: int
) -> Iterator[Deployment]:
    """Trains a model every `step` rows. Eval, test and three windows have `window` rows each."""
    for start in range(0, len(labels) - train - 5 * window + 1, step):
        edges = [start, *(start + train + window * np.arange(6))]
        yield deployed(features, labels, list(map(np.arange, edges, edges[1:])), refits=True)


def resampled(table: pd.DataFrame, label: str, columns: list[str]) -> Iterator[Deployment]:
    """Yields random splits, whose windows favour the high or the low values of one column."""
    random, labels = np.random.default_rng(0), pd.factorize(table[label], sort=True)[0]
    features = table.drop(columns=label)
    features = features.astype(dict.fromkeys(features.select_dtypes(object), "category"))
    for _ in range(5):
        *parts, rest = np.split(random.permutation(len(table)), [8_000, 10_000, 12_000])
        for column in columns:
            ranks = table[column].iloc[rest].rank(pct=True).to_numpy()
            for sign in (-1, 1):
                chances = special.softmax(3 * sign * ranks)
                parts.append(random.choice(rest, 2_000, replace=False, p=chances))
        yield deployed(features, labels, parts, refits=False)


def cases(data: Path) -> Iterator[tuple[str, Iterator[Deployment]]]:
    prices = pd.read_csv(data / "electricity/elec.csv")
    rises = prices.pop("class").to_numpy()
    yield "Electricity, windows of a week", in_time_order(prices, rises, 6 * WEEK, WEEK, 3 * WEEK)
    yield "Electricity, windows of 2,000", in_time_order(prices, rises, 6_000, 2_000, 2_000)
    hours = pd.read_csv(data / "bike_sharing/hour.csv")
    features = hours.drop(columns=["instant", "dteday", "casual", "registered", "cnt"])
    for count in (2, 3):
        classes = pd.qcut(hours["cnt"], count, labels=False).to_numpy()
        yield f"Bike sharing, {count} classes", in_time_order(features, classes, 4_320, 720, 720)
    adult = pd.read_csv(data / "adult/adult.data", header=None).add_prefix("column_")
    yield "Adult, resampled", resampled(adult, "column_14", ["column_0", "column_4", "column_12"])
    credit = pd.read_csv(data / "tables/credit.csv")
    yield "Credit, resampled", resampled(credit, "default", ["AGE", "LIMIT_BAL", "PAY_1"])


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    """DATA has electricity/elec.csv, bike_sharing/hour.csv, adult/adult.data, tables/credit.csv."""
    for name, deployments in cases(data):
        print(name, summary(errors(deployments)).round(4).to_string(), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
