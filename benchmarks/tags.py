"""Scores Headrace on tickets with several tags, beside scikit-learn's one-against-rest model."""

import json
import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

from benchmarks.other_learners import words_and_letters
from benchmarks.processes import measure

_THRESHOLDS = np.linspace(0.02, 0.6, 30)


def tickets(questions: Path, seed: int) -> pd.DataFrame:
    """Joins one to three random questions into each ticket. No question is used twice."""
    shuffled = pd.read_csv(questions).sample(frac=1, random_state=seed)
    ends = np.random.default_rng(seed).integers(1, 4, len(shuffled)).cumsum()
    by_ticket = shuffled.groupby(np.searchsorted(ends, np.arange(len(shuffled)), "right"))
    return by_ticket.agg(text=("text", " ".join), tags=("category", lambda own: sorted(set(own))))


def by_headrace(train: pd.DataFrame, new: pd.DataFrame, refit: bool) -> pd.Series:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        train.to_parquet(folder / "train.parquet", index=False)
        new[["text"]].to_parquet(folder / "new.parquet", index=False)
        config = {"name": "tickets", "data": {"path": "train.parquet", "label": "tags"}}
        config |= {} if refit else {"train": {"refit": False}}
        (folder / "tickets.yaml").write_text(json.dumps(config))
        measure("pipeline.cli.main", "run", "tickets.yaml", cwd=folder)
        arguments = ["tickets.yaml", "new.parquet", "-o", "out.parquet"]
        measure("pipeline.cli.main", "predict", *arguments, cwd=folder)
        return pd.read_parquet(folder / "out.parquet")["prediction"]


@click.command()
@click.argument("banking77", type=click.Path(exists=True, path_type=Path))
@click.option("--seed", default=0, help="Decides which questions are joined.")
def main(banking77: Path, seed: int) -> None:
    """BANKING77 is the folder with that set's train.csv and test.csv."""
    train, new = (tickets(banking77 / f"{name}.csv", seed) for name in ("train", "test"))
    encoder = MultiLabelBinarizer().fit(train["tags"])

    def micro_f1(predicted: np.ndarray) -> float:
        return f1_score(encoder.transform(new["tags"]), predicted, average="micro")

    print(f"{len(train):,} tickets to learn from, and {len(new):,} new ones.")
    for name, refit in (("Headrace", True), ("Headrace, with train.refit: false", False)):
        print(
            f"{name}: {micro_f1(encoder.transform(by_headrace(train, new, refit))):.3f}", flush=True
        )
    features = words_and_letters().fit(train["text"])
    known, unknown = (features.transform(own["text"]) for own in (train, new))
    for strength in (1, 10, 100):
        model = OneVsRestClassifier(LogisticRegression(C=strength, solver="liblinear", dual=True))
        chances = model.fit(known, encoder.transform(train["tags"])).predict_proba(unknown)
        best = max(micro_f1(chances >= threshold) for threshold in _THRESHOLDS)
        print(
            f"Logistic regression, C={strength}: {micro_f1(chances >= 0.5):.3f}, "
            f"and {best:.3f} at the threshold that is best on the new tickets",
            flush=True,
        )


if __name__ == "__main__":
    main()
