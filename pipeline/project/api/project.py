"""`Project`: a config, with a method for each command."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import pyarrow.parquet as pq

from headrace_common.errors import ConfigError, DataError, HeadraceError, suggestion
from headrace_common.locations import resolved
from pipeline.components.runners.results import RunResult
from pipeline.data.kinds import source_type
from pipeline.project import (
    backtesting,
    checking,
    compiling,
    evaluating,
    explaining,
    history,
    inspecting,
    mistakes,
    monitoring,
    predicting,
    releasing,
    reporting,
    running,
    serving,
    starter,
)
from pipeline.project.api import frames
from pipeline.project.api.calls import call, in_this_process, stream
from pipeline.project.api.frames import Frame
from pipeline.project.api.loading import Overrides, PathLike, as_flags, loaded_from, overridden
from pipeline.project.api.notebook import display_here
from pipeline.project.display import Display
from pipeline.project.results import (
    Backtest,
    Collected,
    Explanation,
    Predictions,
    RunSummary,
    Scores,
    VersionSummary,
)
from pipeline.registry.lineage.differences import Change
from pipeline.registry.retention import Rule
from pipeline.serving.server.options import ServerOptions
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.records.monitoring import Monitoring
from trainer_module.training.job import Overfit

if TYPE_CHECKING:
    from tfx.orchestration.pipeline import Pipeline

_PREDICT_OPTIONS = ["version", "run", "strict", "accept_data", "with_version", "explain"]
_Table = TypeVar("_Table")


def load(
    config: PathLike | Mapping[str, Any],
    overrides: Overrides | None = None,
    *,
    data: Frame | PathLike | None = None,
    quiet: bool = False,
) -> "Project":
    """Reads a config: a YAML file, or a dict with the same keys.

    `overrides` maps dotted keys to values, as in `{"train.seed": 2}`. `data` replaces `data.path`,
    and may be a pandas or Polars DataFrame or an Arrow table. `quiet` hides the progress.
    """
    loaded = loaded_from(config, {**(overrides or {}), **_as_override(data)})
    return Project(loaded, Path.cwd() if loaded.file is None else loaded.file.parent, quiet)


def init(
    data: PathLike | None = None,
    *,
    label: str | None = None,
    ignore: Sequence[str] = (),
    task: str | None = None,
    output: PathLike | None = None,
    example: Literal["taxi"] | None = None,
    overrides: Overrides | None = None,
    quiet: bool = False,
) -> "Project":
    """Looks at the data, writes a short, commented config, and loads it."""
    ignored, path = _listed(ignore), _path(output)
    given = (_text(data), label, ignored, task, path, example, as_flags(overrides or {}))
    return load(call(display_here(quiet), starter.init, *given), quiet=quiet)


def inspect(data: Frame | PathLike, overrides: Overrides | None = None) -> dict[str, Any]:
    """A table as the pipeline reads it: its rows, and each column's type and missing values."""
    with tempfile.TemporaryDirectory() as scratch:
        path = frames.keep(data, Path(scratch)) if frames.is_frame(data) else data
        flags = as_flags(overrides or {})
        return call(display_here(False), inspecting.summary_of, os.fspath(path), flags)


