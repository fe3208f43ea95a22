"""Scores Headrace beside AutoGluon and LightGBM, with their defaults and with two minutes each."""

import csv
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import pandas as pd
from sklearn import metrics

from benchmarks.processes import measure
from pipeline.project.starter import write_taxi_example

ADULT_COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income"
)
TRAIN = {"headrace": {}, "headrace_timed": {"minutes": 2}}
"""The `train` block of each of Headrace's runs."""
PAIRS = (
    ("headrace", "autogluon"),
    ("headrace", "autogluon_best"),
    ("headrace_timed", "autogluon_best"),
)


class Table(NamedTuple):
    name: str
    rows: pd.DataFrame
    label: str
    kind: str = "binary"
    held_out: pd.DataFrame | None = None
    """The default is every fifth row."""


def tables(data: Path, work: Path) -> Iterator[Table]:
    def read(name: str, **options: object) -> pd.DataFrame:
        return pd.read_csv(data / name, **options).rename(columns=str.strip)

    trips = pd.read_csv(write_taxi_example(work / "example" / "taxi.yaml").with_name("trips.csv"))
    hours = read("bike_sharing/hour.csv").drop(
        columns=["casual", "registered", "instant", "dteday"]
    )
    concrete = read("tables/concrete.csv")
    yield Table("concrete", concrete, concrete.columns[-1], "regression")
    yield Table("bank_marketing", read("bank_marketing/bank.csv", sep=";"), "y")
    yield Table("diamond", read("tables/diamond.csv"), "Price", "regression")
    yield Table("satellite", read("tables/satellite.csv"), "Class", "multiclass")
    yield Table("electrical_grid", read("tables/electrical_grid.csv"), "stabf")
    yield Table("employee", read("tables/employee.csv"), "left")
    yield Table("taxi", trips.drop(columns="tips"), "big_tipper")
    yield Table("bike_sharing", hours, "cnt", "regression")
    yield Table("credit", read("tables/credit.csv"), "default")
    adult = read("adult/adult.data", names=ADULT_COLUMNS.split(), skipinitialspace=True)
    yield Table("adult", adult, "income")
    messages = {"sep": "\t", "names": ["label", "text"], "quoting": csv.QUOTE_NONE}
    yield Table("sms_spam", read("sms_spam/SMSSpamCollection", **messages), "label")
    questions = read("banking77/train.csv"), read("banking77/test.csv")
    yield Table("banking77", questions[0], "category", "multiclass", questions[1])


def written(table: Table, folder: Path) -> pd.Series:
    """Returns the held-out rows' labels."""
    is_held = (table.rows.index % 5 == 4) & (table.held_out is None)
    held = table.rows[is_held] if table.held_out is None else table.held_out
    folder.mkdir(parents=True, exist_ok=True)
    table.rows[~is_held].to_csv(folder / "train.csv", index=False)
    held.drop(columns=table.label).to_csv(folder / "new.csv", index=False)
    return held[table.label]


def error_of(truth: pd.Series, output: Path, kind: str) -> float:
    predicted = pd.read_csv(output)
    if kind == "binary":
        return 1 - metrics.roc_auc_score(truth, predicted.iloc[:, -1])
    if kind == "multiclass":
        return 1 - metrics.accuracy_score(truth, predicted["prediction"])
    return metrics.root_mean_squared_error(truth, predicted["prediction"])


def seconds_of(learner: str, python: str, table: Table, folder: Path) -> float:
    """Returns the whole process's time. A result that is already in the folder is reused."""
    if (record := folder / f"{learner}.seconds").exists():
        return float(record.read_text())
    if learner in TRAIN:
        settings = {"data": {"path": "train.csv", "label": table.label}, "train": TRAIN[learner]}
        (folder / "model.yaml").write_text(json.dumps({"name": learner, **settings}))
        seconds = measure("pipeline.cli.main", "run", "model.yaml", cwd=folder).seconds
        words = "predict", "model.yaml", "new.csv", "-o", f"{learner}.csv"
        measure("pipeline.cli.main", *words, cwd=folder)
    else:
        started, script = time.perf_counter(), Path(__file__).with_name("other_learners.py")
        subprocess.run([python, "-I", script, learner, folder, table.label, table.kind], check=True)
        seconds = time.perf_counter() - started
    record.write_text(str(seconds))
    return seconds


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("work", type=click.Path(resolve_path=True, path_type=Path))
@click.option(
    "--autogluon", required=True, help="A Python with autogluon.tabular[lightgbm,catboost,xgboost]."
)
def main(data: Path, work: Path, autogluon: str) -> None:
    """DATA has a folder for each public table. In WORK, an interrupted benchmark goes on."""
    errors, seconds = list[dict[str, float]](), list[dict[str, float]]()
    for table in tables(data, work):
        truth, is_text = written(table, folder := work / table.name), "text" in table.rows
        names = (
            ["headrace", "tfidf"]
            if is_text
            else [*TRAIN, "autogluon", "autogluon_best", "lightgbm"]
        )
        times = {
            name: seconds_of(name, autogluon if "gluon" in name else sys.executable, table, folder)
            for name in names
        }
        found = {name: error_of(truth, folder / f"{name}.csv", table.kind) for name in names}
        cells = (f"{name} {found[name]:.4g} in {times[name]:.0f} s" for name in names)
        print(f"{table.name}, {len(table.rows):,} rows: {'; '.join(cells)}", flush=True)
        if not is_text:
            errors.append(found)
            seconds.append(times)
    for ours, theirs in PAIRS:
        error, time_taken = (
            statistics.geometric_mean(own[ours] / own[theirs] for own in each)
            for each in (errors, seconds)
        )
        print(f"{ours} over {theirs}: {error:.3f} of the error, {time_taken:.2f} of the time")


if __name__ == "__main__":
    main()
