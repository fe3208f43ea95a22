"""Searches for better settings. Each trial is kept as a part, so a killed search goes on."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import apache_beam as beam
from tfx.types.standard_artifacts import Examples, HyperParameters, Model, TransformGraph

from pipeline.code_digests import own_code
from pipeline.components.beam_pipelines import data_pipeline
from pipeline.components.cached_stage import CachedStage, StageOutput, prefixed
from pipeline.components.shipping import ShippedTask
from pipeline.components.stage import LIVE_MODEL
from pipeline.components.trainer import Trainer
from pipeline.records.part_folders import discard, is_whole, seal
from pipeline.storage import mirror
from pipeline.storage.digests import value_digest
from pipeline.trainings.jobs import fetch_inputs, job_for
from pipeline.trainings.search_space import space_of, with_values
from pipeline.trainings.trials import TRIAL_FILE, Trial, write_best
from trainer_module.dataset import Dataset
from trainer_module.errors import counted
from trainer_module.progress import watcher
from trainer_module.tasks.registry import create_task
from trainer_module.training.job import Job

if TYPE_CHECKING:
    from pipeline.trainings.search import Search

_TRIALS_AT_ONCE_ON_A_CLUSTER = 4


class Tuner(CachedStage):
    inputs: ClassVar = {"examples": Examples, "transform_graph": TransformGraph, LIVE_MODEL: Model}
    outputs: ClassVar = {"best_hyperparameters": HyperParameters}
    runs_user_code = True

    def ingredients(self) -> dict[str, Any]:
        assert self.config.tune
        return {
            **self._trainer().ingredients(),
            **prefixed("tune", self.config.tune.model_dump(mode="json")),
            "gate.metric": self.config.gate.metric,
            **own_code(__file__),
        }

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        from pipeline.trainings.search import Search  # Only a search pays for importing Optuna.

        config, tune = self.config, self.config.tune
        assert tune
        scorecard = create_task(
            config.task, Dataset.of_examples(self.paths["examples"])
        ).scorecard()
        metric = config.gate.metric or scorecard.names[0]
        sign = -1 if metric in scorecard.lower_is_better else 1
        search = Search(space_of(config), metric, sign, config.train.seed, [])
        recipe = {k: v for k, v in self.key.items() if k not in ("tune.trials", "tune.minutes")}
        folders = [self.root.parts / value_digest([recipe, n]) for n in range(tune.trials)]
        left = 60 * (tune.minutes or math.inf)
        while left > 0 and (first := len(search.trials)) < tune.trials:
            size = _TRIALS_AT_ONCE_ON_A_CLUSTER if config.beam.runner and first else 1
            batch = dict(list(enumerate(folders))[first : first + size])
            self._run_lacking(search, batch, left)
            ended = [Trial.read(folder / TRIAL_FILE) for folder in batch.values()]
            search = replace(search, trials=[*search.trials, *ended])
            left -= max(trial.seconds for trial in ended)
            done = len(search.trials)
            watcher().advanced(
                done, tune.trials, f"trial {done}, best {search.best().score or 0:.4g}"
            )

        best, own = search.best(), search.trials[0]
        write_best(outputs["best_hyperparameters"], best.values)
        pruned = sum(trial.status == "pruned" for trial in search.trials)
        summary = f"{counted(len(search.trials), 'trial')}, {pruned} pruned; "
        if best.number and own.score is not None:
            summary += f"eval {metric} {best.score:.4g}, against {own.score:.4g} untuned"
        else:
            summary += (
                f"trial {best.number} is best" if best.number else "none beat the config's own"
            )
        details = {
            "metric": metric,
            "best": best.number,
            "trials": [trial.model_dump(exclude={"course"}) for trial in search.trials],
            "parts": [folder.name for folder in folders[: len(search.trials)]],
        }
        return StageOutput(summary, details=details)

    def _trainer(self) -> Trainer:
        return Trainer(self.config, self.options, self.run, self.paths, self.live)

    def _run_lacking(self, search: "Search", batch: dict[int, Path], left: float) -> None:
        work = []
        for number, folder in batch.items():
            if (
                not is_whole(folder, self.memo)
                or Trial.read(folder / TRIAL_FILE).status == "out of time"
            ):
                trial = Trial(number=number, values=search.proposal(number))
                tuned = with_values(self.config, trial.values)
                job = job_for(
                    tuned.task,
                    tuned.train,
                    self.paths["examples"],
                    self.paths["transform_graph"],
                    self._trainer().origin,
                )
                work.append((search, trial, job, ShippedTask.of(tuned.task), left, folder))
        if work and self.config.beam.runner:
            with data_pipeline(self.config.beam, len(work)) as pipeline:
                _ = pipeline | beam.Create(work) | beam.MapTuple(_run_trial)
        else:
            for arguments in work:
                _run_trial(*arguments)
        for folder in batch.values():
            mirror.fetch(folder)


def _run_trial(
    search: "Search", trial: Trial, job: Job, task: ShippedTask, left: float, folder: Path
) -> None:
    fetch_inputs(job)
    job = job.model_copy(update={"task": task.settings.model_dump(mode="json")})
    ended = search.run(trial, job, left)
    discard(folder)
    ended.write(folder / TRIAL_FILE)
    seal(folder)
