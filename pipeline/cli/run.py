"""`headrace run`, `submit`, `train` and `schema`."""

import shlex
from pathlib import Path

import click

from headrace_common.errors import counted
from pipeline.cli.arguments import CheckedPath
from pipeline.cli.command import REJECTED, json_option, with_config
from pipeline.cli.terminal import Terminal
from pipeline.components.runners.results import RunResult
from pipeline.project import releasing, running
from pipeline.registry.versions import Version
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.config.submission import SeenOrNot
from trainer_module.training.job import Overfit

resume_option = click.option(
    "--resume",
    is_flag=True,
    help="Continue from the last checkpoint even though the data, settings or code changed.",
)
accept_option = click.option(
    "--accept-data",
    is_flag=True,
    help="Accept data that breaks the schema or the live model. The version records this.",
)


@click.command()
@json_option
@resume_option
@accept_option
@click.option(
    "--on",
    type=click.Choice(["local", "vertex"]),
    default="local",
    show_default=True,
    help="Where the pipeline runs.",
)
@with_config
def run(terminal: Terminal, loaded: LoadedConfig, as_json: bool, on: str, **options: bool) -> int:
    """Train a model, and push it if it passes the gate.

    The gate compares the new model with your thresholds and with the live model. A pushed model
    becomes the live one. Stages whose inputs have not changed are reused, and an interrupted
    training resumes. With push.trial or push.approve, the model is staged instead.

    The exit code is 2 for a bad config, 3 if the data is refused, and 4 if the model is rejected.
    """
    result = running.run(loaded, on, **options)
    return announce(result, terminal, loaded, as_json) if result else 0


@click.command()
@json_option
@accept_option
@click.option(
    "--test-rows",
    type=click.Choice(["unseen", "seen"]),
    help="State whether the model has learned from the test rows. This is not needed if they are "
    "in files of their own. A model that has seen them can only become the first version.",
)
@with_config
@click.argument("model", type=CheckedPath())
def submit(
    terminal: Terminal,
    loaded: LoadedConfig,
    model: str,
    as_json: bool,
    accept_data: bool,
    test_rows: SeenOrNot | None,
) -> int:
    """Judge a model that was trained elsewhere, and push it if it passes the gate.

    MODEL is an ONNX file, a SavedModel, or a serving folder that TFX has pushed to. The config's
    data must have test rows that the model has not learned from.

    The exit code is 2 for a bad config or a model that does not fit the data, 3 if the data is
    refused, and 4 if the model is rejected.
    """
    result = running.submit(loaded, model, test_rows, accept_data)
    return announce(result, terminal, loaded, as_json)


def announce(
    result: RunResult,
    terminal: Terminal,
    loaded: LoadedConfig,
    as_json: bool,
    is_watched: bool = False,
) -> int:
    """Prints the verdict, and returns the exit code."""
    if result.verdict == "pushed":
        text = f"Pushed version {result.version}. Next: {after_a_push(result, loaded)}"
    elif result.verdict == "staged":
        then = releasing.after_staging(loaded, result.run, is_watched)
        text = f"Staged: {result.reasons[0]}.\nNext: {then}"
    elif result.verdict == "unchanged":
        text = f"Unchanged: {result.reasons[0]}."
    else:
        text = "\n".join(["Rejected, so nothing was pushed:", *(f"  {r}" for r in result.reasons)])
        text += f"\nNext: {loaded.command('report')} --run {shlex.quote(result.run)}"
    terminal.say(f"  Report: {result.report}")
    if as_json:
        terminal.say(text)
    terminal.result(result.model_dump_json() if as_json else text)
    return REJECTED if result.verdict == "rejected" else 0


def after_a_push(result: RunResult, loaded: LoadedConfig) -> str:
    """A model is served, unless it has learned from a Donkey Car and belongs on that."""
    layout = Version(result.model_dir).layout if result.model_dir else None
    if layout and layout.format == "donkey_tub":
        return f"{loaded.command('export')} --to tflite -o pilot.tflite"
    return loaded.command("serve")


@click.command()
@json_option
@resume_option
@accept_option
@click.option(
    "--overfit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Only test that the network can fit N batches. No model is saved.",
)
@with_config
def train(
    terminal: Terminal, loaded: LoadedConfig, as_json: bool, overfit: int | None, **options: bool
) -> None:
    """Train a model without judging or pushing it.

    A later `headrace run` reuses the model. `predict --run` and `promote` take it as it is.
    """
    if overfit:
        found = running.overfit(loaded, overfit, options["accept_data"])
        terminal.result(found.model_dump_json() if as_json else _course_of(found))
    elif result := running.train(loaded, **options):
        text = f"Trained {result.model_dir}. Next: {loaded.command('run')}"
        terminal.result(result.model_dump_json() if as_json else text)


@click.command()
@click.option(
    "-o", "--output", type=CheckedPath(path_type=Path), help="Write the schema to this new file."
)
@with_config
def schema(terminal: Terminal, loaded: LoadedConfig, output: Path | None) -> None:
    """Print the schema that new data is validated against.

    To change what is accepted, write the schema to a file, edit it, and name that file in
    validation.schema.
    """
    text = running.schema(loaded, output)
    advice = "Edit it, and name it in validation.schema."
    terminal.result(f"Wrote {output}. {advice}" if output else text)


def _course_of(found: Overfit) -> str:
    steps = counted(found.steps, "step")
    course = f"from {found.initial_loss:.4g} to {found.final_loss:.4g} in {steps}"
    if found.collapsed:
        return f"The loss collapsed, {course}: the model can fit its data."
    advice = "Check the loss, the learning rate, frozen layers and contradictory labels."
    return f"The loss did not collapse; it went {course}. {advice}"
