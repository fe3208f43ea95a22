"""`TrainerStage`, the base of every Trainer. It keeps a model whose decision alone changes.

The decision is how probabilities become the predicted class: `task.threshold` and `task.costs`. A
model is trained without those settings, and they are then built into its export.
"""

import re
import shutil
from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from tfx.types.standard_artifacts import Model, ModelRun

from headrace_common.errors import SettingErrors
from pipeline.components.cached_stage import CachedStage, StageOutput, prefixed
from pipeline.registry.fresh_process import start_loader
from pipeline.registry.trainings.search_space import with_values
from pipeline.workspace.code_digests import user_sources
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.stages import TRAINED_BY
from pipeline.workspace.storage.digests import value_digest
from trainer_module.data.dataset import Dataset, Label
from trainer_module.export.deciding import choose_thresholds, store_decision, thresholds_of
from trainer_module.export.model_files import DESCRIPTION, SERVING_FORMAT, ModelDescription
from trainer_module.metrics import names
from trainer_module.task_settings import NO_DECISION, SupervisedSettings
from trainer_module.tasks.registry import loaded_settings

AS_TRAINED = "as_trained"
"""The Trainer's detail that describes the model before the decision was built in."""
_HAS_OWN_DECISION = re.compile(r"\.(threshold|costs)\b|def (outputs|calibrate)\b")


def decision_of(config: Config) -> SupervisedSettings | None:
    """Returns the task's settings, if their decision can be built into a trained model.

    It cannot if the user's own task or learner takes part in the decision, or reads it.
    """
    settings = loaded_settings(config.task)
    if not isinstance(settings, SupervisedSettings):
        return None
    trains_here = settings.has_network and not config.submitted
    files = [file for _, file in user_sources(config.task)] if trains_here else []
    is_own = any(_HAS_OWN_DECISION.search(file.read_text(errors="replace")) for file in files)
    return None if is_own else settings


def for_training(config: Config) -> Config:
    """Returns the config without the decision, unless `train.monitor` watches what it decides."""
    decision = decision_of(config)
    monitored = (config.train.monitor or "").rpartition("/")[2]
    if not (decision and decision.has_decision) or names.is_cost(monitored):
        return config
    kept = names.THRESHOLD if monitored.startswith((*names.DECISIONS, *names.TAG_DECISIONS)) else ""
    return with_values(config, {f"task.{k}": v for k, v in NO_DECISION.items() if k != kept})


class TrainerStage(CachedStage):
    """Makes the model. A subclass is named `Trainer`, and implements two methods."""

    outputs: ClassVar = {"model": Model, "model_run": ModelRun}

    @abstractmethod
    def shaping_ingredients(self) -> dict[str, Any]:
        """Lists everything that `train` depends on, as `ingredients` does."""

    @abstractmethod
    def train(self, outputs: dict[str, Path]) -> StageOutput:
        """Fills the outputs, as `make` does, with the settings that `for_training` leaves."""

    @property
    def tuned(self) -> Config:
        """The config, with the values that a Tuner has chosen."""
        return self.config

    @property
    def adjustable(self) -> Collection[str]:
        return prefixed("task", NO_DECISION).keys() if decision_of(self.config) else ()

    def ingredients(self) -> dict[str, Any]:
        shaping, decision = self.shaping_ingredients(), decision_of(self.tuned)
        if not decision:
            return shaping
        # What the training itself has used goes under another name, which is not adjustable.
        used = [shaping.get(f"task.{name}", value) for name, value in NO_DECISION.items()]
        stated = decision.model_dump(mode="json", include=set(NO_DECISION))
        watched = {"the monitored decision": used} if used != [*NO_DECISION.values()] else {}
        return {**shaping, **watched, **prefixed("task", stated)}

    def prepare_push(self) -> None:
        """Lets the Pusher's helper process do its imports while this stage works."""
        if self.options.last_stage == "Pusher" and self.options.orchestrator == "beam":
            start_loader()

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        examples, export = self.paths["examples"], outputs["model"] / SERVING_FORMAT
        label = Dataset.of_examples(examples).label
        if problems := list(loaded_settings(self.config.task).label_problems(label)):
            raise SettingErrors(problems)
        self.prepare_push()
        trained = self._kept(outputs) or self._trained(outputs)
        thresholds = trained.details[AS_TRAINED]["thresholds"]
        if not (decision := decision_of(self.tuned)):
            return replace(trained, summary=trained.summary + _described(thresholds, None, label))
        if decision.has_decision:
            thresholds = choose_thresholds(export, examples, decision)
        if decision.has_decision or self.adjusted:
            store_decision(export, decision, thresholds)
        details = dict(trained.details)
        if "calibration" in details:
            details["calibration"] = ModelDescription.read(export / DESCRIPTION).calibration
        summary = trained.summary + _described(thresholds, decision, label)
        return StageOutput(summary, trained.notes, details)

    def _trained(self, outputs: dict[str, Path]) -> StageOutput:
        made = self.train(outputs)
        as_trained = {
            "identity": value_digest([self.key, self._files_read()]),
            "summary": made.summary,
            "thresholds": thresholds_of(outputs["model"] / SERVING_FORMAT),
        }
        return replace(made, details={**made.details, TRAINED_BY: self.run, AS_TRAINED: as_trained})

    def _kept(self, outputs: dict[str, Path]) -> StageOutput | None:
        if not self.adjusted:
            return None
        folder, record = self.adjusted
        for name, output in outputs.items():
            if (folder / name).exists():
                shutil.copytree(folder / name, output, dirs_exist_ok=True)
        return StageOutput(record.details[AS_TRAINED]["summary"], record.notes, record.details)


def _described(
    thresholds: Mapping[str, float], decision: SupervisedSettings | None, label: Label
) -> str:
    """Returns the end of the Trainer's line."""
    if (threshold := thresholds.get(names.THRESHOLD)) is None:
        return ""
    if decision and decision.costs:
        return f', threshold {threshold:.3g} for "{decision.positive_class(label)}"'
    return "" if threshold == 0.5 else f", threshold {threshold:.3g}"
