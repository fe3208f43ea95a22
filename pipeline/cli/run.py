"""`headrace check` and `headrace run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pipeline.cli.command import REJECTED, do_without_pandas, json_option, quoted, with_config
from pipeline.cli.terminal import Terminal
from trainer_module.errors import counted

if TYPE_CHECKING:
    from pipeline.checks import Checked
    from pipeline.config.loader import Loaded
    from pipeline.runners.results import RunResult

resume_option = click.option(
    "--resume", is_flag=True, help="Go on from the last checkpoint even though something changed."
)
accept_option = click.option(
    "--accept-data", is_flag=True, help="Accept data that breaks the schema, on the record."
)


@click.command()
@with_config
def check(terminal: Terminal, loaded: "Loaded") -> None:
    """Report every problem that can be found without running."""
    from pipeline import checks
    from trainer_module.tasks.registry import BUILT_IN

    if loaded.config.task.type in BUILT_IN:
        do_without_pandas()
    if loaded.config.vertex:
        _require_fit_for_vertex(loaded)
    checked = checks.check(loaded)
    checks.require_readable_start(checked)
    for note in checked.survey.notes:
        terminal.say(note)
    terminal.result(f"{_heading(checked)}\nNo problems. Next: headrace run {quoted(loaded)}")


@click.command()
@json_option
@resume_option
@accept_option
@click.option("--on", type=click.Choice(["local", "vertex"]), default="local", show_default=True)
@with_config
def run(terminal: Terminal, loaded: "Loaded", as_json: bool, on: str, **options: bool) -> int:
    """Run the pipeline, or resume it."""
    result: RunResult | None
    if on == "vertex":
        _require_fit_for_vertex(loaded)
        from pipeline.vertex.submission import run_on_vertex

        result = run_on_vertex(loaded.require_valid(), terminal.announce, **options)
    else:
        result = run_stages(terminal, loaded, "Pusher", **options)
    if result is None:
        return 0
    if result.verdict == "pushed":
        text = f"Pushed version {result.version}. Next: headrace serve {quoted(loaded)}"
    elif result.verdict == "unchanged":
        text = f"Unchanged: {result.reasons[0]}."
    else:
        text = "\n".join(["Rejected, so nothing was pushed:", *(f"  {r}" for r in result.reasons)])
    terminal.say(f"  Report: {result.report}")
    if as_json:
        terminal.say(text)
    terminal.result(result.model_dump_json() if as_json else text)
    return REJECTED if result.verdict == "rejected" else 0


def run_stages(
    terminal: Terminal, loaded: "Loaded", last_stage: str, **options: Any
) -> "RunResult | None":
    """Returns None on every worker but the chief."""
    from pipeline import checks
    from pipeline.root import Root, new_run_id
    from pipeline.runners.session import run_pipeline
    from pipeline.training.cluster import is_follower, work_for_chief

    checked = checks.check(loaded, options.get("accept_data", False))
    config, root, run_id = checked.config, Root.of(checked.config), new_run_id()
    if is_follower(config.train):
        terminal.log_to(root.logs / f"{run_id}-worker.log")
        terminal.stage_started("Worker")
        work_for_chief(config.train)
        return None
    with root.locked():
        terminal.log_to(root.logs / f"{run_id}.log")
        terminal.say(_heading(checked))
        terminal.stage_started("Loading TFX")
        return run_pipeline(config, run_id, last_stage, **options)


def stage_output(loaded: "Loaded", result: "RunResult | None", stage: str) -> Path:
    from pipeline.lineage.store import Store
    from pipeline.root import Root

    assert result, "Only a worker of a cluster has no result."
    return Store(Root.of(loaded.config)).folder_of(result.run, stage)


def _require_fit_for_vertex(loaded: "Loaded") -> None:
    from pipeline.config.placement import vertex_problems

    if problems := list(vertex_problems(loaded.config)):
        raise loaded.error(loaded.problems + problems)


def _heading(checked: "Checked") -> str:
    from pipeline.data.files import describe

    found = checked.survey
    goal = f"one of {len(found.classes)} classes" if found.classes else "a number"
    features = counted(len(found.dataset().features()), "column")
    task = f'predicts "{found.layout.label.name}", {goal}, from {features} of'
    if found.layout.format != "table":
        task = f"{checked.config.task.type.rpartition(':')[2]}, from {found.layout.format}:"
    return f"{checked.config.name}  {task} {describe(found.files)}"
