"""From raw data to a gated, served model, on TFX.

project = headrace.load("taxi.yaml")
result = project.run()
project.predict(frame)
"""

import importlib
from typing import TYPE_CHECKING, Any

from headrace_common.errors import (
    ConfigError,
    DataError,
    DivergedError,
    HeadraceError,
    UserCodeError,
)

if TYPE_CHECKING:
    from pipeline.project.api.project import (
        Change,
        Collected,
        Overfit,
        Predictions,
        Project,
        RunResult,
        RunSummary,
        Scores,
        VersionSummary,
        init,
        inspect,
        load,
    )

__all__ = [
    "Change",
    "Collected",
    "ConfigError",
    "DataError",
    "DivergedError",
    "HeadraceError",
    "Overfit",
    "Predictions",
    "Project",
    "RunResult",
    "RunSummary",
    "Scores",
    "UserCodeError",
    "VersionSummary",
    "init",
    "inspect",
    "load",
]


def __getattr__(name: str) -> Any:
    """The API is imported when it is first used, so that `import headrace` costs nothing."""
    if name not in __all__:
        raise AttributeError(f"module 'headrace' has no attribute '{name}'")
    return getattr(importlib.import_module("pipeline.project.api.project"), name)


def __dir__() -> list[str]:
    return __all__
