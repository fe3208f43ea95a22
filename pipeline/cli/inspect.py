"""`headrace inspect`."""

import json
from typing import Any

import click

from headrace_common.errors import counted
from pipeline.cli.arguments import PathOrQuery
from pipeline.cli.command import (
    do_without_pandas,
    json_option,
    set_option,
    with_terminal,
)
from pipeline.cli.tables import as_table
from pipeline.cli.terminal import Terminal
from pipeline.project.inspecting import inspection_of
from pipeline.serving.batch.writers import json_lines
from pipeline.workspace.config.document import is_query


@click.command()
@click.argument("data", type=PathOrQuery())
@json_option
@click.option("--rows", "as_rows", is_flag=True, help="Print the rows as JSON Lines.")
@set_option
@with_terminal
def inspect(
    terminal: Terminal, data: str, as_json: bool, as_rows: bool, overrides: tuple[str, ...]
) -> None:
    """Show a table's columns and types as Headrace reads them.

    DATA is a file, a folder, a glob, a SQL query or a config.
    """
    if not is_query(data) and not data.lower().endswith((".yaml", ".yml")):
        do_without_pandas()
    with inspection_of(data, overrides) as inspection:
        if as_rows:
            for rows in filter(len, inspection.batches()):
                terminal.result("\n".join(json_lines(rows)))
            return
        summary = inspection.summary()
    terminal.result(json.dumps(summary, ensure_ascii=False) if as_json else _as_table(summary))


def _as_table(summary: dict[str, Any]) -> str:
    rows = []
    for name, column in summary["columns"].items():
        facts = [f"{column['missing']:,} missing"] if column["missing"] else []
        facts += [f"mean {column['mean']:.6g}"] if column.get("mean") is not None else []
        facts += [f"{column['distinct']:,} distinct"] if "distinct" in column else []
        rows.append(["", name, f"{column['type']:<8}", ", ".join(facts)])
    return f"{counted(summary['rows'], 'row')}\n{as_table(rows)}"
