"""Times Headrace, stock TFX and a bare script on the same rows, and Headrace's other commands."""

import itertools
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image
from pyarrow import csv

from benchmarks.processes import Measured, dask_workers, measure, peak_gigabytes
from benchmarks.taxi_labels import with_new_labels
from pipeline.project.starter import write_taxi_example

STEPS, BATCH_SIZE = 1_000, 40  # As the stock example has them. It gates on a third of the rows.
SPLIT = {"train": 0.6, "eval": 0.4 - 1 / 3, "test": 1 / 3}
EVAL_STEPS = 150
STOCK_EVAL_CONFIG = """
model_specs { label_key: "tips_xf" preprocessing_function_names: "transform_features" }
slicing_specs {}
metrics_specs { metrics { class_name: "BinaryAccuracy" threshold {
  value_threshold { lower_bound { value: 0.6 } }
  change_threshold { direction: HIGHER_IS_BETTER absolute { value: -1e-10 } }
} } }
"""
MILLION = 1_000_000
NETWORK = {"learners": ["network"]}  # So that the work is the same as stock's.
DATA_STAGES = ("ExampleGen", "StatisticsGen", "SchemaGen", "ExampleValidator", "Transform")
COLUMNS = ("ExampleGen", "StatisticsGen", "Transform", "Trainer", "Evaluator")


class Bench:
    def __init__(self, work: Path, stock_workers: tuple[int, ...]) -> None:
        self.work, self.stock_workers = work, stock_workers
        trips = write_taxi_example(work / "example" / "taxi.yaml").with_name("trips.csv")
        self._trips = pd.read_csv(trips).convert_dtypes()
        self._headrace: dict[int, Measured] = {}
        self._stock: dict[tuple[int, int], Measured] = {}

    def rows(self, count: int, name: str = "", seed: int = 0, is_rich: bool = False) -> Path:
        """The taxi trips, and beyond their number copies with other times, distances and labels."""
        path = self.work / (name or f"{'rich' if is_rich else 'rows'}-{count}") / "data.csv"
        if not path.exists():
            path.parent.mkdir(parents=True)
            random = np.random.default_rng(seed)
            with path.open("wb") as file:
                for start in range(0, count, MILLION):
                    table = self._trips.iloc[
                        np.arange(min(MILLION, count - start)) % len(self._trips)
                    ].copy()
                    if count > len(self._trips):
                        table["trip_start_timestamp"] += random.integers(0, 86_400, len(table))
                        table["trip_miles"] = (
                            table["trip_miles"] + random.random(len(table))
                        ).round(2)
                        table = with_new_labels(table, self._trips, random, is_rich)
                    if not start:
                        file.write((",".join(table.columns) + "\n").encode())
                    rows = pa.Table.from_pandas(table, preserve_index=False)
                    csv.write_csv(rows, file, csv.WriteOptions(include_header=False))
        return path

    def run(
        self, name: str, data: dict[str, Any], *arguments: str, cold: bool = True, **rest: Any
    ) -> Measured:
        train = {"steps": STEPS, "batch_size": BATCH_SIZE}
        task = rest.setdefault("task", NETWORK)
        if task != "image_classification" and "label" not in data and "label_key" not in task:
            data = {**data, "label": "big_tipper", "ignore": ["tips"], "split": SPLIT}
        (self.work / f"{name}.yaml").write_text(
            json.dumps({"name": name, "data": data, "train": train, **rest})
        )
        if cold:
            shutil.rmtree(self.work / "runs" / name, ignore_errors=True)
        return measure(
            "pipeline.cli.main", *arguments or ["run"], f"{name}.yaml", "--json", cwd=self.work
        )

    def headrace(self, count: int) -> Measured:
        if count not in self._headrace:
            self._headrace[count] = self.run(f"taxi-{count}", {"path": str(self.rows(count))})
        return self._headrace[count]

    def stock(self, count: int, workers: int) -> Measured:
        if (count, workers) not in self._stock:
            with tempfile.TemporaryDirectory(dir=self.work) as root:
                given = self.rows(count).parent, root, workers
                self._stock[count, workers] = measure(
                    "benchmarks.stock_taxi", *given, cwd=self.work
                )
        return self._stock[count, workers]


def stage_seconds(measured: Measured) -> dict[str, float]:
    stages = json.loads(measured.printed.splitlines()[-1])["stages"]
    return {stage["name"]: stage["seconds"] for stage in stages}


