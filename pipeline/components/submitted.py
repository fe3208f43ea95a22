"""The Trainer of `headrace submit`, which takes in a finished model and trains nothing."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from tfx.types.standard_artifacts import ExampleAnomalies, Examples

from headrace_common.locations import portable
from pipeline.components.cached_stage import StageOutput, prefixed
from pipeline.components.deciding import TrainerStage
from pipeline.registry.submitted_files import files_of_model
from pipeline.workspace.code_digests import own_code
from pipeline.workspace.config.submission import Submission
from pipeline.workspace.records.stages import SEEN_SPLITS
from trainer_module.data.dataset import GAP, Dataset
from trainer_module.export.model_files import SERVING_FORMAT
from trainer_module.export.outside.adoption import adopt
from trainer_module.task_settings import NO_DECISION, SupervisedSettings
from trainer_module.tasks.external import ExternalTask
from trainer_module.tasks.registry import loaded_settings
from trainer_module.tasks.tfx.eval_config import stated_output


class Trainer(TrainerStage):
    # The anomalies are an input so that every orchestrator waits for the validator.
    inputs: ClassVar = {"examples": Examples, "anomalies": ExampleAnomalies}
    identifying_files = ("model/",)  # The same model from another path is no new version.

    def shaping_ingredients(self) -> dict[str, Any]:
        return {
            "the submitted model": {portable(f): self.memo.of(f) for f in self._files.values()},
            "submitted.test_rows": self._submission.test_rows,
            **prefixed("signature", self.config.signature.model_dump(mode="json")),
            **prefixed("task", self._settings.model_dump(include={"positive"})),
            "the EvalConfig's output": stated_output(self._settings),
            "the examples": self.record_of("examples").fingerprint,
            **own_code(__file__),
        }

    def train(self, outputs: dict[str, Path]) -> StageOutput:
        examples, export = self.paths["examples"], outputs["model"] / SERVING_FORMAT
        task = ExternalTask(
            self._settings.model_copy(update=NO_DECISION), Dataset.of_examples(examples)
        )
        for name, file in self._files.items():
            (export / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, export / name)
        adopted = adopt(export, examples, task, self.config.signature)

        notes, seen = adopted.notes, ["train", "eval", GAP]
        if self._submission.test_rows == "seen":
            seen.append("test")
            notes.append(
                "The model has learned from the test rows, so its scores are too good. Later "
                "models are compared with it on newer rows, once there are enough."
            )
        source = Path(self._submission.model)
        details = {"submitted": portable(source), SEEN_SPLITS: seen}
        return StageOutput(f"{source.name} {adopted.summary}", notes, details)

    @property
    def _submission(self) -> Submission:
        assert self.config.submitted
        return self.config.submitted

    @cached_property
    def _settings(self) -> SupervisedSettings:
        settings = loaded_settings(self.config.task)
        assert isinstance(settings, SupervisedSettings), "The checks refuse any other task."
        return settings

    @cached_property
    def _files(self) -> dict[str, Path]:
        return files_of_model(Path(self._submission.model))
