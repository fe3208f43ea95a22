"""`headrace promote`, `withdraw`, `rollback` and `gc`."""

import click

from headrace_common.errors import ConfigError, counted
from pipeline.cli.arguments import DaysOrDuration
from pipeline.cli.command import json_option, with_config
from pipeline.cli.terminal import Terminal
from pipeline.project import releasing
from pipeline.registry.retention import Rule
from pipeline.workspace.config.loader import LoadedConfig


@click.command()
@click.option(
    "--reason",
    default="",
    help="Why you override the gate. The version records it. A staged candidate needs none.",
)
@click.option(
    "--run",
    "run_id",
    metavar="ID",
    help="The run whose model goes live. The default is the staged candidate, or else the latest "
    "run that the gate judged.",
)
@with_config
def promote(terminal: Terminal, loaded: LoadedConfig, reason: str, run_id: str | None) -> None:
    """Make the staged candidate live, or the model of any run.

    With a reason, the model may be one that the gate rejected, or that `headrace train` made.
    This also restores a lost version from the run that made it.
    """
    made = releasing.promote(loaded, reason, run_id)
    terminal.result(f"Promoted the model of the run {made.run} as version {made.version}.")


@click.command()
@click.option("--reason", default="", help="Why you withdraw it. This is recorded.")
@click.option(
    "--run",
    "run_id",
    metavar="ID",
    help="The run whose candidate is withdrawn. The default is the one that has its turn.",
)
@with_config
def withdraw(terminal: Terminal, loaded: LoadedConfig, reason: str, run_id: str | None) -> None:
    """Throw the staged candidate away, and end its trial.

    The live model stays. A running server stops using the candidate by itself, and no later run
    stages or pushes the same model.
    """
    ended = releasing.withdraw(loaded, reason, run_id)
    terminal.result(f"Withdrew the candidate of the run {ended.run}.")


@click.command()
@click.option(
    "--to",
    metavar="N",
    help="The version to go back to. The default is the model before the live one.",
)
@click.option(
    "--reason", default=releasing.NO_REASON, help="Why you roll back. The version records it."
)
@click.option("--hold", is_flag=True, help="Also stop all pushes until --lift.")
@click.option(
    "--lift", is_flag=True, help="Allow pushes again after --hold. This rolls nothing back."
)
@click.option(
    "--abandon",
    is_flag=True,
    help="Give up a lost or damaged live version when no other is left to go back to.",
)
@with_config
def rollback(
    terminal: Terminal,
    loaded: LoadedConfig,
    to: str | None,
    reason: str,
    hold: bool,
    lift: bool,
    abandon: bool,
) -> None:
    """Make an earlier model live again.

    The model is copied to a new version, which a running server picks up by itself.
    """
    if lift:
        if to or hold or abandon:
            raise ConfigError("--lift takes neither --to nor --hold nor --abandon.")
        text = "Lifted the hold." if releasing.lift_hold(loaded) else "There is no hold."
    elif abandon:
        if to or hold:
            raise ConfigError("--abandon takes neither --to nor --hold.")
        number = releasing.abandon(loaded, reason)
        text = f"Abandoned version {number}. The next run has no live model to compare with."
    else:
        made = releasing.rollback(loaded, to, reason, hold)
        text = f"Rolled back to the model of version {made.copy_of}, now version {made.version}."
    terminal.result(text)


@click.command()
@json_option
@click.option(
    "--keep-runs",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help="How many of the latest runs keep their outputs.",
)
@click.option(
    "--keep-versions",
    type=click.IntRange(1),
    default=5,
    show_default=True,
    help="How many of the latest versions are kept.",
)
@click.option(
    "--keep-days",
    type=DaysOrDuration(),
    default=0,
    help="Also keep everything newer than this many days, or than a duration such as 3mo.",
)
@click.option("--dry-run", is_flag=True, help="Only list what would be deleted.")
@with_config
def gc(
    terminal: Terminal,
    loaded: LoadedConfig,
    as_json: bool,
    keep_runs: int,
    keep_versions: int,
    keep_days: float | str,
    dry_run: bool,
) -> None:
    """Delete old outputs and versions to free disk space.

    Logged predictions that are older than monitor.keep_days are deleted too. Lineage, reports and
    the runs' logs are kept.
    """
    found = releasing.gc(loaded, Rule(keep_runs, keep_versions, keep_days), dry_run)
    summary = f"{counted(len(found.removed), 'folder')}, {found.bytes / 2**20:,.1f} MB"
    lines = [*found.removed, f"{'Would remove' if dry_run else 'Removed'} {summary}."]
    terminal.result(found.model_dump_json() if as_json else "\n".join(lines))
