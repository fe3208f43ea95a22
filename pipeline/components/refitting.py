"""What every Refitter does, however its model is trained: when to refit, and the checks."""

import shutil
from abc import abstractmethod
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from tfx.types import standard_artifacts as artifacts

from headrace_common import atomic
from pipeline.components.cached_stage import LIVE, CachedStage, StageOutput
from pipeline.components.deciding import AS_TRAINED, decision_of
from pipeline.components.stage import LIVE_MODEL, Outcome
from pipeline.evaluation.gate.baseline import Baseline
from pipeline.evaluation.gate.refits import (
    check_refit,
    check_trial,
    is_trial_due,
    write_trial_examples,
)
from pipeline.registry.trainings.folders import REFIT_OF
from pipeline.registry.versions import Version
from pipeline.workspace.records.evaluated_rows import SAMPLE_FOLDER
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.part_folders import discard, seal
from pipeline.workspace.records.root import LAYOUT_FILE
from pipeline.workspace.records.verdict import VERDICT_FILE, Check, Verdict
from pipeline.workspace.storage.digests import value_digest
from trainer_module.data.dataset import Dataset
from trainer_module.export.deciding import store_decision, thresholds_of
from trainer_module.export.model_files import CHECKPOINT, JUDGED_MODEL, SERVING_FORMAT
from trainer_module.task import Task
from trainer_module.tasks.registry import create_task

_DECISION = "the judged model's threshold or costs"


class RefitStage(CachedStage):
    """Trains the model that passed the gate again on all rows, and checks the result against it.

    A subclass is named `Refitter`. It implements `train`, and adds `own_code(__file__)` to the
    ingredients.
    """

    inputs: ClassVar = {
        "examples": artifacts.Examples,
        "model": artifacts.Model,
        "model_run": artifacts.ModelRun,
        "model_blessing": artifacts.ModelBlessing,
    }
    optional_inputs = (LIVE_MODEL,)
    outputs: ClassVar = {"refitted_model": artifacts.Model}

    @abstractmethod
    def train(self, examples: Path, export: Path, ingredients: dict[str, Any]) -> dict[str, Any]:
        """Trains with the judged model's settings and choices. A trial calls this a second time.

        Args:
            examples: The examples. Learn from the train split of `Dataset.with_all_rows()`.
            export: The folder to create, with a model that `ServedModel` can load.
            ingredients: What identifies this training, for a working folder that it can resume in.

        Returns:
            Details for the stage's record. `gc` keeps the folder under "training", and the folders
            in the root's `parts` that are named under "parts". "rows" counts the rows that it
            learned from, if those are a sample.
        """

    def execute(self) -> Outcome:
        if not self.verdict.passed:
            return Outcome("skipped", "the gate rejected the model", None)
        outcome = super().execute()
        assert outcome.record
        check = Check.model_validate(outcome.record.details["check"])
        if check.passed or not self._may_serve_the_judged_model:
            return outcome
        return Outcome("skipped", f"the judged model is kept, because {check.reason}", None)

    @property
    def _may_serve_the_judged_model(self) -> bool:
        """It may unless the user asked for a refit, or the gate has left a question to one."""
        return not (self.config.train.refit or self._rival or self.config.task.quantile_levels())

    @property
    def adjustable(self) -> Collection[str]:
        return (_DECISION, "gate", LIVE) if decision_of(self.config) else ()

    def ingredients(self) -> dict[str, Any]:
        gate, judged = self.config.gate, self.record_of("model")
        return {
            REFIT_OF: judged.details[AS_TRAINED]["identity"],
            _DECISION: judged.fingerprint,
            "gate": value_digest([gate.metric, gate.tolerance, gate.confidence]),
            LIVE: self._rival and self._rival.identity,
        }

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        examples, folder = self.paths["examples"], outputs["refitted_model"]
        dataset, export = Dataset.of_examples(examples), folder / SERVING_FORMAT
        details = self._kept(export) or self.train(examples, export, self.ingredients())
        self._decide_as_judged(export)
        parts = [*details.get("parts", ())]

        # The next gate scores the judged model, and fine-tuning starts from it: it has not seen the
        # rows that the next run tests on.
        judged = self.paths["model"] / SERVING_FORMAT
        shutil.copytree(judged, export / JUDGED_MODEL)
        shutil.rmtree(export / CHECKPOINT, ignore_errors=True)
        if (export / JUDGED_MODEL / CHECKPOINT).exists():
            (export / JUDGED_MODEL / CHECKPOINT).rename(export / CHECKPOINT)

        task = create_task(self.config.task, dataset)
        check, sample = check_refit(task, examples, export, judged, self.config.gate)
        sample.write(folder / SAMPLE_FOLDER)
        if check.passed and self._rival:
            trial = self._trial(self._rival, task, folder.with_name("trial"), parts)
            reason = f"{check.reason}; {trial.reason}" if trial.passed else trial.reason
            check = Check(passed=trial.passed, reason=reason)
        rows = dataset.with_all_rows().rows("train")
        details = {"rows": rows, **details, "check": check.model_dump(), "parts": parts}
        which = "all" if details["rows"] == rows else f"a random {details['rows']:,} of all"
        return StageOutput(f"learned from {which} {rows:,} rows; {check.reason}", details=details)

    def _kept(self, export: Path) -> dict[str, Any] | None:
        """Copies the refit of the same trained model, if there is one, and returns its details."""
        if not self.adjusted:
            return None
        folder, record = self.adjusted
        shutil.copytree(folder / "refitted_model" / SERVING_FORMAT, export)
        shutil.rmtree(export / JUDGED_MODEL)
        return record.details

    def _decide_as_judged(self, export: Path) -> None:
        """The eval split can no longer choose a threshold, since the refit has learned from it."""
        if decision := decision_of(self.config):
            # A Tuner may have replaced the config's threshold, so only the judged model's counts.
            settings = decision.model_copy(update={"threshold": "auto"})
            store_decision(export, settings, thresholds_of(self.paths["model"] / SERVING_FORMAT))

    @cached_property
    def verdict(self) -> Verdict:
        return Verdict.read(self.paths["model_blessing"] / VERDICT_FILE)

    @property
    def _rival(self) -> Version | None:
        """The live version, if its served model beat the judged model. `_trial` then decides."""
        is_due = self.live and self.live.number == self.verdict.live_version
        return self.live if is_due and is_trial_due(self.verdict, self.config.gate) else None

    def _trial(self, live: Version, task: Task, export: Path, parts: list[str]) -> Check:
        """Refits on the rows that the live model learned from, and compares the two models."""
        examples = self.paths["examples"]
        served = Baseline(live, True, Layout.read(examples / LAYOUT_FILE), as_served=True)
        ingredients = self.ingredients() | {"the rows": "those of the live model"}
        discard(rows := self.root.parts / value_digest(ingredients))
        with atomic.writing_folder(rows) as draft:
            write_trial_examples(examples, served, draft)
        seal(rows)
        parts.append(rows.name)
        self.train(rows, export, ingredients)
        self._decide_as_judged(export)
        check = check_trial(task, examples, export, served, self.config.gate)
        shutil.rmtree(export)
        return check
