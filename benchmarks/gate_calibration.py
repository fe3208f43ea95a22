"""How often the gate and two point rules reject: in a simulation, and on taxi retrains."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import numpy as np
import pyarrow as pa

from benchmarks.running import run, stage_folder
from pipeline.cli.command import with_terminal
from pipeline.cli.terminal import Terminal
from pipeline.config.gate import Gate
from pipeline.gate.rules import judge
from pipeline.gate.tally import CANDIDATE, LIVE, RIVAL, Tally
from pipeline.gate.verdict import Verdict
from pipeline.starter import write_taxi_example
from trainer_module.dataset import ROW_KEY, Dataset, row_groups
from trainer_module.metrics.base import Mean, Scorecard
from trainer_module.metrics.sums import Sums

SLICES, ROWS, DISAGREEMENT = 50, 2_000, 0.1
ACCURACY = Scorecard([Mean("accuracy", lambda _, outputs: outputs["is_right"])])


def verdict_of(
    rows: pa.RecordBatch, ours: Sums, live: Sums, gate: Gate, scorecard: Scorecard
) -> Verdict:
    tally = Tally()
    for model, terms in ((CANDIDATE, ours), (RIVAL, ours), (LIVE, live)):
        tally.add(model, rows, terms, gate.slices)
    return judge(tally, gate, scorecard, live_version=1)


def simulated(seed: int, drop: float) -> Verdict:
    """The models are equally good, but for a drop in the candidate's accuracy in one slice."""
    random, slices = np.random.default_rng(seed), np.arange(SLICES).repeat(ROWS)
    keys = random.integers(2**63, size=len(slices), dtype=np.uint64)
    rows = pa.RecordBatch.from_pydict({"slice": slices, ROW_KEY: keys})
    draw, both_right = random.random(len(rows)), random.random(len(rows)) < 0.9
    only_live = draw < (DISAGREEMENT + drop * (slices == 0)) / 2
    ours, live = (
        ACCURACY.terms(rows, {"is_right": np.where(draw < DISAGREEMENT, alone, both_right)})
        for alone in (~only_live, only_live)
    )
    return verdict_of(rows, ours, live, Gate(slices=[["slice"]], floors={"accuracy": 0}), ACCURACY)


def taxi_retrains(work: Path, seeds: int) -> Iterator[Verdict]:
    """Every ordered pair of models that differ only in their seed."""
    from trainer_module.served import ServedModel
    from trainer_module.tasks.registry import create_task, parse_settings

    trips = write_taxi_example(work / "example" / "taxi.yaml").with_name("trips.csv")
    data, terms = {"path": str(trips), "label": "big_tipper", "ignore": ["tips"]}, []
    for seed in range(seeds):
        settings = {"name": "taxi", "data": data, "train": {"seed": seed}}
        result = run(settings, work, last_stage="Trainer")
        examples = stage_folder(settings, work, result, "ExampleGen") / "examples"
        dataset = Dataset.of_examples(examples)
        (group,) = row_groups(examples, dataset.shards_of("test"))
        rows, scorecard = group.load(), create_task(parse_settings({}), dataset).scorecard()
        assert result.model_dir
        terms.append(scorecard.terms(rows, ServedModel(result.model_dir).predict(rows)))
    gate = Gate(
        slices=[["payment_type"], ["trip_start_hour"], ["trip_start_day"]], floors={"auc": 0}
    )
    return (verdict_of(rows, *pair, gate, scorecard) for pair in itertools.permutations(terms, 2))


def shares_rejected(verdicts: Iterable[Verdict]) -> str:
    outcomes = []
    for verdict in verdicts:
        found = [s.difference for s in verdict.slices if s.difference and s.finding != "too small"]
        beyond = [difference.value < -difference.tolerance for difference in found]
        outcomes.append([not verdict.passed, any(beyond), beyond[0]])
    return " | ".join(
        [f"{len(outcomes)}", *(f"{share:.1%}" for share in np.mean(outcomes, axis=0))]
    )


@click.command()
@click.option("--trials", default=300, show_default=True)
@click.option("--seeds", default=8, show_default=True, help="Of the taxi model.")
@with_terminal
def main(terminal: Terminal, trials: int, seeds: int) -> None:
    lines = ["| Case | Trials | The gate | Points, by slice | Points, overall |", "|---" * 5 + "|"]
    for case, drop in (("Equally good", 0.0), ("5 points worse in one slice", 0.05)):
        lines.append(f"| {case} | {shares_rejected(simulated(n, drop) for n in range(trials))} |")
    with tempfile.TemporaryDirectory() as scratch:
        lines.append(
            f"| Taxi, another seed | {shares_rejected(taxi_retrains(Path(scratch), seeds))} |"
        )
    terminal.result("\n".join(lines))


if __name__ == "__main__":
    main()
