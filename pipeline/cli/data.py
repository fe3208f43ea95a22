"""`headrace inspect` and `headrace schema`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pipeline.cli.arguments import CheckedPath
from pipeline.cli.command import (
    do_without_pandas,
    json_option,
    safe_output,
    set_option,
    with_config,
    with_terminal,
)
from pipeline.cli.run import run_stages, stage_output
from pipeline.cli.tables import as_table
from pipeline.cli.terminal import Terminal
from trainer_module.errors import ConfigError, counted

if TYPE_CHECKING:
    from pipeline.config.loader import Loaded
    from pipeline.tables.inspection import Inspection


@click.command()
@click.argument("data", type=CheckedPath())
@json_option
@click.option("--rows", "as_rows", is_flag=True, help="Print the rows as JSON Lines.")
@set_option
@with_terminal
def inspect(
    terminal: Terminal, data: str, as_json: bool, as_rows: bool, overrides: tuple[str, ...]
) -> None:
    """Show a table as the pipeline reads it. DATA may also be a config."""
    do_without_pandas()
    from pipeline.prediction.writers import json_lines

    inspection = _inspection(data, overrides)
    if as_rows:
        for rows in inspection.batches():
            if len(rows):
                terminal.result("\n".join(json_lines(rows)))
    else:
        summary = inspection.summary()
        terminal.result(json.dumps(summary, ensure_ascii=False) if as_json else _as_table(summary))


@click.command()
@click.option(
    "-o", "--output", type=CheckedPath(path_type=Path), help="The default is to print it."
)
@with_config
def schema(terminal: Terminal, loaded: "Loaded", output: Path | None) -> None:
    """Write out the schema that new data is held against, for editing."""
    from pipeline.registry import versions
    from pipeline.validation.schemas import SCHEMA_FILE
    from trainer_module import atomic

    config = loaded.require_valid()
    if output and safe_output(loaded, output).exists():
        raise ConfigError(f"{output} exists already, and may hold your edits. Choose another name.")
    live = versions.Registry.of(config).live()
    if config.validation.schema_file and Path(config.validation.schema_file).exists():
        source = Path(config.validation.schema_file)
    elif live and live.record:
        source = live.folder / versions.SCHEMA_FILE
    else:
        loaded = loaded.with_config(
            validation=config.validation.model_copy(update={"schema_file": None})
        )
        result = run_stages(terminal, loaded, "SchemaGen")
        source = stage_output(loaded, result, "SchemaGen") / "schema" / SCHEMA_FILE
    text = source.read_text(encoding="utf-8")
    if output:
        atomic.write_text(output, text)
        text = f"Wrote {output}. Edit it, and name it in validation.schema."
    terminal.result(text)


def _inspection(data: str, overrides: tuple[str, ...]) -> "Inspection":
    from pipeline.checks import check
    from pipeline.config.document import Document
    from pipeline.config.loader import load, load_document
    from pipeline.data.files import files_at_argument
    from pipeline.tables.inspection import Inspection

    if data.lower().endswith((".yaml", ".yml")):
        checked = check(load(Path(data), overrides))
        if checked.survey.layout.format != "table":
            raise ConfigError("inspect shows tables. For images, use: headrace check")
        paths = [file.path for file in checked.survey.files]
        return Inspection(paths, checked.config.data, checked.survey.layout)
    document = Document("", {"name": "inspect", "data": {"path": data}})
    document.override(overrides)
    return Inspection(files_at_argument(data), load_document(document, Path()).require_valid().data)


def _as_table(summary: dict[str, Any]) -> str:
    rows = []
    for name, column in summary["columns"].items():
        facts = [f"{column['missing']:,} missing"] if column["missing"] else []
        facts += [f"mean {column['mean']:.6g}"] if column.get("mean") is not None else []
        facts += [f"{column['distinct']:,} distinct"] if "distinct" in column else []
        rows.append(["", name, f"{column['type']:<8}", ", ".join(facts)])
    return f"{counted(summary['rows'], 'row')}\n{as_table(rows)}"
