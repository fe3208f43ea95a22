"""Scores `headrace init` and `headrace run` on the held-out rows of small public image sets."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import click
import numpy as np
from sklearn.linear_model import LogisticRegressionCV

from benchmarks import vision_data
from benchmarks.processes import measure
from benchmarks.running import stage_folder
from pipeline.cli.command import with_terminal
from pipeline.cli.terminal import Terminal
from pipeline.components.runners.results import RunResult
from pipeline.workspace.records.verdict import VERDICT_FILE, Verdict
from trainer_module.training.examples import concatenated
from trainer_module.training.frozen import FrozenExamples
from trainer_module.training.job import JOB_FILE, Job
from trainer_module.training.setup import Setup

_HEADRACE, _NAME = "pipeline.cli.main", "model"


@dataclass(frozen=True)
class Case:
    arrange: Callable[[Path, Path], dict[str, Any]]
    """From the data and a scratch folder to the `data` settings."""
    metric: str
    options: tuple[str, ...] = ()
    """Further options of `headrace init`."""


CASES = {
    "flowers": Case(vision_data.flowers, "accuracy"),
    "flowers_32": Case(partial(vision_data.flowers, side=32), "accuracy"),
    "flowers_embedding": Case(vision_data.flowers, "accuracy", ("--task=embedding",)),
    "donkey_tub": Case(vision_data.donkey_tub, "accuracy"),
    "bccd": Case(vision_data.bccd, "map_50"),
    "bccd_40": Case(vision_data.bccd_40, "map_50"),
    "eolearn_slovenia": Case(vision_data.eolearn_slovenia, "accuracy"),
    "bridge_robot": Case(vision_data.bridge_robot, "psnr"),
}


def row_of(name: str, data: Path, work: Path, overrides: tuple[str, ...], seeds: int) -> str:
    """Runs a case once for each seed, each time in a new root and a new process."""
    case, scores, minutes = CASES[name], [], []
    for seed in range(seeds):
        (folder := work / str(seed)).mkdir(parents=True)
        path = (given := case.arrange(data, folder)).pop("path")
        settings = [f"data.{key}={json.dumps(value)}" for key, value in given.items()]
        options = [f"--set={own}" for own in (*settings, f"train.seed={seed}", *overrides)]
        config = f"{_NAME}.yaml"
        first = measure(_HEADRACE, "init", path, "-o", config, *case.options, *options, cwd=folder)
        second = measure(_HEADRACE, "run", config, "--json", cwd=folder)
        result = RunResult.model_validate_json(second.printed)
        scores.append(result.metrics[case.metric] or 0)
        minutes.append((first.seconds + second.seconds) / 60)
    output = partial(stage_folder, {"name": _NAME}, folder, result)
    constant = Verdict.read(output("Evaluator") / "blessing" / VERDICT_FILE).constant[case.metric]
    probe = linear_probe(Job.read(output("Trainer") / "model_run" / JOB_FILE))
    cells = [name, case.metric, f"{mean(scores):.3f}", ", ".join(f"{s:.3f}" for s in scores)]
    cells += [f"{constant:.3f}", f"{probe:.3f}" if probe else "", f"{mean(minutes):.1f}"]
    return f"| {' | '.join(cells)} |"


def linear_probe(job: Job) -> float | None:
    """Returns the accuracy of logistic regression on a classifier's frozen features, if any."""
    if job.task["type"] != "image_classification" or not job.task["freeze_backbone"]:
        return None
    setup = Setup(job)
    frozen = FrozenExamples(setup.examples, setup.network.frozen_features, 8)
    train, test = (
        concatenated([frozen.load(group).preprocessed for group in frozen.groups(split)])
        for split in ("train", "test")
    )
    probe = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    probe.fit(train["features"], train["label"])
    return float(np.mean(probe.predict(test["features"]) == test["label"]))


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--set", "overrides", multiple=True, help="A setting to give to init.")
@click.option("--seeds", default=3, help="How many times to run each case.")
@click.option("--keep", type=click.Path(path_type=Path), help="A folder to keep the runs in.")
@with_terminal
def main(
    terminal: Terminal,
    data: Path,
    names: tuple[str, ...],
    overrides: tuple[str, ...],
    seeds: int,
    keep: Path | None,
) -> None:
    """DATA has a folder for each set, as docs/scores.md describes."""
    terminal.result("| Data | Metric | Mean | Seeds | Constant | Logistic regression | Minutes |")
    terminal.result("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in names or CASES:
            work = (keep or Path(scratch)).resolve() / name
            terminal.result(row_of(name, data, work, overrides, seeds))


if __name__ == "__main__":
    main()
