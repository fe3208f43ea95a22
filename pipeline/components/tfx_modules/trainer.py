"""The Trainer stage of a TFX module. It calls `run_fn`, and adopts the model that this exports."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from tfx.types.standard_artifacts import Examples, Model, TransformGraph

from headrace_common.errors import HeadraceError, SettingError, listing
from headrace_common.locations import portable
from pipeline.components.cached_stage import LIVE, StageOutput, prefixed
from pipeline.components.deciding import TrainerStage
from pipeline.components.stage import LIVE_MODEL
from pipeline.components.tfx_modules.kept_training import KeptTraining, restore
from pipeline.components.tfx_modules.module_stage import Analysis, ModuleStage
from pipeline.components.tfx_modules.process import end_process
from pipeline.components.tfx_modules.training import Arguments
from pipeline.registry.trainings.trials import BEST_FILE
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.code_digests import own_code
from pipeline.workspace.storage.digests import value_digest
from pipeline.workspace.storage.mirror import fetch
from trainer_module.data.dataset import Dataset
from trainer_module.export.model_files import SERVING_FORMAT
from trainer_module.tasks.tfx.eval_config import stated_output

_LENGTH = {"steps", "epochs", "batch_size"}
_USED_SETTINGS = {
    "steps",
    "epochs",
    "seed",
    "refit",
    "init_from",
    "device",
    "gpus",
    "memory_growth",
}


def _is_saved_model(version: Version) -> bool:
    return (version.judged_model / "saved_model.pb").exists()


class TrainingStage(ModuleStage):
    """What the Trainer and the Tuner share: their inputs, and the settings for `FnArgs`."""

    inputs: ClassVar = {
        "examples": Examples,
        "transform_graph": TransformGraph,
        "transformed_examples": Examples,
        LIVE_MODEL: Model,
    }

    @cached_property
    def base(self) -> Version | None:
        """The version that `train.init_from` names, which the module gets as `base_model`."""
        if not (start := self.config.train.init_from):
            return None
        if start.version == "live":  # It may be a model of another kind.
            return self.live if self.live and _is_saved_model(self.live) else None
        version = Registry.of(self.config).named(str(start.version), "train.init_from")
        fetch(version.folder)
        if not _is_saved_model(version):
            raise SettingError("train.init_from", f"version {version.number} is no SavedModel.")
        return version

    def training_ingredients(self, key: str) -> dict[str, Any]:
        start = self.config.train.init_from
        weights = LIVE if start and start.version == "live" else "the initial weights"
        return {
            **self.module_ingredients(key),
            **prefixed("train", self.config.train.model_dump(include=_LENGTH)),
            **prefixed("task", self.settings.model_dump(include={"eval_steps", "default_steps"})),
            "the examples": self.record_of("examples").fingerprint,
            "the preprocessing": self.record_of("transform_graph").fingerprint,
            **({weights: self.base and self.base.identity} if start else {}),
        }

    @cached_property
    def training_arguments(self) -> Arguments:
        return self.arguments(
            Dataset.of_examples(self.paths["examples"]),
            self.paths["transform_graph"],
            self.paths["transformed_examples"],
            self.base.judged_model if self.base else None,
        )


class Trainer(TrainingStage, TrainerStage):
    optional_inputs = ("best_hyperparameters",)

    def shaping_ingredients(self) -> dict[str, Any]:
        return {
            **self._of_the_training,
            **prefixed("task", self.settings.model_dump(include={"positive"})),
            "signature": self.config.signature.model_dump(mode="json"),
            "the output to score": stated_output(self.settings),
        }

    def train(self, outputs: dict[str, Path]) -> StageOutput:
        examples, arguments = self.paths["examples"], self.training_arguments
        self._train(outputs, part := self.root.parts / value_digest(self._of_the_training))
        analysis = Analysis.model_validate(self.record_of("transform_graph").details["analysis"])
        try:
            adopted = self.adopt(outputs["model"] / SERVING_FORMAT, examples, arguments, analysis)
        except HeadraceError:  # It may ask for a setting under `signature`.
            read = self._files_read()
            kept = KeptTraining(files_read=read, tried_keras=self.tried_keras, notes=self.notes)
            kept.keep(outputs, part)
            raise
        details = {
            "keras": self.keras,
            "tried_keras": self.tried_keras,
            "steps": arguments.train_steps,
            "hyperparameters": self._hyperparameters,
            "base_model": arguments.base_model and portable(arguments.base_model),
        }
        summary = f"run_fn on Keras {self.keras}; the model {adopted.summary}"
        return StageOutput(summary, [*self.notes, *adopted.notes, *self._unused()], details)

    def _train(self, outputs: dict[str, Path], part: Path) -> None:
        if kept := restore(part, outputs, self.memo):
            self.tried_keras, self.notes = kept.tried_keras, [*kept.notes]
            self.files_used.update(map(Path, kept.files_read))
        else:
            self.keep_keras_of("best_hyperparameters", "transform_graph")
            folders = outputs["model"], outputs["model_run"]
            self.run_trainer(self.training_arguments, self._hyperparameters, *folders)
        if not self.refits:
            end_process()

    @cached_property
    def _of_the_training(self) -> dict[str, Any]:
        """The ingredients of what `run_fn` writes. The others only say how to read that."""
        return {
            **self.training_ingredients("trainer"),
            "the hyperparameters": self._hyperparameters,
            **own_code(__file__),
        }

    @cached_property
    def _hyperparameters(self) -> dict[str, Any] | None:
        if best := self.paths.get("best_hyperparameters"):
            return json.loads((best / BEST_FILE).read_bytes())
        return self.settings.stated_hyperparameters()

    def _unused(self) -> list[str]:
        train = self.config.train
        unused = train.model_fields_set - _USED_SETTINGS - (_LENGTH if train.epochs else set())
        names = listing(f"train.{name}" for name in sorted(unused))
        return [f"run_fn decides how to train, so it ignores {names}."] if unused else []
