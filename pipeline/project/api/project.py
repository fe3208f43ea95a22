"""`Project`, and the functions that make one."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pipeline.project import checking, compiling, inspecting, running, starter
from pipeline.project.api import frames
from pipeline.project.api.arguments import (
    as_list,
    data_override,
    optional_path,
    optional_text,
    require_among,
)
from pipeline.project.api.calls import call, in_this_process
from pipeline.project.api.frames import Frame
from pipeline.project.api.loading import Overrides, PathLike, as_flags, loaded_from, overridden
from pipeline.project.api.notebook import display_here
from pipeline.project.api.prediction_methods import PredictionMethods
from pipeline.project.api.release_methods import ReleaseMethods
from pipeline.project.api.training_methods import TrainingMethods

if TYPE_CHECKING:
    from tfx.orchestration.pipeline import Pipeline


def load(
    config: PathLike | Mapping[str, Any],
    overrides: Overrides | None = None,
    *,
    data: Frame | PathLike | None = None,
    quiet: bool = False,
) -> "Project":
    """Reads a config, and returns its project.

    Args:
        config: The path of a YAML file, or a dict with the same keys. Relative paths start at
            the file's folder, or for a dict at the working folder.
        overrides: Settings to replace, by dotted key, as in `{"train.seed": 2}`.
        data: Replaces `data.path`. A path, a pandas or Polars DataFrame, or an Arrow table.
        quiet: Whether to hide the progress of the project's methods.

    Returns:
        A `Project`.

    Raises:
        ConfigError: If the file cannot be read, or a setting is wrong.
        DataError: If `data` is a table that Parquet cannot hold.
    """
    loaded = loaded_from(config, {**(overrides or {}), **data_override(data)})
    return Project(loaded, Path.cwd() if loaded.file is None else loaded.file.parent, quiet)


def init(
    data: PathLike | None = None,
    *,
    label: str | Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    task: str | None = None,
    output: PathLike | None = None,
    example: Literal["taxi"] | None = None,
    from_tfx: PathLike | None = None,
    overrides: Overrides | None = None,
    quiet: bool = False,
) -> "Project":
    """Looks at the data, writes a short, commented config for it, and loads that config.

    Args:
        data: A file, folder or glob, or a SQL query.
        label: The column to predict, or a list of several. For files, the default is a guess,
            which is reported.
        ignore: Columns that the model must not see.
        task: The name of a built-in task. The default follows from the data.
        output: The config file to write. By default it is named after the data.
        example: Writes this example and its data. Give it instead of `data`.
        from_tfx: An existing TFX project's folder, or its pipeline's file. The config is worked out
            by reading that code, without running it. `data` is then optional.
        overrides: More settings to write, by dotted key.
        quiet: Whether to hide notes and progress.

    Returns:
        The `Project` of the new config.

    Raises:
        ConfigError: If the config exists already, or an argument does not fit the data.
        DataError: If the data cannot be read.
    """
    ignored, path = as_list(ignore), optional_path(output)
    given = (optional_text(data), label, ignored, task, path, example, as_flags(overrides or {}))
    return load(
        call(display_here(quiet), starter.init, *given, optional_path(from_tfx)), quiet=quiet
    )


def inspect(data: Frame | PathLike, overrides: Overrides | None = None) -> dict[str, Any]:
    """Summarises a table as the pipeline would read it. It needs no config.

    Args:
        data: A file, folder, glob, SQL query or config file, or a table in memory.
        overrides: Settings for reading it, by dotted key, as in `{"data.separator": ";"}`.

    Returns:
        A dict with the number of `rows`, and under `columns` each column's `type` and its number
        of `missing` values.

    Raises:
        ConfigError: If there is no such data, or an override is wrong.
        DataError: If the table cannot be read.
    """
    with tempfile.TemporaryDirectory() as scratch:
        path = frames.keep(data, Path(scratch)) if frames.is_frame(data) else data
        flags = as_flags(overrides or {})
        return call(display_here(False), inspecting.summary_of, os.fspath(path), flags)


class Project(TrainingMethods, PredictionMethods, ReleaseMethods):
    """One pipeline: a config, with a method for each `headrace` command.

    Get one from `headrace.load` or `headrace.init`.

    A rejected model and a monitor's alert are results. Every failure raises a `HeadraceError`,
    with the message that the command would print. Besides the errors that it lists, any method may
    raise `ConfigError` for a wrong setting or argument, `UserCodeError` for an exception in your
    own task or component, and a plain `HeadraceError` for a full disk or a store that is down.

    Example:
        project = headrace.load("taxi.yaml")
        if project.run().verdict != "rejected":
            predictions = project.predict(frame)
    """

    def __repr__(self) -> str:
        return f"<Project {self.config.name} in {self.config.root}>"

    def with_overrides(self, overrides: Overrides) -> "Project":
        """Returns a copy of the project with some settings replaced.

        Args:
            overrides: The new values, by dotted key. `None` restores a setting's default.

        Returns:
            A new `Project`. It shares this one's root, unless `root` or `name` is replaced.

        Raises:
            ConfigError: If a setting is wrong.
        """
        loaded = overridden(self._loaded.document, self._folder, overrides)
        return Project(loaded, self._folder, self._quiet)

    def check(self) -> str:
        """Checks the config against a sample of the data, without running the pipeline.

        Returns:
            A line that says what would be learned from which data.

        Raises:
            ConfigError: If settings are wrong. The message lists all of them.
            DataError: If the data cannot be read, or needs a setting that the message names.
        """
        return call(self._display(), checking.check, self._loaded)

    def inspect(self) -> dict[str, Any]:
        """Summarises the project's table as the pipeline reads it.

        Returns:
            The same kind of dict as `headrace.inspect`.

        Raises:
            ConfigError: If the data is not a table.
            DataError: If the table cannot be read.
        """
        return call(self._display(), inspecting.summary_of_config, self._loaded)

    def schema(self, output: PathLike | None = None) -> str:
        """Returns the schema that new data is validated against.

        That is the file in `validation.schema`, or else the live model's schema, or else one that
        is inferred from the data now.

        Args:
            output: A file to write the schema to as well.

        Returns:
            The TFDV schema, in protobuf's text format.

        Raises:
            ConfigError: If `output` exists already.
        """
        return call(self._display(), running.schema, self._loaded, optional_path(output))

    def compile(self, to: Literal["airflow", "vertex"], output: PathLike) -> Path:
        """Writes the pipeline as an Airflow DAG or a Vertex pipeline spec.

        Args:
            to: The orchestrator to write it for.
            output: The file to write.

        Returns:
            The path of that file.

        Raises:
            ConfigError: If the config's cluster cannot reach its paths.
        """
        require_among("to", to, ["airflow", "vertex"])
        return call(self._display(), compiling.compile_config, self._loaded, to, os.fspath(output))

    def tfx_pipeline(self, *, resume: bool = False, accept_data: bool = False) -> "Pipeline":
        """Builds the pipeline for TFX's own `LocalDagRunner`. This imports TensorFlow.

        Args:
            resume: As in `run`.
            accept_data: As in `run`.

        Returns:
            A `tfx.dsl.Pipeline`.

        Raises:
            ConfigError: If the root is on an object store and `metadata` names no database.
        """
        with in_this_process(self._display()), self._loaded.locating_problems():
            return compiling.tfx_pipeline(self._loaded, resume, accept_data)
