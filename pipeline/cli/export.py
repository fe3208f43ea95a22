"""`headrace export`."""

from typing import Any

import click
from rich.filesize import decimal

from headrace_common.errors import counted
from pipeline.cli.arguments import CheckedPath
from pipeline.cli.command import REJECTED, json_option, with_config
from pipeline.cli.terminal import Terminal
from pipeline.exports.formats import FORMATS
from pipeline.project import exporting
from pipeline.project.results import Export
from pipeline.workspace.config.loader import LoadedConfig


@click.command()
@click.option("--to", required=True, type=click.Choice(list(FORMATS)), help="The format.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=CheckedPath(),
    metavar="PATH",
    help="The file to write, or for mlflow and container a new folder.",
)
@click.option("--version", metavar="N", help="Export this version instead of the live one.")
@click.option("--quantize", is_flag=True, help="For tflite: compute with 8-bit integers.")
@click.option(
    "--size",
    type=(click.IntRange(8, 4096), click.IntRange(8, 4096)),
    metavar="HEIGHT WIDTH",
    help="For tflite and onnx: the size of the images that the file takes.",
)
@json_option
@with_config
def export(terminal: Terminal, loaded: LoadedConfig, as_json: bool, **options: Any) -> int:
    """Write the live model as TFLite, ONNX, an MLflow model or a container's folder.

    The export is scored in its own runtime on the test rows, and compared with the version by the
    gate's test. If it is worse, nothing is written and the exit code is 4.
    """
    made = exporting.export(loaded, **options)
    terminal.result(made.model_dump_json() if as_json else _in_words(made))
    return 0 if made.written else REJECTED


def _in_words(made: Export) -> str:
    cost = f"{decimal(made.bytes)}, {made.milliseconds:.3g} ms for one row"
    if not made.written:
        heading = f"Nothing was written. The export ({cost}) does not hold up against the version:"
        return "\n".join([heading, *(f"  {reason}" for reason in made.reasons)])
    lines = made.reasons
    if made.same_rows == made.rows:
        score = "" if made.score is None else f", so {made.metric} stays {made.score:.4g}"
        lines = [f"it answers all {counted(made.rows, 'test row')} as the version does{score}"]
    heading = f"Wrote version {made.version} to {made.output}: {cost}."
    return "\n".join([heading, *(f"  {line}" for line in lines), *made.notes])
