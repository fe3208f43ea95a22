"""The settings that `tune` varies, and a config with one trial's values."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from headrace_common.errors import SettingError
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.tune import Interval, Space
from trainer_module.tasks.registry import loaded_settings

_NETWORK: Space = {
    "train.learning_rate": Interval(low=0.0005, high=0.01, log=True),
    "train.weight_decay": Interval(low=0.0001, high=0.3, log=True),
}
_TABULAR_NETWORK: Space = {
    "task.dropout": Interval(low=0.0, high=0.5),
    "task.layers": [[128, 128], [64], [256, 256], [128, 128, 128]],
    "task.bins": [8, 32, 64],
}
_TREES: Space = {
    "task.trees.learning_rate": Interval(low=0.02, high=0.15, log=True),
    "task.trees.leaves": Interval(low=4, high=128, log=True),
    "task.trees.leaf_rows": Interval(low=2, high=100, log=True),
    "task.trees.column_share": Interval(low=0.2, high=1.0),
    "task.trees.l2": Interval(low=0.05, high=30.0, log=True),
}
_FIXED = ("train.refit", "train.init_from", "train.device", "task.quantiles", "task.positive")


def space_of(config: Config) -> Space:
    assert config.tune
    if config.tune.space or config.task.type != "tabular":
        return config.tune.space or _NETWORK
    learners = getattr(config.task, "learners", None) or ("trees", "network")
    network = _NETWORK | _TABULAR_NETWORK if "network" in learners else {}
    return network | (_TREES if "trees" in learners else {})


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
    return None
