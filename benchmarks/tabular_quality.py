"""The default tabular model beside scikit-learn's histogram gradient boosting, on equal splits."""

import statistics
import tempfile
from pathlib import Path
from typing import Any

import click
import pandas as pd
from sklearn import ensemble, metrics

from benchmarks.running import run, stage_folder
from pipeline.cli.command import with_terminal
from pipeline.cli.terminal import Terminal
from pipeline.project.starter import write_taxi_example
from trainer_module.dataset import Dataset

SEEDS = (0, 1, 2)
ADULT_COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income"
)


def tables(data: Path, work: Path) -> dict[str, dict[str, Any]]:
    trips = write_taxi_example(work / "example" / "taxi.yaml").with_name("trips.csv")
    return {
        "taxi": {"path": str(trips), "label": "big_tipper", "ignore": ["tips"]},
        "adult": {
            "files": {"train": f"{data}/adult/adult.data", "test": f"{data}/adult/adult.test"},
            "columns": ADULT_COLUMNS.split(),
            "label": "income",
            "label_map": {">50K.": ">50K", "<=50K.": "<=50K"},
        },
        "bank_marketing": {"path": f"{data}/bank_marketing/bank.csv", "label": "y"},
        "bike_sharing": {
            "path": f"{data}/bike_sharing/hour.csv",
            "label": "cnt",
            "ignore": ["casual", "registered", "instant", "dteday"],
        },
    }


def boosting_score(examples: Path, seed: int) -> float:
    """At its defaults, fitted on `train` and scored on `test`."""
    dataset = Dataset.of_examples(examples)
    frames = [pd.read_parquet(examples / s.file).assign(__split__=s.split) for s in dataset.shards]
    table = pd.concat(frames, ignore_index=True)
    features = table[[column.name for column in dataset.features()]].copy()
    for column in dataset.features():
        features[column.name] = features[column.name].astype(
            "category" if column.type == "category" else float
        )
    label, is_test = table[dataset.label.name], table["__split__"] == "test"
    classes = dataset.label.classes
    kind = (
        ensemble.HistGradientBoostingClassifier
        if classes
        else ensemble.HistGradientBoostingRegressor
    )
    model = kind(categorical_features="from_dtype", random_state=seed)
    is_train = table["__split__"] == "train"
    model.fit(features[is_train], label[is_train])
    if not classes:
        return metrics.root_mean_squared_error(label[is_test], model.predict(features[is_test]))
    if len(classes) > 2:
        return model.score(features[is_test], label[is_test])
    return metrics.roc_auc_score(label[is_test], model.predict_proba(features[is_test])[:, 1])


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@with_terminal
def main(terminal: Terminal, data: Path) -> None:
    """DATA has the folders adult, bank_marketing and bike_sharing, as UCI publishes them."""
    lines = ["| Table | Metric | Headrace | Range | Boosting | Difference |", "|---" * 6 + "|"]
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for name, table in tables(data, work).items():
            ours, theirs = [], []
            for seed in SEEDS:
                settings = {"name": name, "data": table, "train": {"seed": seed}}
                result = run(settings, work, last_stage="Evaluator")
                metric = "auc" if "auc" in result.metrics else "rmse"
                ours.append(result.metrics[metric] or float("nan"))
                examples = stage_folder(settings, work, result, "ExampleGen") / "examples"
                theirs.append(boosting_score(examples, seed))
            mean, reference = statistics.mean(ours), statistics.mean(theirs)
            gap = f"{mean - reference:+.4f}" if metric == "auc" else f"{mean / reference - 1:+.1%}"
            spread = f"{min(ours):.4g} to {max(ours):.4g}"
            lines.append(f"| {name} | {metric} | {mean:.4g} | {spread} | {reference:.4g} | {gap} |")
    terminal.result("\n".join(lines))


if __name__ == "__main__":
    main()
