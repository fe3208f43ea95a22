"""One run on this machine, from a checked config to its result."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pipeline.config.config import Config
from pipeline.lineage.archive import archive
from pipeline.lineage.runs import Run
from pipeline.lineage.store import Store
from pipeline.root import Root
from pipeline.runners.results import RunResult
from pipeline.storage.mirror import StorageError, fetch, fetch_log
from trainer_module.errors import HeadraceError
from trainer_module.progress import watcher


def run_pipeline(
    config: Config,
    run: str,
    last_stage: str = "Pusher",
    resume: bool = False,
    accept_data: bool = False,
) -> RunResult:
    """The caller holds the root's lock."""

    root = Root.of(config)
    Store(root)  # A database that cannot be reached is told at once.
    from trainer_module.training.devices import connect

    connect(config.train)  # Before anything else uses TensorFlow, or takes long.

    from pipeline.components.dag import stages_through
    from pipeline.components.stage import RunOptions
    from pipeline.runners.local import run_on_beam
    from pipeline.training.cluster import dismiss_workers

    archive(config, run)
    options = RunOptions(resume=resume, accept_data=accept_data, last_stage=last_stage)
    with ending(config, run, reports=last_stage in ("Trainer", "Evaluator", "Pusher")):
        try:
            run_on_beam(config, options, stages_through(last_stage), run)
        except HeadraceError:
            dismiss_workers(config.train)
            raise
        dismiss_workers(config.train)
    return RunResult.of(run, Store(root).stages(run), root.report(run))


def run_one_stage(config: Config, run: str, name: str) -> str:
    """As one task of Airflow. Returns the stage's verdict. The caller holds the root's lock."""

    root = Root.of(config)
    fetch_log(root.logs / f"{run}.log")  # The run's earlier tasks may have had other workers.
    store = Store(root)
    if name == "Trainer":
        from trainer_module.training.devices import connect

        connect(config.train)

    from pipeline.components.dag import build_pipeline
    from pipeline.components.stage import RunOptions
    from pipeline.runners.nodes import compile_for_run, launch

    if not root.archive(run).exists() and name == "LiveModel":
        archive(config, run)
    fetch(root.archive(run))
    pipeline = build_pipeline(config, RunOptions(orchestrator="airflow"))
    with ending(config, run, reports=name == "Pusher"):
        launch(compile_for_run(pipeline, run), name, root)
    return store.stages(run)[name].verdict


@contextmanager
def ending(config: Config, run: str, reports: bool) -> Iterator[None]:
    """However the block ends, the run's records reach the store. A failure gets a report too."""

    root = Root.of(config)
    try:
        yield
    except BaseException as error:
        with suppress(Exception):  # The first error is the one to tell.
            if isinstance(error, Exception) and not isinstance(error, StorageError):
                report_on(config, Run(run, Store(root).stages(run)))
            root.store_records(run, patience=0)
        raise
    if reports:
        report_on(config, Run(run, Store(root).stages(run)))
    root.store_records(run)


def report_on(config: Config, run: Run) -> None:
    """What a run did stands, and is told, also if its report cannot be written."""
    from pipeline.report.page import write_report

    try:
        write_report(config, run)
    except Exception as error:
        logging.exception("No report")
        watcher().noted(f"The report could not be written: {error}")
