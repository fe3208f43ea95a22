"""Runs the stages that `headrace train` left out, so that its model can become a version.

They get that run's own outputs. Starting the pipeline again would train another model if the data
had changed since.
"""

import time
from datetime import UTC, datetime
from pathlib import Path

from headrace_common.progress import watcher
from pipeline.components.stage import LIVE_MODEL
from pipeline.registry.candidates import candidate_of
from pipeline.registry.trainings.jobs import with_code_of
from pipeline.registry.versions import Registry
from pipeline.workspace.config.config import Config
from pipeline.workspace.metadata.runs import Run
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import RunOptions, StageRun
from pipeline.workspace.storage.digests import DigestMemo
from trainer_module.training.devices import connect

_OF_THE_MODEL = ("data", "validation", "task", "train", "tune", "submitted", "signature")


def judged(run: Run, config: Config) -> Run:
    """Returns the run with an Evaluator, and a Refitter if one is due. The caller holds the lock.

    The gate's settings and the live model are today's.
    """
    made = candidate_of(run, DigestMemo(Root.of(config).digest_memo), needs_verdict=False)
    config, registry = _as_trained(config, run), Registry.of(config)
    live = None if registry.fault() else registry.live()
    connect(config.train)  # This must come before any other use of TensorFlow.

    from pipeline.components.dag import stages_through

    options = RunOptions.model_validate(run.stages["Trainer"].options | {"last_stage": "Refitter"})
    stages = {name: stage for name, stage in run.stages.items() if name in made.folders}
    paths: dict[str, Path] = {LIVE_MODEL: live.whole().folder} if live else {}
    for kind in stages_through(config, options):
        if folder := made.folders.get(name := kind.__name__):
            paths |= {output: folder / output for output in kind.outputs}
        elif name in ("Evaluator", "Refitter"):
            watcher().stage_started(name)
            started, clock = datetime.now(UTC), time.perf_counter()
            inputs = {
                key: paths[key] for key in paths.keys() & {*kind.inputs, *kind.optional_inputs}
            }
            outcome = kind(config, options, run.id, inputs, live).execute()
            watcher().stage_ended(
                name, outcome.status, time.perf_counter() - clock, outcome.summary
            )
            paths |= outcome.paths
            paths["model_blessing"] = paths["blessing"]
            stages[name] = StageRun(
                name=name,
                status=outcome.status,
                started=started,
                folder=outcome.folder,
                record=outcome.record,
                config=config.model_dump(mode="json", exclude_unset=True),
            )
    return Run(run.id, stages)


def _as_trained(config: Config, run: Run) -> Config:
    """Returns the config with the settings that the run's model was made with."""
    now = config.model_dump(mode="json", exclude_unset=True)
    settings = {key: value for key, value in now.items() if key not in _OF_THE_MODEL}
    settings |= {key: value for key, value in run.config.items() if key in _OF_THE_MODEL}
    if "task" in settings:
        settings["task"] = with_code_of(config.task, settings["task"])
    return Config.model_validate(settings)
