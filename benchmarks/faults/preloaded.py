"""Does once what every command would do alike. The commands are forked from its process."""

import gc
import importlib
from pathlib import Path

from pipeline.components import dag
from pipeline.registry.lineage.archive import packages
from pipeline.workspace.code_digests import own_code

for module in (
    *(f"pipeline.cli.{name}" for name in ("main", "history", "predict", "releases", "watch")),
    "pipeline.components.runners.local",
    "pipeline.evaluation.report.plots",
    "pipeline.project.api.worker",
    "lightgbm",
):
    importlib.import_module(module)
own_code(str(Path(dag.__file__)))
packages()
gc.freeze()
