"""`headrace check`."""

import click

from pipeline.cli.command import do_without_pandas, with_config
from pipeline.cli.terminal import Terminal
from pipeline.project import checking
from pipeline.workspace.config.loader import LoadedConfig
from trainer_module.tasks.registry import BUILT_IN


@click.command()
@with_config
def check(terminal: Terminal, loaded: LoadedConfig) -> None:
    """Check a config and a sample of its data for problems.

    Nothing is trained. All wrong settings are reported together, each with its line in CONFIG.
    """
    if loaded.config.task.type in BUILT_IN and not loaded.config.components:
        do_without_pandas()
    terminal.result(f"{checking.check(loaded)}\nNo problems. Next: {loaded.command('run')}")
