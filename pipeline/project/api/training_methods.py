"""The methods of `Project` that train and score models."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from headrace_common.errors import HeadraceError
from pipeline.components.runners.results import RunResult
from pipeline.project import backtesting, evaluating, explaining, mistakes, running
from pipeline.project.api.arguments import (
    as_list,
    data_override,
    optional_path,
    optional_text,
    require_among,
    require_at_least,
)
from pipeline.project.api.base import ProjectBase
from pipeline.project.api.calls import call, stream
from pipeline.project.api.frames import Frame
from pipeline.project.api.loading import PathLike, overridden
from pipeline.project.results import Backtest, Explanation, Predictions, Scores
from pipeline.workspace.config.loader import LoadedConfig
from trainer_module.training.job import Overfit


class TrainingMethods(ProjectBase):
    def run(
        self,
        data: Frame | PathLike | None = None,
        *,
        resume: bool = False,
        accept_data: bool = False,
        on: Literal["local", "vertex"] = "local",
    ) -> RunResult:
        """Trains a model, judges it, and pushes it if it passes the gate.

        Stages whose inputs have not changed are reused, and an interrupted training resumes.

        Args:
            data: Replaces `data.path` for this run. A path, or a table in memory.
            resume: Whether to continue from the last checkpoint even though the data, the
                settings or the code have changed.
            accept_data: Whether to accept data that breaks the schema or the live model. The
                version records that you did.
            on: Where the pipeline runs.

        Returns:
            A `RunResult`. Its `verdict` is "pushed", "staged", "rejected" or "unchanged", and its
            `reasons` say why.

        Raises:
            DataError: If the data is refused.
            DivergedError: If the training loss stops being finite.
        """
        require_among("on", on, ["local", "vertex"])
        loaded = self._with_data(data)
        return _require_result(call(self._display(), running.run, loaded, on, resume, accept_data))

    def submit(
        self,
        model: PathLike,
        data: Frame | PathLike | None = None,
        *,
        test_rows: Literal["unseen", "seen"] | None = None,
        accept_data: bool = False,
    ) -> RunResult:
        """Judges a model that was trained elsewhere, and pushes it if it passes the gate.

        Args:
            model: An ONNX file, a SavedModel, or a serving folder that TFX has pushed to.
            data: As in `run`.
            test_rows: States whether the model has learned from the test rows. It is not needed
                if they are in files of their own. A model that has "seen" them can only become
                the first version.
            accept_data: As in `run`.

        Returns:
            A `RunResult`, as `run` does.

        Raises:
            ConfigError: If the model does not fit the data, or may have learned from the test rows.
            DataError: If the data is refused.
        """
        if test_rows is not None:
            require_among("test_rows", test_rows, ["unseen", "seen"])
        given = (self._with_data(data), os.fspath(model), test_rows, accept_data)
        return call(self._display(), running.submit, *given)

    def train(
        self,
        data: Frame | PathLike | None = None,
        *,
        resume: bool = False,
        accept_data: bool = False,
    ) -> RunResult:
        """Trains a model, but neither judges nor pushes it. A later `run` reuses the model.

        Args:
            data: As in `run`.
            resume: As in `run`.
            accept_data: As in `run`.

        Returns:
            A `RunResult` whose `model_dir` is the trained SavedModel, and whose `verdict` is None.

        Raises:
            DataError: If the data is refused.
            DivergedError: If the training loss stops being finite.
        """
        loaded = self._with_data(data)
        return _require_result(call(self._display(), running.train, loaded, resume, accept_data))

    def overfit(self, batches: int = 1, *, accept_data: bool = False) -> Overfit:
        """Trains on a few batches again and again, to test that the network can learn at all.

        No model is saved.

        Args:
            batches: How many batches to train on.
            accept_data: As in `run`.

        Returns:
            An `Overfit`, with the first and the last loss. `collapsed` is true if the network
            fitted the batches.

        Raises:
            DataError: If the data is refused.
        """
        require_at_least(1, batches=batches)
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
        """Scores a version or a checkpoint. The default is the latest training's best checkpoint.

        Args:
            version: A version to score on the current data. Outside the train split, rows that it
                was trained on are left out.
            run: The id of the run whose checkpoint is scored.
            step: The training step of that checkpoint.
            checkpoint: The folder of a checkpoint to score.
            splits: The splits to score. The default is `test` for a version, and every validation
                set for a checkpoint.

        Returns:
            `Scores`, with the metrics of each split.

        Raises:
            ConfigError: If there is no such model or split, or if more than one of `version`,
                `step` and `checkpoint` is given.
        """
        (scores,) = stream(
            self._display(),
            evaluating.evaluate,
            self._loaded,
            version=optional_text(version),
            run=run,
            step=step,
            checkpoint=optional_path(checkpoint),
            splits=as_list(splits),
        )
        return scores

    def watch(
        self, *, splits: Sequence[str] = (), interval: float = 10, timeout: float = 3600
    ) -> Iterator[Scores]:
        """Follows a training that runs in another process, and scores its new checkpoints.

        Args:
            splits: The splits to score. The default is every validation set.
            interval: The fewest seconds between two scores.
            timeout: The most seconds to wait for a checkpoint.

        Returns:
            An iterator of `Scores`, which ends after the training's final step.

        Raises:
            ConfigError: If no training has started within `timeout`.
        """
        require_at_least(0, interval=interval, timeout=timeout)
        options: dict[str, Any] = {"interval": interval, "timeout": timeout}
        options["splits"] = as_list(splits)
        return stream(self._display(), evaluating.evaluate, self._loaded, watch=True, **options)

    def errors(
        self, output: PathLike, *, run: str | None = None, splits: Sequence[str] = ()
    ) -> Predictions:
        """Writes a run's held-out rows with their label, prediction and loss, highest loss first.

        Args:
            output: A .csv, .tsv, .jsonl or .parquet file.
            run: The run's id. The default is the latest run that the gate judged.
            splits: The splits to write. The default is `eval` and `test`.

        Returns:
            `Predictions`, which says how many rows were written.

        Raises:
            ConfigError: If there is no such run or split, or the data has no labels.
        """
        chosen = (os.fspath(output), run, as_list(splits))
        return call(self._display(), mistakes.errors, self._loaded, *chosen)

    def explain(self, *, version: int | None = None) -> Explanation:
        """Ranks a table's columns by how much the model's score depends on each.

        Args:
            version: The version to explain. The default is the live one.

        Returns:
            An `Explanation`, whose `columns` start with the most important.

        Raises:
            ConfigError: If there is no such version, or its data is not a table.
        """
        return call(self._display(), explaining.explain, self._loaded, optional_text(version))

    def backtest(self, periods: int = 4, *, every: str | float | None = None) -> Backtest:
        """Replays regular retraining over past periods, without touching the live model.

        Args:
            periods: How many periods to replay. The last one ends where the data does.
            every: The length of a period: a duration such as "7d", or a number if the time column
                holds numbers. The default is the length of the test split.

        Returns:
            A `Backtest`, with each period's verdict and the metrics of the model that would have
            been live in it.

        Raises:
            ConfigError: If the data is not a table that is split by time, or is too short.
        """
        require_at_least(1, periods=periods)
        length = None if every is None else str(every)
        return call(self._display(), backtesting.backtest, self._loaded, periods, length)

    def _with_data(self, data: Frame | PathLike | None) -> LoadedConfig:
        if data is None:
            return self._loaded
        return overridden(self._loaded.document, self._folder, data_override(data))


def _require_result(result: RunResult | None) -> RunResult:
    if result is None:
        raise HeadraceError("This machine was a worker of a cluster. The chief has the result.")
    return result
