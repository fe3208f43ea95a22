"""Finds the settings outside `task` that do not fit a TFX module, before a run."""

from collections.abc import Iterator

from headrace_common.errors import SettingError
from pipeline.registry.versions import Registry
from pipeline.workspace.config.config import Config
from trainer_module.tasks.tfx.settings import TfxSettings


def module_problems(config: Config) -> Iterator[SettingError]:
    if not isinstance(task := config.task, TfxSettings):
        return
    train, tune, vertex = config.train, config.tune, config.vertex
    searched, start = "has no effect, since tuner_fn defines the search.", train.init_from
    in_one_process = "run_fn is called in one process, which the pipeline starts itself."
    refused = {
        "tune": tune and not task.module_of("tuner") and "needs a tuner_fn. Set task.tuner.",
        "tune.space": tune and tune.space and searched,
        "tune.minutes": tune and tune.minutes and searched,
        "train.minutes": train.minutes and "cannot stop your run_fn. Set train.steps.",
        "train.init_from": start and not start.version and "must be a version, the base_model.",
        "train.device": train.device in ("tpu", "multi_worker") and in_one_process,
        "vertex.trainer": vertex and vertex.trainer and in_one_process,
    }
    yield from (SettingError(key, str(why)) for key, why in refused.items() if why)
    if start and isinstance(start.version, int):
        Registry.of(config).named(str(start.version), "train.init_from")
