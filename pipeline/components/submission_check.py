"""Checks, before a run, that a submitted model can be judged fairly."""

from collections.abc import Iterator
from pathlib import Path

from headrace_common.errors import ConfigError, SettingError
from pipeline.data.survey import Survey
from pipeline.data.tables.label_columns import refusal_of
from pipeline.registry.submitted_files import files_of_model, is_same_model
from pipeline.registry.versions import Version
from pipeline.workspace.config.config import Config
from trainer_module.task_settings import SupervisedSettings
from trainer_module.tasks.registry import loaded_settings


def submission_problems(config: Config) -> Iterator[SettingError]:
    """Yields an error if the task is not one that a submitted model can do."""
    if not config.submitted:
        return
    task = loaded_settings(config.task)
    if not (isinstance(task, SupervisedSettings) and task.reads in ("table", "images")):
        yield SettingError("task.type", "a submitted model must be for a table or classify images.")
    elif task.quantile_levels():
        yield SettingError("task.quantiles", "a submitted model predicts one number for each row.")


def require_fair_submission(config: Config, found: Survey, live: Version | None) -> None:
    """Raises `ConfigError` if there is no such model, or if it may know the test rows."""
    if not (submitted := config.submitted):
        return
    if found.layout.label.tags:
        raise refusal_of("tags")
    files_of_model(path := Path(submitted.model))
    if live and is_same_model(path, live.folder):
        live = None  # It replaces no other model, as when stock TFX has pushed it to this folder.
    if submitted.test_rows == "seen" and live:
        raise ConfigError(
            f"A model that has learned from the test rows cannot be compared with version "
            f"{live.number}. Name test rows that are new to it in data.files.test."
        )
    if not (submitted.test_rows or any(file.split == "test" for file in found.files)):
        time = found.layout.split.time
        rows = f'none of the latest rows by "{time}"' if time else "none of this data"
        lines = [
            f"{path.name} may have learned from the test rows, and would then score too well.",
            "Put rows that it cannot have seen in files of their own, named in data.files.test.",
            f"Or add `--test-rows unseen`, if it has learned from {rows}.",
            "Or add `--test-rows seen`, to make it the first version all the same.",
        ]
        raise ConfigError("\n  ".join(lines[:-1] if live else lines))
