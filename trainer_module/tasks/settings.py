"""Where users' tasks import the base classes of their settings from."""

from trainer_module.task_settings import (
    AFTER_TRANSFORM,
    Needs,
    SupervisedSettings,
    TaskSettings,
    UnloadedSettings,
)

__all__ = ["AFTER_TRANSFORM", "Needs", "SupervisedSettings", "TaskSettings", "UnloadedSettings"]
