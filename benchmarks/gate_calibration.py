"""Measures how often the gate rejects, beside two rules that compare only the scores.

It uses simulated models and real retrains.
"""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.gate_simulations import in_classes, in_slices, over_time, verdict_of
from benchmarks.running import run, stage_folder
from pipeline.cli.command import with_terminal
from pipeline.cli.terminal import Terminal
from pipeline.project.starter import write_taxi_example
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.records.verdict import Verdict
from trainer_module.data.dataset import Dataset, row_groups
from trainer_module.metrics.base import Outputs

SIMULATIONS: dict[str, tuple[Callable[..., Any], float]] = {
    "Is equally good, in 50 slices": (in_slices, 0.0),
    "Is 5 points worse in one of them": (in_slices, 0.05),
    "Is equally good, in 50 classes": (in_classes, 0.0),
    "Loses 25 points of recall in one of them": (in_classes, 0.25),
    "Is equally good, with errors that last for days": (over_time, 0.0),
    "Has 3% more of such error": (over_time, 0.03),
}


class Retrains:
    """Models of one table, and the gate's verdict on any two."""

    def __init__(self, name: str, data: dict[str, Any], slices: list[str], work: Path) -> None:
        self._name, self._data, self._work = name, data, work
        self._gate = Gate(slices=[[column] for column in slices])

    def outputs(self, seed: int, without: Iterable[str] = ()) -> Outputs:
        from trainer_module.export.served import ServedModel

        data = {**self._data, "ignore": [*self._data["ignore"], *without]}
        settings = {"name": self._name, "data": data, "train": {"seed": seed}}
        result = run(settings, self._work, last_stage="Trainer")
        examples = stage_folder(settings, self._work, result, "ExampleGen") / "examples"
        self._dataset = Dataset.of_examples(examples)
        (group,) = row_groups(examples, self._dataset.shards_of("test"))
        self._rows = group.load()
        assert result.model_dir
        return ServedModel(result.model_dir).predict(self._rows)

    def verdicts(self, pairs: Iterable[tuple[Outputs, Outputs]]) -> list[Verdict]:
        from trainer_module.tasks.registry import create_task, parse_settings

        metrics = create_task(parse_settings({}), self._dataset).metrics()
        label, time = self._dataset.label, self._data.get("split", {}).get("time")
        return [verdict_of(self._rows, *p, metrics, self._gate, label, time=time) for p in pairs]


def taxi_cases(work: Path, seeds: int) -> Iterator[tuple[str, list[Verdict]]]:
    trips = write_taxi_example(work / "example" / "taxi.yaml").with_name("trips.csv")
    data = {"path": str(trips), "label": "big_tipper", "ignore": ["tips"]}
    taxi = Retrains("taxi", data, ["payment_type", "trip_start_hour", "trip_start_day"], work)
    models = [taxi.outputs(seed) for seed in range(seeds)]
    yield "Is the taxi model with another seed", taxi.verdicts(itertools.permutations(models, 2))


def bike_cases(work: Path, seeds: int, hours: Path) -> Iterator[tuple[str, list[Verdict]]]:
    data = {"path": str(hours), "label": "cnt", "split": {"time": "dteday"}}
    data |= {"ignore": ["casual", "registered", "instant"]}
    bikes = Retrains("bikes", data, ["hr", "weekday", "weathersit"], work)
    worse = [bikes.outputs(seed, without=["weathersit", "hum"]) for seed in range(2)]
    models = [bikes.outputs(seed) for seed in range(seeds)]
    yield "Is the bike model with another seed", bikes.verdicts(itertools.permutations(models, 2))
    yield "Is the bike model, blind to rain", bikes.verdicts(itertools.product(worse, models))


def table_row(case: str, verdicts: Iterable[Verdict]) -> str:
    outcomes = []
    for verdict in verdicts:
        found = [s.difference for s in verdict.slices if s.difference and s.finding != "too small"]
        found += [own.difference for own in verdict.classes if own.difference]
        beyond = [
            d.value > 0.01 * d.live if verdict.lower_is_better else d.value < -0.01 for d in found
        ]
        outcomes.append([not verdict.passed, any(beyond), beyond[0]])
    shares = " | ".join(f"{share:.1%}" for share in np.mean(outcomes, axis=0))
    return f"| {case} | {len(outcomes)} | {shares} |"


@click.command()
@click.option("--trials", default=300, show_default=True, help="Of each simulation.")
@click.option("--seeds", default=8, show_default=True, help="Of each real model.")
@click.option(
    "--bikes", type=click.Path(exists=True, resolve_path=True, path_type=Path), help="hour.csv"
)
@with_terminal
def main(terminal: Terminal, trials: int, seeds: int, bikes: Path | None) -> None:
    lines = ["| The candidate | Repeats | The gate | Points, anywhere | Points, overall |"]
    lines.append("|---" * 5 + "|")
    for case, (simulate, loss) in SIMULATIONS.items() if trials else ():
        lines.append(table_row(case, (simulate(seed, loss) for seed in range(trials))))
    with tempfile.TemporaryDirectory() as scratch:
        real = [taxi_cases(Path(scratch), seeds)] if seeds else []
        real += [bike_cases(Path(scratch), seeds, bikes)] if seeds and bikes else []
        lines += itertools.starmap(table_row, itertools.chain(*real))
    terminal.result("\n".join(lines))


if __name__ == "__main__":
    main()
