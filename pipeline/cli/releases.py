"""`headrace promote`, `rollback` and `gc`."""

import getpass
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from pipeline.cli.arguments import FiniteRange
from pipeline.cli.command import json_option, quoted, with_config
from pipeline.cli.terminal import Terminal
from trainer_module.errors import ConfigError, counted

if TYPE_CHECKING:
    from pipeline.config.loader import Loaded

_NO_REASON = "no reason given"


@click.command()
@click.option(
    "--reason", required=True, help="Why the verdict is overridden. It goes on the record."
)
@click.option("--run", "run_id", metavar="ID", help="The default is the latest that was judged.")
@with_config
def promote(terminal: Terminal, loaded: "Loaded", reason: str, run_id: str | None) -> None:
    """Push a model that the gate rejected, or restore one from its run."""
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
@click.option("--reason", default=_NO_REASON, help="It goes on the record.")
@click.option("--hold", is_flag=True, help="Also stop all pushes until --lift.")
@click.option("--lift", is_flag=True, help="End a hold, and roll nothing back.")
@click.option(
    "--abandon",
    is_flag=True,
    help="Give up a lost or damaged live version when no other is left to go back to.",
)
@with_config
def rollback(
    terminal: Terminal,
    loaded: "Loaded",
    to: str | None,
    reason: str,
    hold: bool,
    lift: bool,
    abandon: bool,
) -> None:
    """Make an earlier model live again, as a new version."""
    from pipeline.lineage.store import Store
    from pipeline.registry.rollback import abandon_live, choose_target, roll_back
    from pipeline.registry.versions import Hold, Registry
    from pipeline.root import Root

    config = loaded.require_valid()
    root, registry = Root.of(config), Registry.of(config)
    root.require_known_format()
    if lift:
        if to or hold or abandon:
            raise ConfigError("--lift takes neither --to nor --hold nor --abandon.")
        if was_held := registry.hold:
            registry.set_hold(None)
        terminal.result("Lifted the hold." if was_held else "There is no hold.")
        return
    if abandon:
        if to or hold:
            raise ConfigError("--abandon takes neither --to nor --hold.")
        if reason == _NO_REASON or not reason.strip():
            raise ConfigError("--reason: say why the live version is given up.")
        number = abandon_live(registry, reason, _user())
        terminal.result(
            f"Abandoned version {number}. The next run has no live model to compare with."
        )
        return
    target = choose_target(registry, to)
    with _explaining_refusals(loaded), registry.locked():  # No push slips in before the hold.
        version = roll_back(registry, target, reason, _user())
        if hold:
            registry.set_hold(Hold(since=datetime.now(UTC), reason=reason))
            terminal.say(f"Pushes are on hold until: headrace rollback {quoted(loaded)} --lift")
    terminal.result(
        f"Rolled back to the model of version {target.number}, now version {version.number}."
    )
    try:
        if root.has_metadata:
            Store(root).record_release(version)
            root.store_records()
    except ConfigError as error:  # Its exit code would say that nothing has changed.
        terminal.say(f"The rollback stands, but only its version records it. {error}")


@click.command()
@json_option
@click.option(
    "--keep-runs", type=click.IntRange(1), default=3, show_default=True, help="Whose outputs stay."
)
@click.option("--keep-versions", type=click.IntRange(1), default=5, show_default=True)
@click.option("--keep-days", type=FiniteRange(0), default=0, help="Also keep all that is newer.")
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
    from pipeline.registry.claims import OvertakenError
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
    except OvertakenError as error:
        raise ConfigError(f"Nothing was published: {error}. Look at it, and try again.") from None
