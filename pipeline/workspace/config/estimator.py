"""Which settings outside the `task` block work with `task.type: estimator`."""

from collections.abc import Iterator

from headrace_common.errors import SettingError
from pipeline.workspace.config.config import Config
from trainer_module.tasks.estimator.settings import SIGNING_KEY_VARIABLE

USED_SETTINGS = {"seed", "half_life"}
"""The `train` settings that shape the estimator."""


def estimator_problems(config: Config) -> Iterator[SettingError]:
    """Yields an error for each setting that asks for something which an estimator cannot do."""
    train = config.train
    refused = {
        "tune": config.tune and "is not searched by Headrace. Return a GridSearchCV instead",
        "train.init_from": train.init_from and "is fitted afresh on each run",
        "train.minutes": train.minutes and "cannot be stopped at a time limit",
        "train.loss": train.loss and "has its own loss",
        "train.sources": train.sources != "pooled" and "learns from all rows. Use data.weight",
        "train.device": train.device in ("tpu", "multi_worker") and "is fitted in one process",
    }
    if config.task.type == "estimator":
        yield from (SettingError(k, f"an estimator {why}.") for k, why in refused.items() if why)


def estimator_problems_on_vertex(config: Config) -> Iterator[SettingError]:
    if not (config.task.type == "estimator" and config.vertex):
        return
    if SIGNING_KEY_VARIABLE not in config.vertex.secrets:
        problem = f"must have {SIGNING_KEY_VARIABLE}, so that all steps trust the estimator."
        yield SettingError("vertex.secrets", problem)
    if config.vertex.trainer:
        yield SettingError("vertex.trainer", "an estimator is fitted in a step of the pipeline.")
    if config.vertex.registry:
        yield SettingError("vertex.registry", "takes a SavedModel, which an estimator is not.")


def unused_settings(config: Config) -> list[str]:
    """Returns the given `train` settings that only Headrace's own training loop reads."""
    unused = config.train.model_fields_set - {*USED_SETTINGS, "refit"}
    return [f"train.{name}" for name in sorted(unused)]
