"""Applies a trial's values to a config, and checks that `tune.space` can be applied."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from headrace_common.errors import SettingError
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.tune import Interval
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.registry import loaded_settings

_FIXED = (
    "train.refit",
    "train.init_from",
    "train.device",
    "task.quantiles",
    "task.positive",
    "task.costs",
)


def with_values(config: Config, values: Mapping[str, Any]) -> Config:
    given = config.model_dump(mode="json", exclude_unset=True)
    for key, value in values.items():
        *blocks, name = key.split(".")
        place = given
        for block in blocks:
            place = place.setdefault(block, {})
        place[name] = value
    return Config.model_validate(given)


def space_problems(config: Config) -> Iterator[SettingError]:
    """Yields the problems of the user's learners, and then those of `tune.space`."""
    with suppress(ValidationError):  # The check of the task reports that.
        if problems := _learner_problems(loaded_settings(config.task)):
            yield from problems
            return
    for key, choices in config.tune.space.items() if config.tune else ():
        if problem := _problem(
            config, key, [choices.low, choices.high] if isinstance(choices, Interval) else choices
        ):
            yield SettingError(f"tune.space.{key}", problem)


def _problem(config: Config, key: str, values: list[Any]) -> str | None:
    if not key.startswith(("task.", "train.")) or key.startswith((*_FIXED, "task.type")):
        return "only the settings of task and train that shape a model can be tuned."
    for value in values:
        try:
            task = loaded_settings(with_values(config, {key: value}).task)
        except ValidationError as error:
            return f"{error.errors()[0]['msg']}, for {value}."
        except (TypeError, AttributeError):
            return "there is no such setting."
        if task.for_transform() != loaded_settings(config.task).for_transform():
            return "Transform reads this setting, and all trials share one Transform."
        if problems := _learner_problems(task):
            return problems[0].problem
    return None


def _learner_problems(task: TaskSettings) -> list[SettingError]:
    if not (task.own_learners() or task.settings_of_learners()):
        return []  # Only a user's learner makes `check` wait for TensorFlow.
    from trainer_module.learners.registry import learner_problems

    return list(learner_problems(task))
