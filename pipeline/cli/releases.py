"""`headrace promote`, `rollback` and `gc`."""

import getpass
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from pipeline.cli.command import json_option, quoted, with_config
from pipeline.cli.terminal import Terminal
from trainer_module.errors import ConfigError, counted

if TYPE_CHECKING:
    from pipeline.config.loader import Loaded


@click.command()
@click.option(
    "--reason", required=True, help="Why the verdict is overridden. It goes on the record."
)
@click.option("--run", "run_id", metavar="ID", help="The default is the latest that was judged.")
@with_config
def promote(terminal: Terminal, loaded: "Loaded", reason: str, run_id: str | None) -> None:
    """Push a model that the gate rejected."""
    from pipeline.lineage.runs import all_runs, run_named
    from pipeline.lineage.store import Store
    from pipeline.registry.versions import Registry
    from pipeline.root import Root

    config = loaded.require_valid()
    if not reason.strip():
        raise ConfigError("--reason: say why the verdict is overridden.")
    root, runs = Root.of(config), all_runs(Root.of(config))
    run = run_named(runs if run_id else [run for run in runs if run.metrics] or runs, run_id)
    with root.locked(), _explaining_refusals(loaded):
        terminal.stage_started("Promoting")
        from pipeline.registry import promotion

        version = promotion.promote(root, Registry.of(config), run, reason, _user())
        Store(root).record_release(version, run.stages["Trainer"].folder)
        root.store_records()
    terminal.result(f"Promoted the model of the run {run.id} as version {version.number}.")


@click.command()
@click.option("--to", metavar="N", help="The default is the model before the live one.")
@click.option("--reason", default="no reason given", help="It goes on the record.")
@click.option("--hold", is_flag=True, help="Also stop all pushes until --lift.")
@click.option("--lift", is_flag=True, help="End a hold, and roll nothing back.")
@with_config
def rollback(
    terminal: Terminal, loaded: "Loaded", to: str | None, reason: str, hold: bool, lift: bool
) -> None:
    """Make an earlier model live again, as a new version."""
    from pipeline.lineage.store import Store
    from pipeline.registry.rollback import roll_back, rollback_target
    from pipeline.registry.versions import Hold, Registry
    from pipeline.root import Root

    config = loaded.require_valid()
    root, registry = Root.of(config), Registry.of(config)
    root.require_known_format()
    if lift:
        if to or hold:
            raise ConfigError("--lift takes neither --to nor --hold.")
        terminal.result("Lifted the hold." if registry.hold else "There is no hold.")
        registry.set_hold(None)
        return
    target = registry.named(to, "--to") if to else rollback_target(registry.versions())
    if target is None:
        raise ConfigError(f"{registry.folder} has no earlier model to roll back to.")
    if hold:  # First, so that no push slips in between.
        registry.set_hold(Hold(since=datetime.now(UTC), reason=reason))
        terminal.say(f"Pushes are on hold until: headrace rollback {quoted(loaded)} --lift")
    with _explaining_refusals(loaded):
        version = roll_back(registry, target, reason, _user())
    terminal.result(
        f"Rolled back to the model of version {target.number}, now version {version.number}."
    )
    if root.has_metadata:
        Store(root).record_release(version)
        root.store_records()


@click.command()
@json_option
@click.option(
    "--keep-runs", type=click.IntRange(1), default=3, show_default=True, help="Whose outputs stay."
)
@click.option("--keep-versions", type=click.IntRange(1), default=5, show_default=True)
@click.option(
    "--keep-days", type=click.FloatRange(0), default=0, help="Also keep all that is newer."
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@with_config
def gc(
    terminal: Terminal,
    loaded: "Loaded",
    as_json: bool,
    keep_runs: int,
    keep_versions: int,
    keep_days: float,
    dry_run: bool,
) -> None:
    """Free disk. Lineage, reports and logs stay."""
    from pipeline import retention
    from pipeline.root import Root

    config = loaded.require_valid()
    with Root.of(config).locked():
        rule = retention.Rule(keep_runs, keep_versions, keep_days)
        removed, freed = retention.collect(config, rule, dry_run)
    if as_json:
        terminal.result(json.dumps({"dry_run": dry_run, "removed": removed, "bytes": freed}))
        return
    summary = f"{counted(len(removed), 'folder')}, {freed / 2**20:,.1f} MB"
    terminal.result("\n".join([*removed, f"{'Would remove' if dry_run else 'Removed'} {summary}."]))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()}"


@contextmanager
def _explaining_refusals(loaded: "Loaded") -> Iterator[None]:
    from pipeline.registry.versions import LiveVersionChangedError, OnHoldError

    try:
        yield
    except OnHoldError as hold:
        raise ConfigError(
            f"The {hold}. End that with: headrace rollback {quoted(loaded)} --lift"
        ) from None
    except LiveVersionChangedError as number:
        raise ConfigError(
            f"Version {number} has just gone live. Look at it, and try again."
        ) from None
