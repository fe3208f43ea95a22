"""`check`: finds the problems of a config and its data without running the pipeline."""

import re

from headrace_common.progress import watcher
from pipeline.components import checks
from pipeline.data.examples.labels import require_sound_classes
from pipeline.data.examples.refusals import require_time_for_every_split
from pipeline.workspace.code_digests import user_files, user_modules
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.config.placement import vertex_problems
from pipeline.workspace.records.stages import RunOptions
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.registry import create_task


def check(loaded: LoadedConfig) -> str:
    """Returns a line that says what would be learned from what."""
    if loaded.config.vertex:
        require_fit_for_vertex(loaded)
    checked = checks.check(loaded)
    checks.require_readable_start(checked)
    require_sound_classes(checked.survey, checked.source.where(checked.survey.files))
    require_time_for_every_split(checked.survey, checked.config.data)
    if _may_call_python(checked.config.task):
        from trainer_module.training.preprocessing import trace

        trace(create_task(checked.config.task, checked.survey.dataset()))
    if checked.config.components:
        from pipeline.components.dag import build_pipeline

        build_pipeline(checked.config, RunOptions())
    for note in checked.survey.notes:
        watcher().told(note)
    checked.survey.require_no_doubts()
    return checked.heading


def require_fit_for_vertex(loaded: LoadedConfig) -> None:
    if problems := list(vertex_problems(loaded.config)):
        raise loaded.error(loaded.problems + problems)


def _may_call_python(task: TaskSettings) -> bool:
    """Returns whether the user's code names `py_func` or the like, and so is worth a slow trace."""
    files = (file for entry in user_files(*task.user_code()) for file in user_modules(entry))
    return any(re.search(rb"numpy_function|py_func", file.read_bytes()) for file in files)