def table_row(title: str, measured: Measured) -> str:
    seconds = stage_seconds(measured)
    cells = [f"{seconds[name]:.1f}" if seconds else "" for name in COLUMNS]
    return f"| {title} | {' | '.join(cells)} | {measured.seconds:.1f} | {measured.gigabytes:.2f} |"


def end_to_end(bench: Bench, count: int) -> Iterator[str]:
    ours, path = bench.headrace(count), bench.rows(count)
    yield f"| {count:,} rows | {' | '.join(COLUMNS)} | Whole process | Peak GB |"
    yield table_row("Headrace", ours)
    data = {"path": str(path)}
    yield table_row("Again, unchanged", bench.run(f"taxi-{count}", data, cold=False))
    by_default = {"Default learners": bench.run(f"default-{count}", data, task={})}
    if count >= MILLION:
        data = {"path": str(bench.rows(count, is_rich=True))}
        by_default["The same, with a rich signal"] = bench.run(f"rich-{count}", data, task={})
    yield from itertools.starmap(table_row, by_default.items())
    yield table_row(
        "Bare script", measure("benchmarks.bare_taxi", path, STEPS, BATCH_SIZE, cwd=bench.work)
    )
    yield from beside_stock(bench, count, ours, *by_default.values())


def same_module(bench: Bench, count: int) -> Iterator[str]:
    """Runs the stock pipeline's own module, with its steps and its EvalConfig."""
    folder = Path(str(resources.files("tfx") / "examples" / "chicago_taxi_pipeline"))
    (project := bench.work / "module").mkdir(exist_ok=True)
    shutil.copyfile(folder / "taxi_utils_native_keras.py", project / "taxi_utils.py")
    (project / "eval_config.pbtxt").write_text(STOCK_EVAL_CONFIG)
    task = {"type": "tfx", "project_folder": "module", "module_file": "module/taxi_utils.py"}
    task |= {"label_key": "tips_xf", "eval_config": "module/eval_config.pbtxt"}
    split = {**SPLIT, "by": []}  # Row by row, as stock does.
    data = {"path": str(bench.rows(count)), "ignore": ["big_tipper"], "split": split}
    ours = bench.run(
        f"module-{count}", data, task={**task, "eval_steps": EVAL_STEPS}, train={"steps": STEPS}
    )
    yield f"| {count:,} rows | {' | '.join(COLUMNS)} | Whole process | Peak GB |"
    yield table_row("Headrace", ours)
    yield from beside_stock(bench, count, ours)


def beside_stock(bench: Bench, count: int, *ours: Measured) -> Iterator[str]:
    stock = []
    for workers in filter(None, bench.stock_workers):
        stock.append(bench.stock(count, workers))
        yield table_row(f"Stock TFX, workers: {workers}", stock[-1])
    if stock:
        ratios = (f"{min(run.seconds for run in stock) / own.seconds:.1f}" for own in ours)
        yield f"Headrace is {', '.join(ratios)} times as fast as stock."


def ten_million(bench: Bench) -> Iterator[str]:
    one, ten = bench.headrace(MILLION), bench.headrace(10 * MILLION)
    yield table_row("Headrace, 1 million", one)
    yield table_row("Headrace, 10 million", ten)
    time, memory = ten.seconds / one.seconds, ten.gigabytes / one.gigabytes
    yield f"That is {time:.1f} times the time and {memory:.2f} times the memory."


def new_span(bench: Bench) -> Iterator[str]:
    shutil.rmtree(bench.work / "days" / "11", ignore_errors=True)
    seconds = []
    for days in (10, 11):
        for day in range(1, days + 1):
            bench.rows(MILLION, f"days/{day}", seed=day)
        found = bench.run(
            "days", {"path": "days/{SPAN}/*.csv", "window": 10}, "train", cold=days == 10
        )
        seconds.append(sum(stage_seconds(found)[name] for name in DATA_STAGES))
        yield f"Window ending at span {days}: {stage_seconds(found)}"
    yield f"The data stages take {seconds[1] / seconds[0]:.0%} of their cold {seconds[0]:.0f} s."


