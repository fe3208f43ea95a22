"""Finds the task that `task.type` names: a built-in one, or a class in the user's file."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pydantic import ValidationError

from headrace_common.errors import SettingError, suggestion
from headrace_common.user_code import module_at
from trainer_module.data.dataset import Dataset
from trainer_module.task_settings import Needs, TaskSettings, UnloadedSettings
from trainer_module.tasks.detection.settings import DetectionSettings
from trainer_module.tasks.embedding.settings import EmbeddingSettings
from trainer_module.tasks.estimator.settings import EstimatorSettings
from trainer_module.tasks.image_classification.settings import ImageClassificationSettings
from trainer_module.tasks.segmentation.settings import SegmentationSettings
from trainer_module.tasks.tabular.settings import TabularSettings
from trainer_module.tasks.tfx.settings import TfxSettings
from trainer_module.tasks.video_prediction.settings import VideoPredictionSettings

if TYPE_CHECKING:
    from trainer_module.task import Task


T = TypeVar("T")


class BuiltIn(NamedTuple):
    settings: type[TaskSettings]
    module: str
    class_name: str


BUILT_IN = {
    "tabular": BuiltIn(TabularSettings, "trainer_module.tasks.tabular.task", "TabularTask"),
    "image_classification": BuiltIn(
        ImageClassificationSettings,
        "trainer_module.tasks.image_classification.task",
        "ImageClassificationTask",
    ),
    "detection": BuiltIn(DetectionSettings, "trainer_module.tasks.detection.task", "DetectionTask"),
    "embedding": BuiltIn(EmbeddingSettings, "trainer_module.tasks.embedding.task", "EmbeddingTask"),
    "segmentation": BuiltIn(
        SegmentationSettings, "trainer_module.tasks.segmentation.task", "SegmentationTask"
    ),
    "video_prediction": BuiltIn(
        VideoPredictionSettings, "trainer_module.tasks.video_prediction.task", "VideoPredictionTask"
    ),
    "estimator": BuiltIn(EstimatorSettings, "trainer_module.tasks.external", "ExternalTask"),
    "tfx": BuiltIn(TfxSettings, "trainer_module.tasks.external", "ExternalTask"),
}


def parse_settings(given: dict[str, Any], context: Any = None) -> TaskSettings:
    """Validates a `task` block. Most of a user's task's settings wait for `loaded_settings`."""
    built_in = BUILT_IN.get(given.get("type", "tabular"))
    return (built_in.settings if built_in else UnloadedSettings).model_validate(
        given, context=context
    )


def create_task(settings: TaskSettings, dataset: Dataset) -> "Task":
    return task_class(settings.type)(loaded_settings(settings), dataset)


def loaded_settings(settings: TaskSettings) -> TaskSettings:
    """Returns the settings as the task's `settings_type`. This imports a user's task."""
    if settings.type in BUILT_IN:
        return settings
    return task_class(settings.type).settings_type.model_validate(settings.model_dump())


def needs_of(settings: TaskSettings) -> Needs:
    """Returns what the task requires of the examples, even if its settings are invalid."""
    try:
        return loaded_settings(settings).needs()
    except ValidationError:
        return Needs(kind=task_class(settings.type).settings_type.reads)


def source_file(task_type: str) -> Path:
    if task_type in BUILT_IN:
        return Path(__file__).parents[2] / (BUILT_IN[task_type].module.replace(".", "/") + ".py")
    return Path(task_type.rpartition(":")[0])


def task_class(task_type: str) -> type["Task"]:
    if built_in := BUILT_IN.get(task_type):
        return getattr(importlib.import_module(built_in.module), built_in.class_name)
    if not source_file(task_type).is_file():  # This is known without the wait for TensorFlow.
        raise SettingError("task.type", f"there is no file {source_file(task_type)}.")
    from trainer_module.task import Task

    return user_class(task_type, Task, "task.type")  # type: ignore[type-abstract]


def user_class(reference: str, base: type[T], key: str) -> type[T]:
    """Imports the subclass of `base` that the setting `key` names as `file.py:Class`.

    Raises:
        SettingError: If there is no such file or subclass, or the class lacks a required method.
    """
    file, _, name = reference.rpartition(":")
    if not (path := Path(file)).is_file():
        raise SettingError(key, f"there is no file {path}.")
    members = vars(module_at(path))
    classes = {n: c for n, c in members.items() if isinstance(c, type) and issubclass(c, base)}
    if name not in classes:
        problem = f'{path.name} has no subclass of {base.__name__} named "{name}".'
        raise SettingError(key, f"{problem} {suggestion(name, classes)}")
    if lacking := sorted(getattr(classes[name], "__abstractmethods__", ())):
        raise SettingError(key, f"{name} must define {', '.join(lacking)}.")
    return classes[name]
