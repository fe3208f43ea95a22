"""Scores each image and sequence task on the held-out rows of a small public set."""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from ruamel.yaml import YAML

from benchmarks import vision_data
from benchmarks.running import run, stage_folder
from pipeline.cli.command import with_terminal
from pipeline.cli.terminal import Terminal
from pipeline.project.starter import bundled
from pipeline.workspace.config.document import Document
from pipeline.workspace.records.verdict import VERDICT_FILE, Verdict
from trainer_module.train_settings import TrainSettings
from trainer_module.training.checkpoints import Checkpoint, Checkpoints
from trainer_module.training.job import JOB_FILE, Job
from trainer_module.training.scoring import CheckpointScorer


@dataclass(frozen=True)
class Case:
    example: str
    arrange: Callable[..., dict[str, Any]]
    """From the data and a scratch folder to the `data` settings."""
    metric: str
    target: str


CASES = {
    "flowers": Case("image_classification", vision_data.flowers, "accuracy", "0.88"),
    "donkey_tub": Case("driving", vision_data.donkey_tub, "accuracy", "0.75"),
    "bccd": Case("detection", vision_data.bccd, "map_50", "0.75"),
    "flowers_embedding": Case("embedding", vision_data.flowers, "accuracy", "untrained + 0.08"),
    "eolearn_slovenia": Case("segmentation", vision_data.eolearn_slovenia, "accuracy", "0.93"),
    "bridge_robot": Case("video_prediction", vision_data.bridge_robot, "psnr", "above constant"),
}
# "Every fifth" may start at the first or at the fifth, and on sets this small that matters.
CASES |= {
    f"{name}_b": replace(CASES[name], arrange=partial(CASES[name].arrange, first=4))
    for name in ("flowers", "flowers_embedding", "bridge_robot")
}


def measure(name: str, data: Path, work: Path, overrides: tuple[str, ...], split: str) -> str:
    case = CASES[name]
    document = Document("", YAML(typ="safe").load(bundled(f"examples/{case.example}.yaml")))
    document.values |= {"name": name, "data": case.arrange(data, work), "gate": {}}
    document.override(["train.keep_every_hours=24", *overrides])  # That keeps step 0.
    settings, started = document.values, time.perf_counter()
    result = run(settings, work, "Evaluator" if split == "test" else "Trainer")
    minutes = (time.perf_counter() - started) / 60
    record = json.loads(
        (stage_folder(settings, work, result, "Trainer") / "stage.json").read_text()
    )
    training = Path(record["details"]["training"])
    scorer = CheckpointScorer(Job.read(training / JOB_FILE), TrainSettings(), [split])
    untrained, score = (
        scorer.score(Checkpoint.load(Checkpoints(training).path(step)))[split][case.metric]
        for step in (0, record["details"]["exported_step"])
    )
    constant = ""
    if split == "test":
        verdict = Verdict.read(
            stage_folder(settings, work, result, "Evaluator") / "blessing" / VERDICT_FILE
        )
        score, constant = verdict.metrics[case.metric] or 0, f"{verdict.constant[case.metric]:.3f}"
    cells = [name, case.metric, f"{score:.3f}", case.target, constant, f"{untrained:.3f}"]
    return f"| {' | '.join(cells)} | {minutes:.1f} |"


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--set", "overrides", multiple=True, help="Override a setting of the examples.")
@click.option("--split", default="test", help="Use eval while tuning.")
@click.option("--keep", type=click.Path(path_type=Path), help="A folder to keep the runs in.")
@with_terminal
def main(
    terminal: Terminal,
    data: Path,
    names: tuple[str, ...],
    overrides: tuple[str, ...],
    split: str,
    keep: Path | None,
) -> None:
    """DATA has a folder for each set, as docs/scores.md describes."""
    terminal.result("| Data | Metric | Score | Target | Constant | Untrained | Minutes |")
    terminal.result("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in names or CASES:
            terminal.result(measure(name, data, (keep or Path(scratch)) / name, overrides, split))


if __name__ == "__main__":
    main()
