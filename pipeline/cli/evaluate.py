"""`headrace evaluate`."""

from pathlib import Path
from typing import Any

import click

from pipeline.cli.arguments import SECONDS, CheckedPath
from pipeline.cli.command import json_option, with_config
from pipeline.cli.terminal import Terminal
from pipeline.project import evaluating
from pipeline.project.results import Scores
from pipeline.workspace.config.loader import LoadedConfig


@click.command()
@json_option
@click.option("--version", metavar="N|live", help="Score this version on the current data.")
@click.option("--run", metavar="ID", help="Score a checkpoint of this run, not of the latest.")
@click.option("--step", type=int, help="Score the checkpoint of this step, not the best one.")
@click.option(
    "--checkpoint",
    type=CheckedPath(exists=True, path_type=Path),
    help="Score the checkpoint in this folder.",
)
@click.option(
    "--split",
    "splits",
    multiple=True,
    help="A split to score. The default is test for a version, and every validation set for a "
    "checkpoint.",
)
@click.option("--watch", is_flag=True, help="Score each new checkpoint of a running training.")
@click.option(
    "--interval",
    type=SECONDS,
    default=10.0,
    show_default=True,
    help="With --watch, the fewest seconds between two scores.",
)
@click.option(
    "--timeout",
    type=SECONDS,
    default=3600.0,
    show_default=True,
    help="With --watch, the most seconds to wait for a checkpoint.",
)
@with_config
def evaluate(terminal: Terminal, loaded: LoadedConfig, as_json: bool, **options: Any) -> None:
    """Score a training checkpoint or a pushed version.

    Without options, this scores the best checkpoint of the latest training.
    """
    for found in evaluating.evaluate(loaded, **options):
        terminal.result(found.model_dump_json(exclude_unset=True) if as_json else _lines(found))


def _lines(found: Scores) -> str:
    heading = f"version {found.version}" if found.version else f"step {found.step}"
    lines = []
    for split, own in found.scores.items():
        values = [f"{name} {_shown(value)}" for name, value in own.items()]
        whose = [f"(of {found.scores_of[split]})"] if found.scores_of else []
        lines.append("  ".join([heading, split, *values, *whose]))
    return "\n".join(lines)


def _shown(value: float | None) -> str:
    if value is None:
        return "nan"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
