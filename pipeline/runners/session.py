"""One run on this machine, from a checked config to its result."""

import logging
import secrets
from datetime import UTC, datetime

from pipeline.config.config import Config
from pipeline.lineage.archive import archive
from pipeline.root import Root
from pipeline.runners.results import RunResult
from trainer_module.errors import HeadraceError
from trainer_module.progress import watcher


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def run_pipeline(
    config: Config,
    run: str,
    last_stage: str = "Pusher",
    resume: bool = False,
    accept_data: bool = False,
) -> RunResult:
    """The caller holds the root's lock."""
    from trainer_module.training.devices import connect

    connect(config.train)  # Before anything else uses TensorFlow, or takes long.

    from pipeline.components.dag import stages_through
    from pipeline.components.stage import RunOptions
    from pipeline.lineage.store import Store
    from pipeline.runners.local import run_on_beam
    from pipeline.training.cluster import dismiss_workers

    archive(config, run)
    options = RunOptions(resume=resume, accept_data=accept_data, last_stage=last_stage)
    root = Root.of(config)
    try:
        run_on_beam(config, options, stages_through(last_stage), run)
    except Exception as error:
        if isinstance(error, HeadraceError):
            dismiss_workers(config.train)
        report_on(config, run)
        raise
    dismiss_workers(config.train)
    if last_stage in ("Trainer", "Evaluator", "Pusher"):
        report_on(config, run)
    return RunResult.of(run, Store(root).stages(run), root.report(run))


def report_on(config: Config, run: str) -> None:
    """What a run did stands, and is told, also if its report cannot be written."""
    from pipeline.lineage.runs import Run
    from pipeline.lineage.store import Store
    from pipeline.report.page import write_report

    try:
        write_report(config, Run(run, Store(Root.of(config)).stages(run)))
    except Exception as error:
        logging.exception("No report")
        watcher().noted(f"The report could not be written: {error}")
