"""The candidate: the model that a run made, whatever the gate said of it, with its outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from headrace_common.errors import ConfigError
from pipeline.data.validation.schemas import SCHEMA_FILE
from pipeline.data.validation.statistics import statistics_file
from pipeline.registry.versions import STAGES_ON_RECORD
from pipeline.workspace.metadata.runs import Run
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root import LAYOUT_FILE
from pipeline.workspace.records.stages import STAGE_FILE, StageRecord
from pipeline.workspace.storage.digests import DigestMemo
from pipeline.workspace.storage.mirror import fetch
from trainer_module.export.model_files import SERVING_FORMAT


@dataclass(frozen=True)
class Candidate:
    run: str
    folders: Mapping[str, Path]
    """The outputs of each stage, by the stage's name."""

    @cached_property
    def records(self) -> dict[str, StageRecord]:
        return {name: StageRecord.read(path / STAGE_FILE) for name, path in self.folders.items()}

    @property
    def fingerprint(self) -> str:
        return self.records.get("Refitter", self.records["Trainer"]).fingerprint

    @property
    def model(self) -> Path:
        """The folder of the SavedModel that would be served."""
        return self._refit / SERVING_FORMAT if self._refit else self.judged_model

    @property
    def judged_model(self) -> Path:
        """The folder of the SavedModel that the gate scored. A refit is served in its place."""
        return self.folders["Trainer"] / "model" / SERVING_FORMAT

    @property
    def scored_in(self) -> Path:
        """The stage output that holds a sample of `model`'s predictions."""
        return self._refit or self.evaluation

    @property
    def refit_objection(self) -> str | None:
        """Why the refit failed its check, or None if it passed or there is no refit."""
        check = self.records["Refitter"].details["check"] if self._refit else None
        return check["reason"] if check and not check["passed"] else None

    @property
    def _refit(self) -> Path | None:
        return self.folders["Refitter"] / "refitted_model" if "Refitter" in self.folders else None

    @property
    def examples(self) -> Path:
        return self.folders["ExampleGen"] / "examples"

    @property
    def evaluation(self) -> Path:
        return self.folders["Evaluator"] / "evaluation"

    @cached_property
    def layout(self) -> Layout:
        return Layout.read(self.examples / LAYOUT_FILE)

    @property
    def statistics(self) -> Path:
        """The file with the statistics of the train split."""
        return statistics_file(self.folders["StatisticsGen"] / "statistics", "train")

    @property
    def schema(self) -> Path:
        return self.folders["SchemaGen"] / "schema" / SCHEMA_FILE


def candidate_of(run: Run, memo: DigestMemo, needs_verdict: bool = True) -> Candidate:
    """Returns the run's candidate, with its refit if that is undamaged and passed its check.

    Raises `ConfigError` unless every stage up to the gate has left undamaged outputs. Without
    `needs_verdict`, a run that stopped after the Trainer will do.
    """
    folders = {name: stage.folder for name, stage in run.stages.items() if stage.folder}
    if not folders.keys() >= set(STAGES_ON_RECORD) - {"Evaluator"}:
        raise ConfigError(f"The run {run.id} did not train a model, so it has no candidate.")
    if needs_verdict and "Evaluator" not in folders:
        raise ConfigError(f"The run {run.id} did not reach a verdict, so it has no candidate.")
    names = [name for name in folders if name in (*STAGES_ON_RECORD, "Transform")]
    for name in names:
        if not is_whole(folders[name], memo):
            raise ConfigError(
                f"The outputs of {name} in the run {run.id} are gone or damaged. Run again."
            )
    judged = Candidate(run.id, {name: folders[name] for name in names})
    if "Refitter" not in folders or not is_whole(folders["Refitter"], memo):
        return judged
    refitted = Candidate(run.id, {**judged.folders, "Refitter": folders["Refitter"]})
    return judged if refitted.refit_objection else refitted


def is_whole(folder: Path, memo: DigestMemo) -> bool:
    """Returns whether a stage's outputs are all there and undamaged."""
    fetch(folder)
    try:
        digests = StageRecord.read(folder / STAGE_FILE).digests
    except (OSError, ValueError):
        return False
    # The training's logs are no part of the model.
    return memo.is_intact(
        folder, {n: d for n, d in digests.items() if not n.startswith("model_run/")}
    )
