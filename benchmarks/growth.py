"""Measures the cost of ten times the usual images, runs, versions or logged predictions."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.processes import Measured, measure
from pipeline.project import releasing, running
from pipeline.workspace.config.loader import load

TABLE = """
name: model
data: {path: rows.csv, label: y, ignore: [id]}
task: {learners: [network]}
train: {steps: 100}
gate: {tolerance: 0.2}
monitor: {id: id}
"""
IMAGES = "{name: model, data: {path: photos}, task: image_classification, train: {steps: 20}}"

Costs = Iterator[tuple[str, Measured]]


def headrace(folder: Path, command: str, *arguments: object) -> tuple[str, Measured]:
    return command, measure("pipeline.cli.main", command, "model.yaml", *arguments, cwd=folder)


def write_rows(path: Path, count: int) -> None:
    numbers = np.random.default_rng(count).normal(size=(count, 10)).round(3)
    table = pd.DataFrame(numbers).add_prefix("x").assign(y=numbers[:, 0] + numbers[:, 1] > 0)
    table.to_csv(path, index_label="id")


def push_a_model(folder: Path) -> None:
    (folder / "model.yaml").write_text(TABLE)
    write_rows(folder / "rows.csv", 2_000)
    headrace(folder, "run")


def images(folder: Path, count: int) -> Costs:
    random = np.random.default_rng(0)
    for index in range(count):
        (own := folder / "photos" / f"kind{index % 3}").mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(0, 255, (24, 32, 3), np.uint8))
        coarse.resize((320, 240)).save(own / f"{index}.jpg")
    (folder / "model.yaml").write_text(IMAGES)
    yield headrace(folder, "train")


def history(folder: Path, count: int) -> Costs:
    """Runs that change nothing, and rollbacks, leave full records and take little time."""
    push_a_model(folder)
    headrace(folder, "run", "--set=train.seed=1")
    loaded = load(folder / "model.yaml", ["train.seed=1"])
    for _ in range(count - 2):
        running.run(loaded, "local", resume=False, accept_data=False)
    for index in range(count - 2):
        releasing.rollback(loaded, str(1 + index % 2), "to add a version", hold=False)
    yield headrace(folder, "run", "--set=train.seed=2")
    for command in ("runs", "versions", "lineage"):
        yield headrace(folder, command)
    yield headrace(folder, "gc", "--dry-run")


def predictions(folder: Path, count: int) -> Costs:
    push_a_model(folder)
    write_rows(folder / "served.csv", count)
    yield headrace(folder, "predict", "served.csv", "-o", "scored.parquet")
    yield headrace(folder, "monitor", "--labels", "served.csv")


AXES: dict[str, tuple[Callable[[Path, int], Costs], int]] = {
    "images": (images, 2_000),
    "history": (history, 30),
    "predictions": (predictions, 300_000),
}


@click.command()
@click.argument("axes", nargs=-1, type=click.Choice(list(AXES)))
def main(axes: tuple[str, ...]) -> None:
    for axis in axes or AXES:
        costs, usual = AXES[axis]
        for count in (usual, 10 * usual):
            with TemporaryDirectory() as folder:
                for command, measured in costs(Path(folder), count):
                    print(f"{axis}, {count:,}: {command} takes {measured}", flush=True)


if __name__ == "__main__":
    main()
