"""`headrace train` and `headrace evaluate`."""

import json
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pipeline.cli.arguments import SECONDS, CheckedPath
from pipeline.cli.command import json_option, quoted, with_config
from pipeline.cli.run import accept_option, resume_option, run_stages, stage_output
from pipeline.cli.terminal import Terminal
from trainer_module.errors import ConfigError, counted

if TYPE_CHECKING:
    from pipeline.config.loader import Loaded


@click.command()
@json_option
@resume_option
@accept_option
@click.option(
    "--overfit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Try to learn N batches by heart; save nothing.",
)
@with_config
def train(
    terminal: Terminal, loaded: "Loaded", as_json: bool, overfit: int | None, **options: bool
) -> None:
    """Train, and stop before the gate."""
    if overfit:
        _overfit(terminal, loaded, overfit, as_json, options)
    elif result := run_stages(terminal, loaded, "Trainer", **options):
        text = f"Trained {result.model_dir}. Next: headrace run {quoted(loaded)}"
        terminal.result(result.model_dump_json() if as_json else text)


@click.command()
@json_option
@click.option("--version", metavar="N|live", help="Score a version, by default on the test split.")
@click.option("--run", metavar="ID", help="Whose checkpoints to score. The default is the latest.")
@click.option("--step", type=int, help="Which checkpoint. The default is the best.")
@click.option(
    "--checkpoint", type=CheckedPath(exists=True, path_type=Path), help="A checkpoint's folder."
)
@click.option("--split", "splits", multiple=True, help="The default is every validation set.")
@click.option("--watch", is_flag=True, help="Follow a running training to its final step.")
@click.option(
    "--interval",
    type=SECONDS,
    default=10.0,
    show_default=True,
    help="The fewest seconds between two scores.",
)
@click.option(
    "--timeout",
    type=SECONDS,
    default=3600.0,
    show_default=True,
    help="The most seconds to wait for a checkpoint.",
)
@with_config
def evaluate(
    terminal: Terminal,
    loaded: "Loaded",
    as_json: bool,
    version: str | None,
    run: str | None,
    step: int | None,
    checkpoint: Path | None,
    splits: tuple[str, ...],
    watch: bool,
    interval: float,
    timeout: float,
) -> None:
    """Score a checkpoint or a version."""
    from pipeline.leases import in_use
    from pipeline.registry.versions import Registry
    from pipeline.root import Root
    from pipeline.training import evaluation, origins

    config = loaded.require_valid()
    if sum(map(bool, (version, step is not None, checkpoint, watch))) > 1:
        raise ConfigError("Give only one of --version, --step, --checkpoint and --watch.")
    os.environ.pop("TF_CONFIG", None)  # This process is no member of the training's cluster.
    if config.train.device == "multi_worker":
        loaded = loaded.with_config(train=config.train.model_copy(update={"device": "auto"}))
    if version:
        chosen = Registry.of(config).named(version)
        result = run_stages(terminal, loaded, "ExampleGen")
        examples = stage_output(loaded, result, "ExampleGen") / "examples"
        scores = evaluation.score_version(chosen, config, examples, splits or ["test"])
        _show(terminal, {"version": chosen.number}, scores, as_json)
        return

    root = Root.of(config)
    if checkpoint:
        training = origins.training_of_checkpoint(checkpoint)
    elif run:
        training = origins.training_of_run(root, run, "--run")
    else:
        training = evaluation.latest_training(root, wait_seconds=timeout if watch else 0)
    path = None if watch else checkpoint or origins.checkpoint_of(training, step, "--step")

    from pipeline.training.jobs import fetch_inputs, job_of
    from trainer_module.training.checkpoints import Checkpoint
    from trainer_module.training.scoring import CheckpointScorer, follow

    job = job_of(training)
    fetch_inputs(job)
    with in_use(training), in_use(job.examples.parent), in_use(job.transform_graph.parent):
        scorer = CheckpointScorer(job, loaded.config.train, splits)
        for each in [Checkpoint.load(path)] if path else follow(training, interval, timeout):
            _show(terminal, {"step": each.state.step}, scorer.score(each), as_json)


def _overfit(
    terminal: Terminal, loaded: "Loaded", batches: int, as_json: bool, options: dict[str, bool]
) -> None:
    from pipeline.registry.versions import Registry
    from pipeline.training.jobs import job_for
    from pipeline.training.origins import find_origin

    if os.environ.get("TF_CONFIG"):
        raise ConfigError("--overfit runs on one machine. Unset $TF_CONFIG.")
    config, prepared = loaded.config, run_stages(terminal, loaded, "Transform", **options)
    examples = stage_output(loaded, prepared, "ExampleGen") / "examples"
    graph = stage_output(loaded, prepared, "Transform") / "transform_graph"
    origin = find_origin(config, Registry.of(config).live())

    from trainer_module.training.overfit import overfit

    terminal.stage_started("Overfitting")
    found = overfit(job_for(config, examples, graph, origin), batches)
    course = (
        f"from {found.initial_loss:.4g} to {found.final_loss:.4g} in {counted(found.steps, 'step')}"
    )
    if found.collapsed:
        text = f"The loss collapsed, {course}: the model can fit its data."
    else:
        advice = "Check the loss, the learning rate, frozen layers and contradictory labels."
        text = f"The loss did not collapse; it went {course}. {advice}"
    terminal.result(found.model_dump_json() if as_json else text)


def _show(
    terminal: Terminal, subject: dict[str, int], scores: dict[str, Any], as_json: bool
) -> None:
    if as_json:
        finite = {
            s: {k: v if math.isfinite(v) else None for k, v in own.items()}
            for s, own in scores.items()
        }
        terminal.result(json.dumps({**subject, "scores": finite}))
        return
    heading = " ".join(f"{kind} {number}" for kind, number in subject.items())
    for name, own in scores.items():
        values = "  ".join(f"{k} {v:,}" if k == "rows" else f"{k} {v:.4g}" for k, v in own.items())
        terminal.result(f"{heading}  {name}  {values}")
