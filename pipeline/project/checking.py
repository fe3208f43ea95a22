"""`check`: every problem that can be found without running."""

from pipeline import checks
from pipeline.config.loader import LoadedConfig
from pipeline.config.placement import vertex_problems
from pipeline.records.stages import RunOptions
from trainer_module.progress import watcher


def check(loaded: LoadedConfig) -> str:
    """Returns a line that says what would be learned from what."""
    if loaded.config.vertex:
        require_fit_for_vertex(loaded)
    checked = checks.check(loaded)
    checks.require_readable_start(checked)
    if checked.config.components:
        from pipeline.components.dag import build_pipeline

        build_pipeline(checked.config, RunOptions())
    for note in checked.survey.notes:
        watcher().told(note)
    return checked.heading


def require_fit_for_vertex(loaded: LoadedConfig) -> None:
    if problems := list(vertex_problems(loaded.config)):
        raise loaded.error(loaded.problems + problems)
