"""The Tuner stage searches for better settings. It stores each trial, so a search can resume."""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import apache_beam as beam
from tfx.types.standard_artifacts import Examples, HyperParameters, Model, TransformGraph

from headrace_common.errors import counted
from headrace_common.locations import portable
from headrace_common.progress import watcher
from pipeline.components import time_limit
from pipeline.components.beam.pipelines import data_pipeline
from pipeline.components.beam.shipping import ShippedTask
from pipeline.components.cached_stage import CachedStage, StageOutput, prefixed
from pipeline.components.deciding import for_training
from pipeline.components.stage import LIVE_MODEL
from pipeline.components.trainer import Trainer
from pipeline.registry.trainings.jobs import fetch_inputs, job_for, train_settings
from pipeline.registry.trainings.search_space import with_values
from pipeline.registry.trainings.trials import TRIAL_FILE, Trial, write_best
from pipeline.vertex.custom_jobs import json_argument, run_custom_job, worker_pools
from pipeline.workspace.code_digests import own_code
from pipeline.workspace.records.part_folders import discard, is_whole, seal
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.digests import value_digest
from trainer_module.data.dataset import Dataset
from trainer_module.metrics.names import is_cost
from trainer_module.tasks.registry import create_task
from trainer_module.training.deadline import Deadline
from trainer_module.training.job import Job

if TYPE_CHECKING:
    from pipeline.registry.trainings.search import Search

_TRIALS_AT_ONCE_ON_A_CLUSTER = 4
_JOB_MODULE = "pipeline.components.tuning_job"


class Tuner(CachedStage):
    inputs: ClassVar = {"examples": Examples, "transform_graph": TransformGraph, LIVE_MODEL: Model}
    outputs: ClassVar = {"best_hyperparameters": HyperParameters}
    runs_user_code = True

    def ingredients(self) -> dict[str, Any]:
        assert self.config.tune
        return {
            **self._trainer().shaping_ingredients(),
            **prefixed("tune", self.config.tune.model_dump(mode="json")),
            "gate.metric": self._metric,
            **own_code(__file__),
        }

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        assert self.config.tune
        cache_key = {k: v for k, v in self.key.items() if k not in ("tune.trials", "tune.minutes")}
        count = self.config.tune.trials
        folders = [self.root.parts / value_digest([cache_key, n]) for n in range(count)]
        if self._has_own_machine:
            self._search_in_custom_job(folders)
        search = self.search(folders, only_read=self._has_own_machine)
        metric = search.metric
        best, own = search.best(), search.trials[0]
        write_best(outputs["best_hyperparameters"], best.values)
        pruned = sum(trial.status == "pruned" for trial in search.trials)
        summary = f"{counted(len(search.trials), 'trial')}, {pruned} pruned; "
        if best.number and own.score is not None:
            summary += f"eval {metric} {best.score:.4g}, against {own.score:.4g} untuned"
        else:
            summary += (
                f"trial {best.number} is best"
                if best.number
                else "none beat the config's own settings"
            )
        details = {
            "metric": metric,
            "best": best.number,
            "trials": [trial.model_dump(exclude={"course"}) for trial in search.trials],
            "parts": [folder.name for folder in folders[: len(search.trials)]],
        }
        return StageOutput(summary, details=details)

    @cached_property
    def _deadline(self) -> Deadline:
        return time_limit.for_search(self)

    def search(self, folders: list[Path], only_read: bool = False) -> "Search":
        """Runs a trial for each folder that has none yet, until the time is spent."""
        # Only a search pays for importing Optuna.
        from pipeline.registry.trainings.search import Search, default_space

        config, tune = for_training(self.config), self.config.tune
        assert tune
        task = create_task(config.task, Dataset.of_examples(self.paths["examples"]))
        scorecard = task.scorecard()
        metric = self._metric or scorecard.names[0]
        sign = -1 if metric in scorecard.lower_is_better else 1
        train = train_settings(config.task, config.train)
        space = tune.space or default_space(task, train, self.paths["transform_graph"])
        search = Search(space, metric, sign, config.train.seed, [])
        left = min(60 * (tune.minutes or math.inf), max(self._deadline.left(), 1))
        while left > 0 and (first := len(search.trials)) < tune.trials:
            size = _TRIALS_AT_ONCE_ON_A_CLUSTER if self._uses_beam and first else 1
            batch = dict(list(enumerate(folders))[first : first + size])
            if not only_read:
                self._run_missing_trials(search, batch, left)
            for folder in batch.values():
                mirror.fetch(folder)
            ended = [Trial.read(folder / TRIAL_FILE) for folder in batch.values()]
            search = replace(search, trials=[*search.trials, *ended])
            left -= max(trial.seconds for trial in ended)
            done = len(search.trials)
            watcher().advanced(
                done, tune.trials, f"trial {done}, best {search.best().score or 0:.4g}"
            )
        return search

    @property
    def _metric(self) -> str | None:
        """`gate.metric`, unless it is a cost. The search must hold whatever the costs become."""
        metric = self.config.gate.metric
        return None if metric and is_cost(metric) else metric

    @property
    def _has_own_machine(self) -> bool:
        vertex = self.config.vertex
        return bool(self.options.orchestrator == "vertex" and vertex and vertex.trainer)

    @property
    def _uses_beam(self) -> bool:
        return bool(self.config.beam.runner) and not self._has_own_machine

    def _search_in_custom_job(self, folders: list[Path]) -> None:
        """One job runs all trials, because Vertex takes minutes to start each machine."""
        config, vertex = self.config, self.config.vertex
        assert vertex
        order = {
            "config": config.to_json(),
            "run": self.run,
            "paths": {name: portable(path) for name, path in self.paths.items()},
            "parts": [folder.name for folder in folders],
        }
        pools = worker_pools(vertex, _JOB_MODULE, [json_argument(order)], workers=1)
        run_custom_job(vertex, f"{config.name}-tuning", pools)

    def _trainer(self) -> Trainer:
        return Trainer(self.config, self.options, self.run, self.paths, self.live)

    def _run_missing_trials(self, search: "Search", batch: dict[int, Path], left: float) -> None:
        work = []
        for number, folder in batch.items():
            if (
                not is_whole(folder, self.memo)
                or Trial.read(folder / TRIAL_FILE).status == "out of time"
            ):
                trial = Trial(number=number, values=search.proposal(number))
                tuned = with_values(for_training(self.config), trial.values)
                job = job_for(
                    tuned.task,
                    tuned.train,
                    self.paths["examples"],
                    self.paths["transform_graph"],
                    self._trainer().origin,
                ).until(self._deadline)
                work.append((search, trial, job, ShippedTask.of(tuned.task), left, folder))
        if work and self._uses_beam:
            with data_pipeline(self.config.beam, len(work)) as pipeline:
                _ = pipeline | beam.Create(work) | beam.MapTuple(_run_trial)
        else:
            for arguments in work:
                _run_trial(*arguments)


def _run_trial(
    search: "Search", trial: Trial, job: Job, task: ShippedTask, left: float, folder: Path
) -> None:
    fetch_inputs(job)
    job = job.model_copy(update={"task": task.settings.model_dump(mode="json")})
    ended = search.run(trial, job, left)
    discard(folder)
    ended.write(folder / TRIAL_FILE)
    seal(folder)
