"""From `task.type` to a task: a built-in one, or a class in the user's file."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ValidationError

from headrace_common.errors import SettingError, suggestion
from headrace_common.user_code import module_at
from trainer_module.data.dataset import Dataset
from trainer_module.task_settings import Needs, TaskSettings, UnloadedSettings
from trainer_module.tasks.detection.settings import DetectionSettings
from trainer_module.tasks.embedding.settings import EmbeddingSettings
from trainer_module.tasks.image_classification.settings import ImageClassificationSettings
from trainer_module.tasks.segmentation.settings import SegmentationSettings
from trainer_module.tasks.tabular.settings import TabularSettings
from trainer_module.tasks.video_prediction.settings import VideoPredictionSettings

if TYPE_CHECKING:
    from trainer_module.task import Task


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
}


def parse_settings(given: dict[str, Any], context: Any = None) -> TaskSettings:
    built_in = BUILT_IN.get(given.get("type", "tabular"))
    return (built_in.settings if built_in else UnloadedSettings).model_validate(
        given, context=context
    )


def create_task(settings: TaskSettings, dataset: Dataset) -> "Task":
    return task_class(settings.type)(loaded_settings(settings), dataset)


def loaded_settings(settings: TaskSettings) -> TaskSettings:
    """The settings in their task's own type. For a user's task this imports its file."""
    if settings.type in BUILT_IN:
        return settings
    return task_class(settings.type).settings_type.model_validate(settings.model_dump())


def needs_of(settings: TaskSettings) -> Needs:
    """Also for settings that have problems, which are reported elsewhere."""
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

    path, class_name = source_file(task_type), task_type.rpartition(":")[2]
    if not path.is_file():
        raise SettingError("task.type", f"there is no file {path}.")
    from trainer_module.task import Task

    members = vars(module_at(path))
    tasks = {n: c for n, c in members.items() if isinstance(c, type) and issubclass(c, Task)}
    if class_name not in tasks:
        problem = f'{path.name} has no subclass of Task named "{class_name}".'
        raise SettingError("task.type", f"{problem} {suggestion(class_name, tasks)}")
    if lacking := sorted(tasks[class_name].__abstractmethods__):
        raise SettingError("task.type", f"{class_name} must define {', '.join(lacking)}.")
    return tasks[class_name]