class Project:
    """A config that was read. Each method does what the command of its name does.

    A rejected model is a result. Whatever goes wrong raises a `HeadraceError`.
    """

    def __init__(self, loaded: LoadedConfig, folder: Path, quiet: bool = False) -> None:
        self._loaded, self._folder, self._quiet = loaded, folder, quiet

    def __repr__(self) -> str:
        return f"<Project {self.config.name} in {self.config.root}>"

    @property
    def config(self) -> Config:
        """The settings, with their defaults and absolute paths."""
        return self._loaded.config

    def with_overrides(self, overrides: Overrides) -> "Project":
        """The same project with other settings. This one stays as it is."""
        loaded = overridden(self._loaded.document, self._folder, overrides)
        return Project(loaded, self._folder, self._quiet)

    def check(self) -> str:
        """Raises for every problem that shows without running, or says what would be learned."""
        return call(self._display(), checking.check, self._loaded)

    def inspect(self) -> dict[str, Any]:
        """The project's table as the pipeline reads it."""
        return call(self._display(), inspecting.summary_of_config, self._loaded)

    def schema(self, output: PathLike | None = None) -> str:
        """The schema that new data is held against, as text. `output` gets it too."""
        return call(self._display(), running.schema, self._loaded, _path(output))

    def run(
        self,
        data: Frame | PathLike | None = None,
        *,
        resume: bool = False,
        accept_data: bool = False,
        on: Literal["local", "vertex"] = "local",
    ) -> RunResult:
        """Runs the pipeline, or resumes it. `data` replaces `data.path` for this run."""
        _require_among("on", on, ["local", "vertex"])
        loaded = self._with_data(data)
        return _of_the_chief(call(self._display(), running.run, loaded, on, resume, accept_data))

    def train(
        self,
        data: Frame | PathLike | None = None,
        *,
        resume: bool = False,
        accept_data: bool = False,
    ) -> RunResult:
        """Trains, and stops before the gate."""
        loaded = self._with_data(data)
        return _of_the_chief(call(self._display(), running.train, loaded, resume, accept_data))

    def overfit(self, batches: int = 1, *, accept_data: bool = False) -> Overfit:
        """Tries to learn some batches by heart, and saves nothing."""
        _require_at_least(1, batches=batches)
        return call(self._display(), running.overfit, self._loaded, batches, accept_data)

    def evaluate(
        self,
        *,
        version: int | Literal["live"] | None = None,
        run: str | None = None,
        step: int | None = None,
        checkpoint: PathLike | None = None,
        splits: Sequence[str] = (),
    ) -> Scores:
        """Scores a version, or else a checkpoint: by default the best of the latest training."""
        (scores,) = stream(
            self._display(),
            evaluating.evaluate,
            self._loaded,
            version=_text(version),
            run=run,
            step=step,
            checkpoint=_path(checkpoint),
            splits=_listed(splits),
        )
        return scores

    def watch(
        self, *, splits: Sequence[str] = (), interval: float = 10, timeout: float = 3600
    ) -> Iterator[Scores]:
        """Follows a running training, and yields the scores of each new checkpoint."""
        _require_at_least(0, interval=interval, timeout=timeout)
        options: dict[str, Any] = {"interval": interval, "timeout": timeout}
        options["splits"] = _listed(splits)
        return stream(self._display(), evaluating.evaluate, self._loaded, watch=True, **options)

    @overload
    def predict(self, data: PathLike, output: PathLike, **options: Any) -> Predictions: ...

    @overload
    def predict(self, data: _Table, **options: Any) -> _Table: ...

    def predict(self, data: Any, output: PathLike | None = None, **options: Any) -> Any:
        """Predicts with the live model.

        A DataFrame or an Arrow table comes back as a new one of its kind, with the predictions as
        more columns. For files, `output` names the file to write.

        The options are `version` or `run`, to choose another model; `strict`, to refuse input that
        is unlike the training data; `accept_data`, to take input that looks broken; `with_version`,
        to add the column `model_version`; and `explain`, to add each row's main reasons.
        """
        for name in options:
            _require_among("predict", name, _PREDICT_OPTIONS)
        options["version"] = _text(options.get("version"))
        if frames.is_frame(data) == (output is not None):
            raise ConfigError("Give predict either a table in memory, or files and an output.")
        if output is None:
            return self._predict_frame(data, options)
        source, target = os.fspath(data), os.fspath(output)
        return call(self._display(), predicting.predict, self._loaded, source, target, **options)

    def errors(
        self, output: PathLike, *, run: str | None = None, splits: Sequence[str] = ()
    ) -> Predictions:
        """Writes the held-out rows of a run, worst first, with label, prediction and loss."""
        chosen = (os.fspath(output), run, _listed(splits))
        return call(self._display(), mistakes.errors, self._loaded, *chosen)

    def explain(self, *, version: int | None = None) -> Explanation:
        """Ranks the columns by what the live model, or that version, loses without them."""
        return call(self._display(), explaining.explain, self._loaded, _text(version))

    def backtest(self, periods: int = 4, *, every: str | float | None = None) -> Backtest:
        """Replays the pipeline over past periods. Nothing that is served changes."""
        _require_at_least(1, periods=periods)
        length = None if every is None else str(every)
        return call(self._display(), backtesting.backtest, self._loaded, periods, length)

    def monitor(self, labels: Frame | PathLike | None = None, *, act: bool = False) -> Monitoring:
        """Checks what the live version has served. An alert is a result, in `alerts`."""
        with tempfile.TemporaryDirectory() as scratch:
            given = frames.keep(labels, Path(scratch)) if frames.is_frame(labels) else labels
            return call(self._display(), monitoring.monitor, self._loaded, _text(given), act)

    @contextmanager
    def serve(
        self,
        *,
        port: int = 0,
        host: str = "127.0.0.1",
        max_batch: int | None = None,
        max_body_mb: float = 32,
        **options: Any,
    ) -> Iterator[str]:
        """Serves the live model while the block runs. The default port is any free one.

        Gives the model's URL, to which `:predict` is added for a request. The other options
        are those of the command, such as `workers`, `grpc_port` and `tls_cert`.
        """
        _require_at_least(0, port=port, max_body_mb=max_body_mb)
        _require_at_least(1, max_batch=1 if max_batch is None else max_batch)
        for name in options:
            _require_among(
                "serve", name, [field.name for field in dataclasses.fields(ServerOptions)]
            )
        settings = ServerOptions(host, port, max_batch, max_body_mb, **options)
        with closing(stream(self._display(), serving.serve, self._loaded, settings)) as urls:
            yield next(urls)

    def runs(self) -> list[RunSummary]:
        """Every run, oldest first, failed and interrupted ones too."""
        return call(self._display(), history.runs, self._loaded)

    def diff(self, before: str, after: str) -> list[Change]:
        """What differs between two runs: settings, files, code and metrics."""
        return call(self._display(), history.diff, self._loaded, before, after)

    def versions(self) -> list[VersionSummary]:
        """The versions in the serving folder, oldest first."""
        return call(self._display(), history.versions, self._loaded)

    def lineage(
        self, version: int | Literal["live"] = "live", *, file: PathLike | None = None
    ) -> dict[str, Any]:
        """Traces a version back to its data, or a file forward to its versions."""
        if file is None:
            return call(self._display(), history.lineage_of_version, self._loaded, str(version))
        path = resolved(os.fspath(file))
        return call(self._display(), history.lineage_of_file, self._loaded, path)

    def report(
        self,
        run: str | None = None,
        *,
        version: int | None = None,
        rebuild: bool = False,
        output: PathLike | None = None,
    ) -> Path:
        """The report of a run, by default the latest. With `output` it is copied there."""
        chosen = (run, _text(version), rebuild, _text(output))
        return call(self._display(), reporting.report, self._loaded, *chosen)

    def promote(self, reason: str, *, run: str | None = None) -> VersionSummary:
        """Pushes a model that the gate rejected. The reason goes on the record."""
        return call(self._display(), releasing.promote, self._loaded, reason, run)

    def rollback(
        self, to: int | None = None, *, reason: str = releasing.NO_REASON, hold: bool = False
    ) -> VersionSummary:
        """Makes an earlier model live again, as a new version. `hold` also stops all pushes."""
        return call(self._display(), releasing.rollback, self._loaded, _text(to), reason, hold)

    def lift_hold(self) -> bool:
        """Lets pushes go on after a rollback with `hold`. Returns whether there was one."""
        return call(self._display(), releasing.lift_hold, self._loaded)

    def abandon(self, reason: str) -> int:
        """Gives up a lost or damaged live version when no other is left. Returns its number."""
        return call(self._display(), releasing.abandon, self._loaded, reason)

    def gc(
        self,
        *,
        keep_runs: int = 3,
        keep_versions: int = 5,
        keep_days: float = 0,
        dry_run: bool = False,
    ) -> Collected:
        """Frees disk. Lineage, reports and logs stay."""
        _require_at_least(1, keep_runs=keep_runs, keep_versions=keep_versions)
        _require_at_least(0, keep_days=keep_days)
        rule = Rule(keep_runs, keep_versions, keep_days)
        return call(self._display(), releasing.gc, self._loaded, rule, dry_run)

    def compile(self, to: Literal["airflow", "vertex"], output: PathLike) -> Path:
        """Writes an Airflow DAG or a Vertex pipeline spec."""
        _require_among("to", to, ["airflow", "vertex"])
        return call(self._display(), compiling.compile_config, self._loaded, to, os.fspath(output))

    def tfx_pipeline(self, *, resume: bool = False, accept_data: bool = False) -> "Pipeline":
        """The pipeline as a `tfx.dsl.Pipeline`, for TFX's own `LocalDagRunner`."""
        with in_this_process(self._display()), self._loaded.locating_problems():
            return compiling.tfx_pipeline(self._loaded, resume, accept_data)

    def _predict_frame(self, frame: Frame, options: dict[str, Any]) -> Frame:
        """In this process, so that only the first call waits for TensorFlow to load."""
        table = frames.as_arrow(frame)
        if not source_type(self.config.task.reads).has_plain_columns:
            raise ConfigError("This model reads images or sequences. Give files and an output.")
        with tempfile.TemporaryDirectory() as scratch, in_this_process(self._display()):
            given, made = Path(scratch, "table"), Path(scratch, "predictions.parquet")
            frames.write(table, given)
            try:
                predicting.predict(self._loaded, str(given), str(made), **options)
            except DataError as error:
                raise DataError(str(error).replace(f"{scratch}/", "the ")) from None
            predicted = pq.read_table(made)
        return frames.with_columns(
            frame, predicted.select(range(table.num_columns, predicted.num_columns))
        )

    def _with_data(self, data: Frame | PathLike | None) -> LoadedConfig:
        if data is None:
            return self._loaded
        return overridden(self._loaded.document, self._folder, _as_override(data))

    def _display(self) -> Display:
        return display_here(self._quiet)


def _as_override(data: Frame | PathLike | None) -> dict[str, Any]:
    if data is None or frames.is_frame(data):
        return {} if data is None else {"data.path": data}
    if not isinstance(data, str | os.PathLike):
        raise ConfigError(
            f"data: expected a path, a DataFrame or an Arrow table, got {type(data).__name__}."
        )
    return {"data.path": data if "://" in os.fspath(data) else os.path.abspath(data)}


def _of_the_chief(result: RunResult | None) -> RunResult:
    if result is None:
        raise HeadraceError("This machine was a worker of a cluster. The chief has the result.")
    return result


def _require_among(argument: str, given: str, choices: list[str]) -> None:
    if given not in choices:
        raise ConfigError(f'{argument}: there is no "{given}". {suggestion(str(given), choices)}')


def _require_at_least(least: float, **given: float) -> None:
    for name, value in given.items():
        if not least <= value < 1e9:
            raise ConfigError(f"{name}: expected a finite number of at least {least}, got {value}.")


def _listed(given: Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _text(given: PathLike | int | None) -> str | None:
    return None if given is None else str(given)


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)