def loops(bench: Bench) -> Iterator[str]:
    random = np.random.default_rng(0)
    for index in range(600):
        (folder := bench.work / "photos" / str(index % 3)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 255, (240, 320, 3), np.uint8)).save(
            folder / f"{index}.jpg"
        )
    bench.run("loop-tabular", {"path": str(bench.rows(15_000))}, "train", train={"steps": 1})
    bench.run(
        "loop-image", {"path": "photos"}, "train", task="image_classification", train={"steps": 1}
    )
    for name, steps in (("tabular", 300), ("image", 20)):
        found = measure(
            "benchmarks.loop_speed", f"runs/loop-{name}/training/001", steps, cwd=bench.work
        )
        yield f"{name}: {found.printed.strip()}"


def predictions(bench: Bench) -> Iterator[str]:
    bench.headrace(15_000)
    few, many = (
        measure(
            "pipeline.cli.main",
            "predict",
            "taxi-15000.yaml",
            bench.rows(count),
            "-o",
            "out.csv",
            cwd=bench.work,
        )
        for count in (10, MILLION)
    )
    rate = MILLION / (many.seconds - few.seconds)
    yield f"predict: 10 rows {few}; a million {many}; {rate:,.0f} rows a second."


def _cut_up(bench: Bench, parts: int, rows: int, as_spans: bool) -> Iterator[str]:
    whole, folder = bench.rows(parts * rows), bench.work / f"cut-{parts}"
    header, *lines = whole.read_text().splitlines(keepends=True)
    folder.mkdir(exist_ok=True)
    for number in range(parts):
        (folder / f"{number}.csv").write_text("".join([header, *lines[number::parts]]))
    path = str(folder / "{SPAN}.csv" if as_spans else folder)
    one, many = bench.headrace(parts * rows), bench.run(folder.name, {"path": path})
    yield table_row(f"One file of {parts * rows:,} rows", one)
    yield table_row(f"{parts:,} {'spans' if as_spans else 'files'}", many)


def shapes(bench: Bench) -> Iterator[str]:
    for parts, rows, as_spans in ((30, 300, True), (1000, 300, True), (2000, 30, False)):
        yield from _cut_up(bench, parts, rows, as_spans)


def wide(bench: Bench) -> Iterator[str]:
    for count in (100, 1000):
        numbers = np.random.default_rng(0).normal(size=(2000, count)).round(3)
        table = pd.DataFrame(numbers).add_prefix("x").assign(y=numbers[:, 0] + numbers[:, 1] > 0)
        table.to_csv(bench.work / f"wide-{count}.csv", index=False)
        data = {"path": f"wide-{count}.csv", "label": "y"}
        for title, task in (("the network", NETWORK), ("default learners", {})):
            found = bench.run(f"wide-{count}", data, task=task, train={})
            yield table_row(f"{count:,} columns, {title}", found)


def on_dask(bench: Bench) -> Iterator[str]:
    for count in (1, 2):
        with dask_workers(count, bench.work) as (address, workers):
            options = {"runner": "DaskRunner", "dask_client_address": address}
            data = {"path": str(bench.rows(10 * MILLION))}
            yield table_row(
                f"Dask workers: {count}", bench.run("dask", data, beam={"options": options})
            )
            yield f"Each worker's peak: {[round(peak_gigabytes(w.pid), 2) for w in workers]} GB"


CASES: dict[str, Callable[[Bench], Iterator[str]]] = {
    "small": lambda bench: end_to_end(bench, 15_000),
    "million": lambda bench: end_to_end(bench, MILLION),
    "module": lambda bench: same_module(bench, 15_000),
    "module_million": lambda bench: same_module(bench, MILLION),
    "ten_million": ten_million,
    "hundred_million": lambda bench: iter(
        [table_row("100 million", bench.headrace(100 * MILLION))]
    ),
    "span": new_span,
    "shapes": shapes,
    "files": lambda bench: _cut_up(bench, 20_000, 30, as_spans=False),
    "wide": wide,
    "dask": on_dask,
    "loop": loops,
    "predict": predictions,
}


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option(
    "--stock-workers", multiple=True, default=(1, 2), help="The modes to try. 0 leaves stock out."
)
@click.option(
    "--keep", type=click.Path(path_type=Path, resolve_path=True), help="A folder to work in."
)
def main(cases: tuple[str, ...], stock_workers: tuple[int, ...], keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(keep or Path(scratch), stock_workers)
        for case in cases or CASES:
            for line in CASES[case](bench):
                print(line, flush=True)


if __name__ == "__main__":
    main()
