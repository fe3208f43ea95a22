"""The methods of `Project` that list runs and versions, export one, and change which is live."""

import os
from pathlib import Path
from typing import Any, Literal

from headrace_common.durations import is_age
from headrace_common.errors import ConfigError
from headrace_common.locations import resolved
from pipeline.project import exporting, history, releasing, reporting
from pipeline.project.api.arguments import optional_text, require_at_least
from pipeline.project.api.base import ProjectBase
from pipeline.project.api.calls import call
from pipeline.project.api.loading import PathLike
from pipeline.project.results import Collected, Export, RunSummary, StagedSummary, VersionSummary
from pipeline.registry.lineage.differences import Change
from pipeline.registry.retention import Rule


class ReleaseMethods(ProjectBase):
    def runs(self) -> list[RunSummary]:
        """Lists every run, including those that failed or were interrupted.

        Returns:
            A `RunSummary` for each run, oldest first.
        """
        return call(self._display(), history.runs, self._loaded)

    def diff(self, before: str, after: str) -> list[Change]:
        """Compares two runs.

        Args:
            before: The id of one run.
            after: The id of the other.

        Returns:
            A `Change` for each setting, input file, piece of code and metric that differs.

        Raises:
            ConfigError: If there is no such run.
        """
        return call(self._display(), history.diff, self._loaded, before, after)

    def versions(self) -> list[VersionSummary]:
        """Lists the versions in the serving folder.

        Returns:
            A `VersionSummary` for each version, oldest first. The last one is live.
        """
        return call(self._display(), history.versions, self._loaded)

    def staged(self) -> list[StagedSummary]:
        """Lists the candidates that were staged for a trial or for approval.

        Returns:
            A `StagedSummary` for each, oldest first. Its `status` says whether it is still staged.
        """
        return call(self._display(), history.staged, self._loaded)

    def lineage(
        self, version: int | Literal["live", "staged"] = "live", *, file: PathLike | None = None
    ) -> dict[str, Any]:
        """Traces a version back to its data, or an input file forward to its versions.

        Args:
            version: The version to trace back, or "staged" for the staged candidate.
            file: An input file to trace forward instead.

        Returns:
            The dict that `headrace lineage --json` prints. For a version it has the `inputs`,
            `config`, `code`, `training` and `verdict`. For a file it has the `versions` and `runs`
            that were made from it.

        Raises:
            ConfigError: If there is no such version.
        """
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
        """Finds a run's HTML report, and writes it if it is missing.

        Args:
            run: The run's id. The default is the latest run.
            version: Chooses the run that made this version instead.
            rebuild: Whether to write the report again even though it exists.
            output: A file or folder to copy the report to.

        Returns:
            The path of the report, or of its copy.

        Raises:
            ConfigError: If there is no such run or version.
        """
        chosen = (run, optional_text(version), rebuild, optional_text(output))
        return call(self._display(), reporting.report, self._loaded, *chosen)

    def export(
        self,
        to: Literal["tflite", "onnx", "mlflow", "container"],
        output: PathLike,
        *,
        version: int | None = None,
        quantize: bool = False,
        size: tuple[int, int] | None = None,
    ) -> Export:
        """Writes a version in another format, unless it then scores worse on the test rows.

        Args:
            to: The format.
            output: The file to write, or for mlflow and container a new folder.
            version: The version to export. The default is the live one.
            quantize: For tflite, whether the network computes with 8-bit integers.
            size: For tflite and onnx, the height and width of the images that the file takes.

        Returns:
            An `Export`. Its `written` is false if the export was worse than the version.

        Raises:
            ConfigError: If the version cannot be exported to this format, or its extra is missing.
        """
        if size:
            require_at_least(8, size=min(size))
        chosen = (to, os.fspath(output), optional_text(version), quantize, size)
        return call(self._display(), exporting.export, self._loaded, *chosen)

    def promote(self, reason: str = "", *, run: str | None = None) -> VersionSummary:
        """Makes the staged candidate live, or the model of any run, whatever the gate said.

        Args:
            reason: Why you override the gate. The version records it, with your user name. A staged
                candidate needs none.
            run: The run's id. The default is the staged candidate, or else the latest run that the
                gate judged.

        Returns:
            The new version.

        Raises:
            ConfigError: If a reason is missing, the run has no model, or pushes are on hold.
        """
        return call(self._display(), releasing.promote, self._loaded, reason, run)

    def withdraw(self, reason: str = "", *, run: str | None = None) -> StagedSummary:
        """Throws a staged candidate away, and ends its trial. The live model stays.

        Args:
            reason: Why you withdraw it. This is recorded, with your user name.
            run: The id of the run that staged it. The default is the candidate that has its turn.

        Returns:
            The candidate's `StagedSummary`.

        Raises:
            ConfigError: If no such candidate is staged.
        """
        return call(self._display(), releasing.withdraw, self._loaded, reason, run)

    def rollback(
        self, to: int | None = None, *, reason: str = releasing.NO_REASON, hold: bool = False
    ) -> VersionSummary:
        """Makes an earlier model live again, by copying it to a new version.

        Args:
            to: The version to go back to. The default is the model before the live one.
            reason: Why you roll back. The new version records it, with your user name.
            hold: Whether to also stop all pushes until `lift_hold` is called.

        Returns:
            The new version. Its `copy_of` is the number of the earlier one.

        Raises:
            ConfigError: If there is no such version to go back to.
        """
        target = optional_text(to)
        return call(self._display(), releasing.rollback, self._loaded, target, reason, hold)

    def lift_hold(self) -> bool:
        """Allows pushes again after `rollback(hold=True)`.

        Returns:
            Whether pushes were on hold.
        """
        return call(self._display(), releasing.lift_hold, self._loaded)

    def abandon(self, reason: str) -> int:
        """Gives up a lost or damaged live version when there is no other to roll back to.

        The next run then has no live model to compare with.

        Args:
            reason: Why you give it up. The next version records it.

        Returns:
            The number of the version that was given up.

        Raises:
            ConfigError: If the reason is empty, or a usable version is left.
        """
        return call(self._display(), releasing.abandon, self._loaded, reason)

    def gc(
        self,
        *,
        keep_runs: int = 3,
        keep_versions: int = 5,
        keep_days: float | str = 0,
        dry_run: bool = False,
    ) -> Collected:
        """Frees disk space by deleting old outputs, versions and logged predictions.

        Lineage, reports and the runs' logs are kept.

        Args:
            keep_runs: How many of the latest runs keep their outputs.
            keep_versions: How many of the latest versions are kept.
            keep_days: Also keeps the outputs and versions that are newer than this many days, or
                than a duration such as "3mo".
            dry_run: Whether to only list what would be deleted.

        Returns:
            `Collected`, with the paths that were deleted and their size.

        Raises:
            ConfigError: If another command is working in the root.
        """
        require_at_least(1, keep_runs=keep_runs, keep_versions=keep_versions)
        if not isinstance(keep_days, str):
            require_at_least(0, keep_days=keep_days)
        elif not is_age(keep_days):
            expected = "a number of days or a duration such as 3mo"
            raise ConfigError(f'keep_days: expected {expected}, got "{keep_days}".')
        rule = Rule(keep_runs, keep_versions, keep_days)
        return call(self._display(), releasing.gc, self._loaded, rule, dry_run)
