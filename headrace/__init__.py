"""Headrace takes raw data to a gated, served model, on TFX.

Start with `load`, which reads a config, or with `init`, which writes one:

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
from headrace_common.extras import left_out_of_small_install

if TYPE_CHECKING:
    from pipeline.components.runners.results import RunResult
    from pipeline.project.api.model_version import ModelVersion, load_version
    from pipeline.project.api.project import Project, init, inspect, load
    from pipeline.project.results import (
        Collected,
        Export,
        Predictions,
        RunSummary,
        Scores,
        StagedSummary,
        VersionSummary,
    )
    from pipeline.registry.lineage.differences import Change
    from trainer_module.training.job import Overfit

__all__ = [
    "Change",
    "Collected",
    "ConfigError",
    "DataError",
    "DivergedError",
    "Export",
    "HeadraceError",
    "ModelVersion",
    "Overfit",
    "Predictions",
    "Project",
    "RunResult",
    "RunSummary",
    "Scores",
    "StagedSummary",
    "UserCodeError",
    "VersionSummary",
    "init",
    "inspect",
    "load",
    "load_version",
]
_MODULES = {
    "pipeline.components.runners.results": ["RunResult"],
    "pipeline.project.api.model_version": ["ModelVersion", "load_version"],
    "pipeline.project.api.project": ["Project", "init", "inspect", "load"],
    "pipeline.project.results": [
        "Collected",
        "Export",
        "Predictions",
        "RunSummary",
        "Scores",
        "StagedSummary",
        "VersionSummary",
    ],
    "pipeline.registry.lineage.differences": ["Change"],
    "trainer_module.training.job": ["Overfit"],
}


def __getattr__(name: str) -> Any:
    """Imports the API when it is first used, so that `import headrace` is quick."""
    for module, names in _MODULES.items():
        if name in names:
            try:
                return getattr(importlib.import_module(module), name)
            except ModuleNotFoundError as error:
                raise left_out_of_small_install(error) or error from None
    raise AttributeError(f"module 'headrace' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
