"""The Trainer stage. It calls `run_fn`, in a working folder that outlives a failed run."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from tfx.types.standard_artifacts import Examples, Model, TransformGraph

from headrace_common.locations import portable
from pipeline.components import time_limit
from pipeline.components.cached_stage import LIVE, StageOutput, prefixed
from pipeline.components.deciding import TrainerStage, for_training
from pipeline.components.stage import LIVE_MODEL
from pipeline.components.training import carry_out, summary_of
from pipeline.registry.trainings.folders import Trainings
from pipeline.registry.trainings.jobs import job_for, train_settings
from pipeline.registry.trainings.origins import Origin, find_origin
from pipeline.registry.trainings.search_space import with_values
from pipeline.registry.trainings.trials import read_best
from pipeline.registry.versions import Registry
from pipeline.workspace.code_digests import own_code, task_code
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.stages import STAGE_FILE, StageRecord
from trainer_module.export.model_files import SERVING_FORMAT
from trainer_module.tasks.registry import loaded_settings
from trainer_module.train_settings import TrainSettings
from trainer_module.training.job import LEARNERS_FOLDER


class Trainer(TrainerStage):
    inputs: ClassVar = {"examples": Examples, "transform_graph": TransformGraph, LIVE_MODEL: Model}
    optional_inputs = ("best_hyperparameters",)
    runs_user_code = True

    @cached_property
    def tuned(self) -> Config:
        best = self.paths.get("best_hyperparameters")
        return with_values(self.config, read_best(best)) if best else self.config

    @cached_property
    def settings(self) -> TrainSettings:
        return train_settings(self.tuned.task, self.tuned.train)

    @cached_property
    def origin(self) -> Origin | None:
        return find_origin(self.settings.init_from, self.root, Registry.of(self.config), self.live)

    def shaping_ingredients(self) -> dict[str, Any]:
        settings = loaded_settings(for_training(self.tuned).task)
        task = settings.model_dump(mode="json", exclude={"type"})
        ingredients = {
            **prefixed("train", self.settings.affecting_weights()),
            **prefixed("task", task),
            **task_code(*self.config.task.user_code()),
            **{str(path): self.memo.of(path) for path in settings.files()},
            **settings.revisions(),
            "the examples": self.record_of("examples").fingerprint,
            "the preprocessing": self.record_of("transform_graph").fingerprint,
            **own_code(__file__),
        }
        if start := self.settings.init_from:
            name = LIVE if start.version == "live" else "the initial weights"
            ingredients[name] = self.origin and self.origin.digest
        return ingredients

    def train(self, outputs: dict[str, Path]) -> StageOutput:
        key = {name: value for name, value in self.key.items() if name not in self.adjustable}
        training = Trainings(self.root).choose(key, self.run, self.options.resume)
        job = job_for(
            for_training(self.tuned).task,
            self.tuned.train,
            self.paths["examples"],
            self.paths["transform_graph"],
            self.origin,
        )
        is_last = not (self.refits or self.config.may_refit)
        update = {"carry_on_from": training.carried_on_from, "uses_spare_time": is_last}
        job = job.model_copy(update=update)
        export = outputs["model"] / SERVING_FORMAT
        result = carry_out(self, job, training.folder, export, time_limit.for_training(self))
        skipped = shutil.ignore_patterns("checkpoints", LEARNERS_FOLDER, ".*")
        shutil.copytree(training.folder, outputs["model_run"], ignore=skipped, dirs_exist_ok=True)
        summary = summary_of(result, self.settings.export == "best")
        details = {
            "training": portable(training.folder),
            "initial_weights": self.origin and self.origin.description,
            "carried_on_from": training.carried_on_from and portable(training.carried_on_from),
            **result.model_dump(),
        }
        return StageOutput(summary, details=details)

    def artifact_properties(self, folder: Path) -> dict[str, dict[str, Any]]:
        details = StageRecord.read(folder / STAGE_FILE).details
        sources = {name: details[name] for name in ("initial_weights", "carried_on_from")}
        return {"model": {name: source for name, source in sources.items() if source}}
