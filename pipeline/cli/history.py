"""`headrace runs`, `versions`, `lineage` and `report`."""

import json
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pipeline.cli.arguments import CheckedPath
from pipeline.cli.command import json_option, safe_output, with_config
from pipeline.cli.tables import as_table, first_metric
from pipeline.cli.terminal import Terminal
from trainer_module import atomic
from trainer_module.errors import ConfigError, counted
from trainer_module.locations import resolved

if TYPE_CHECKING:
    from pipeline.config.loader import Loaded
    from pipeline.lineage.runs import Run

_MOST_FILES_SHOWN = 20


@click.command()
@json_option
@click.option("--diff", nargs=2, metavar="RUN RUN", help="Show what differs between two runs.")
@with_config
def runs(terminal: Terminal, loaded: "Loaded", as_json: bool, diff: tuple[str, str] | None) -> None:
    """List the runs, failed and interrupted ones too."""
    from pipeline.lineage.differences import Provenance, differences, shown
    from pipeline.lineage.runs import all_runs, run_named
    from pipeline.root import Root

    found = all_runs(Root.of(loaded.require_valid()))
    if diff:
        changes = differences(*(Provenance.of_run(run_named(found, name)) for name in diff))
        rows = [
            [c.kind, c.name, shown(c.before, c.kind), "->", shown(c.after, c.kind)] for c in changes
        ]
        listed, empty = [change.model_dump() for change in changes], "Nothing differs."
    else:
        rows = [[run.id, run.status, first_metric(run.metrics), _last_word(run)] for run in found]
        listed, empty = [run.as_json() for run in found], "There is no run yet."
    _show(terminal, as_json, listed, as_table(rows) or empty)


@click.command()
@json_option
@with_config
def versions(terminal: Terminal, loaded: "Loaded", as_json: bool) -> None:
    """List the versions in the serving folder."""
    from pipeline.lineage.trace import listed
    from pipeline.registry.versions import Registry
    from pipeline.root import Root

    Root.of(loaded.require_valid()).require_known_format()
    registry = Registry.of(loaded.config)
    found = list(map(listed, registry.versions()))
    found = [{**version, "live": version is found[-1]} for version in found]
    rows = [
        [v["version"], "live" * v["live"], v["run"], first_metric(v["metrics"]), _why(v)]
        for v in found
    ]
    _show(terminal, as_json, found, as_table(rows) or "There is no version yet.")
    if hold := registry.hold:
        terminal.say(f"The {hold}.")


@click.command()
@json_option
@click.option("--version", metavar="N", help="The default is the live one.")
@click.option("--file", type=CheckedPath(path_type=Path), help="Show what was made from this file.")
@with_config
@click.argument("subject", type=CheckedPath(), required=False, metavar="[VERSION|FILE]")
def lineage(
    terminal: Terminal,
    loaded: "Loaded",
    as_json: bool,
    version: str | None,
    file: Path | None,
    subject: str | None,
) -> None:
    """Trace a version back to its data, or a file forward to its versions."""
    from pipeline.lineage import trace
    from pipeline.lineage.runs import all_runs
    from pipeline.registry.versions import Registry
    from pipeline.root import Root

    config = loaded.require_valid()
    root, registry = Root.of(config), Registry.of(config)
    if subject and not (subject.isdigit() or subject == "live"):
        file = resolved(subject)
    if file is None:
        found = trace.backward(registry.named(version or subject or "live"), root, all_runs(root))
        _show(terminal, as_json, found, _history(found))
        return
    found = trace.forward(file, registry.versions(), all_runs(root))
    content = {True: "this content", False: "other content at this path"}
    rows = [
        [f"version {v['version']}", v["run"], content[v["same_content"]]] for v in found["versions"]
    ]
    rows += [[f"{r['status']} run", r["run"], content[r["same_content"]]] for r in found["runs"]]
    _show(terminal, as_json, found, as_table(rows) or f"Nothing was made from {file}.")


@click.command()
@click.option("--run", "run_id", metavar="ID", help="The default is the latest.")
@click.option("--version", metavar="N", help="The run that made this version.")
@click.option("--rebuild", is_flag=True, help="Write it again although it exists.")
@click.option("-o", "--output", "destination", type=CheckedPath(), help="Copy it there.")
@with_config
def report(
    terminal: Terminal,
    loaded: "Loaded",
    run_id: str | None,
    version: str | None,
    rebuild: bool,
    destination: str | None,
) -> None:
    """Find or rebuild a run's report, and print its path."""
    from pipeline.lineage.runs import all_runs, run_named
    from pipeline.registry.versions import Registry
    from pipeline.root import Root
    from pipeline.storage.mirror import fetch, store

    config = loaded.require_valid()
    root, output = Root.of(config), None
    if destination:
        output = resolved(destination)
        output = safe_output(loaded, output / "report.html" if os.path.isdir(output) else output)
    if version and (record := Registry.of(config).named(version).record):
        run_id = record.run
    run = run_named(all_runs(root), run_id)
    path = root.report(run.id)
    if rebuild or not (fetch(path) or path.exists()):
        from pipeline.report.page import write_report

        write_report(config, run)
    if output:
        try:
            with atomic.writing_file(output) as draft:
                shutil.copyfile(path, draft)
        except OSError as error:
            raise ConfigError(f"Cannot write {output}: {error.strerror}.") from None
        store(output)
    terminal.result(str(output or path))


def _show(terminal: Terminal, as_json: bool, found: Any, text: str) -> None:
    terminal.result(json.dumps(found, ensure_ascii=False) if as_json else text)


def _last_word(run: "Run") -> str:
    return run.last.summary.partition("\n")[0][:90] or f"in {run.last.name}"


def _why(version: dict[str, Any]) -> str:
    how = {
        "pushed": "",
        "promoted": f"promoted by {version['user']}: ",
        "rollback": f"rollback to {version['copy_of']} by {version['user']}: ",
    }
    return how[version["action"]] + version["reason"] if version["action"] else "not Headrace's"


def _history(found: dict[str, Any]) -> str:
    verdict, training, inputs = found["verdict"], found["training"], found["inputs"]
    sections = {
        f"version {found['version']}": [_why(found), f"from the run {found['run']}"],
        "passed" if verdict["passed"] else "rejected": verdict["reasons"],
        "training": [
            training["summary"],
            f"in the run {training['run']}",
            training["initial_weights"],
        ],
        "accepted": found["accepted_faults"],
        "code": [
            *(f"{n.partition(': ')[2]} {v}" for n, v in found["code"].items()),
            found["archive"],
        ],
        "config": [
            f"{key}: {json.dumps(v, ensure_ascii=False)}" for key, v in found["config"].items()
        ],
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
