"""`headrace runs`, `versions` and `lineage`."""

import json
from pathlib import Path
from typing import Any

import click

from headrace_common.errors import counted
from headrace_common.locations import resolved
from pipeline.cli.arguments import CheckedPath
from pipeline.cli.command import (
    json_option,
    with_config,
)
from pipeline.cli.tables import as_table, first_metric
from pipeline.cli.terminal import Terminal
from pipeline.project import history
from pipeline.project.results import RunSummary
from pipeline.registry.lineage.differences import shown
from pipeline.workspace.config.loader import LoadedConfig

_MOST_FILES_SHOWN = 20


@click.command()
@json_option
@click.option("--diff", nargs=2, metavar="RUN RUN", help="Show what differs between two runs.")
@with_config
def runs(
    terminal: Terminal, loaded: LoadedConfig, as_json: bool, diff: tuple[str, str] | None
) -> None:
    """List all runs, including failed and interrupted ones."""
    if diff:
        changes = history.diff(loaded, *diff)
        rows = [
            [c.kind, c.name, shown(c.before, c.kind), "->", shown(c.after, c.kind)] for c in changes
        ]
        listed, empty = [change.model_dump() for change in changes], "Nothing differs."
    else:
        found = history.runs(loaded)
        rows = [[run.run, run.status, first_metric(run.metrics), _last_word(run)] for run in found]
        listed, empty = [run.model_dump() for run in found], "There is no run yet."
    _show(terminal, as_json, listed, as_table(rows) or empty)


@click.command()
@json_option
@click.option(
    "--staged", is_flag=True, help="List every candidate that was staged, and how that ended."
)
@with_config
def versions(terminal: Terminal, loaded: LoadedConfig, as_json: bool, staged: bool) -> None:
    """List the pushed models, and show which one is live and what is staged."""
    candidates = [own for own in history.staged(loaded) if staged or own.status in history.OPEN]
    above = [["-", c.status, c.run, first_metric(c.metrics or {}), c.reason] for c in candidates]
    if staged:
        listed = [candidate.model_dump(mode="json") for candidate in candidates]
        text = as_table([row[1:] for row in above]) or "No candidate has been staged."
        _show(terminal, as_json, listed, text)
        return
    found = [version.model_dump(mode="json") for version in history.versions(loaded)]
    rows = [
        [v["version"], "live" * v["live"], v["run"], first_metric(v["metrics"]), _why(v)]
        for v in found
    ]
    # The live version stays on the last line, where scripts look for it.
    _show(terminal, as_json, found, as_table([*above, *rows]) or "There is no version yet.")


@click.command()
@json_option
@click.option("--version", metavar="N", help="The version to trace. The default is the live one.")
@click.option("--file", type=CheckedPath(path_type=Path), help="Show what was made from this file.")
@with_config
@click.argument("subject", type=CheckedPath(), required=False, metavar="[VERSION|FILE]")
def lineage(
    terminal: Terminal,
    loaded: LoadedConfig,
    as_json: bool,
    version: str | None,
    file: Path | None,
    subject: str | None,
) -> None:
    """Show what a version was made from, or a file was used for.

    For a VERSION, by default the live one, this shows its input files, config, code and verdict.
    The word `staged` names the staged candidate.
    For an input FILE, it lists the versions and runs that were made from it.
    """
    if subject and not (subject.isdigit() or subject in ("live", "staged")):
        file = resolved(subject)
    if file is None:
        found = history.lineage_of_version(loaded, version or subject or "live")
        _show(terminal, as_json, found, _history(found))
        return
    found = history.lineage_of_file(loaded, file)
    content = {True: "this content", False: "other content at this path"}
    rows = [
        [f"version {v['version']}", v["run"], content[v["same_content"]]] for v in found["versions"]
    ]
    rows += [[f"{r['status']} run", r["run"], content[r["same_content"]]] for r in found["runs"]]
    _show(terminal, as_json, found, as_table(rows) or f"Nothing was made from {file}.")


def _show(terminal: Terminal, as_json: bool, found: Any, text: str) -> None:
    terminal.result(json.dumps(found, ensure_ascii=False) if as_json else text)


def _last_word(run: RunSummary) -> str:
    return (
        run.summary.partition("\n")[0][:90]
        or f"in {run.stages[-1].name if run.stages else 'LiveModel'}"
    )


def _why(version: dict[str, Any]) -> str:
    trial = (version["staging"] or {}).get("trial")
    how = {
        "pushed": "",
        "staged": "staged ",
        "promoted": f"promoted by {version['user']}{' from a trial' * bool(trial)}: ",
        "rollback": f"rollback to {version['copy_of']} by {version['user']}: ",
    }
    return how[version["action"]] + version["reason"] if version["action"] else "not Headrace's"


def _history(found: dict[str, Any]) -> str:
    verdict, training, inputs = found["verdict"], found["training"], found["inputs"]
    sections = {
        f"version {found['version']}" if found["version"] else "candidate": [
            _why(found),
            f"from the run {found['run']}",
        ],
        "passed" if verdict["passed"] else "rejected": verdict["reasons"],
        "training": [
            training["summary"],
            f"in the run {training['run']}",
            training.get("initial_weights"),
        ],
        "accepted": found["accepted_faults"],
        "code": [
            *(f"{n.partition(': ')[2]} {v}" for n, v in found["code"].items()),
            found["archive"],
        ],
        "config": [
            f"{key}: {json.dumps(v, ensure_ascii=False)}" for key, v in found["config"].items()
        ],
        "query": (found["query"] or "").splitlines(),
        "inputs": [f"{file['sha256'][:12]}  {file['path']}" for file in inputs[:_MOST_FILES_SHOWN]],
    }
    if len(inputs) > _MOST_FILES_SHOWN:
        sections["inputs"].append(
            f"and {counted(len(inputs) - _MOST_FILES_SHOWN, 'more file')}; see --json"
        )
    return as_table(
        ["" if index else title, line]
        for title, lines in sections.items()
        for index, line in enumerate(filter(None, lines))
    )
