"""Runs a checked config on this machine: the whole pipeline, or one stage for Airflow."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from headrace_common.errors import HeadraceError
from pipeline.components.light_imports import light_imports
from pipeline.components.runners.results import RunResult
from pipeline.components.tfx_modules.process import started_early
from pipeline.evaluation.report.page import try_writing_report
from pipeline.registry.lineage.archive import archive
from pipeline.registry.trainings.cluster import dismiss_workers
from pipeline.registry.versions import Registry
from pipeline.workspace.config.config import Config
from pipeline.workspace.metadata.runs import Run
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import RunOptions
from pipeline.workspace.storage.mirror import StorageError, fetch, fetch_log
from trainer_module.tasks.registry import BUILT_IN


def run_pipeline(config: Config, run: str, options: RunOptions) -> RunResult:
    """Runs the stages through `options.last_stage`. The caller must hold the root's lock."""
    root = Root.of(config)
    Store(root)  # Fails before the slow imports if the database cannot be reached.
    if config.beam.is_dask:
        from pipeline.workspace.dask_clusters import dask_client

        with dask_client(config.beam):  # The same goes for the Dask scheduler.
            pass
    with started_early(config, run):
        return _run_stages(config, run, options)


def _run_stages(config: Config, run: str, options: RunOptions) -> RunResult:
    root = Root.of(config)
    with _imports_for(config):
        from trainer_module.training.devices import connect

        connect(config.train)  # This must come before any other use of TensorFlow.

        from pipeline.components.dag import build_pipeline
        from pipeline.components.runners.local import run_on_beam

    pipeline = build_pipeline(config, options)
    archive(config, run)
    reports = options.last_stage in ("Trainer", "Evaluator", "Pusher")
    with _ending(root, Registry.of(config), run, reports):
        try:
            run_on_beam(pipeline, root, run)
        except HeadraceError:
            dismiss_workers(config.train)
            raise
        dismiss_workers(config.train)
    return RunResult.of(Run(run, Store(root).stages(run)), root.report(run))


def run_one_stage(config: Config, run: str, name: str) -> str:
    """Runs one stage as an Airflow task, and returns its verdict. The caller must hold the lock."""
    root = Root.of(config)
    fetch_log(root.logs / f"{run}.log")  # The run's earlier tasks may have had other workers.
    earlier = Store(root).stages(run)  # No connection is kept: a server may end an idle one.
    with _imports_for(config):
        if name == "Trainer":
            from trainer_module.training.devices import connect

            connect(config.train)

        from pipeline.components.dag import build_pipeline
        from pipeline.components.runners.nodes import compile_for_run, launch

    # The compiled DAG decides whether there is a refit.
    refit = "Refitter" in (name, *earlier) if name in ("Refitter", "Pusher") else None
    refit = None if refit and config.may_refit else refit  # The stage then decides for itself.
    pipeline = build_pipeline(config, RunOptions(orchestrator="airflow", refit=refit))
    if not root.archive(run).exists() and name == "LiveModel":
        archive(config, run)
    fetch(root.archive(run))
    with _ending(root, Registry.of(config), run, reports="Pusher" in (name, *earlier)):
        launch(compile_for_run(pipeline, run), name, root)
    stage = Store(root).stages(run).get(name)
    return stage.verdict if stage else ""


def _imports_for(config: Config) -> AbstractContextManager[None]:
    """Skips no import for a user's code or another Beam runner, which may need any library."""
    has_user_code = config.components or config.beam.options or config.task.type not in BUILT_IN
    return nullcontext() if has_user_code else light_imports()


@contextmanager
def _ending(root: Root, registry: Registry, run: str, reports: bool) -> Iterator[None]:
    """Writes the report and stores the run's records when the block ends, even by an error."""
    try:
        yield
    except BaseException as error:
        with suppress(Exception):  # A second error must not hide the first.
            if isinstance(error, Exception) and not isinstance(error, StorageError):
                try_writing_report(root, registry, Run(run, Store(root).stages(run)))
            root.store_records(run, patience=0)
        raise
    if reports:
        try_writing_report(root, registry, Run(run, Store(root).stages(run)))
    root.store_records(run)
