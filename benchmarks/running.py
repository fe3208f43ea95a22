"""Runs pipelines inside the benchmark's process, which spares each one the imports."""

import json
import sys
from pathlib import Path
from typing import Any

from pipeline.components.checks import check
from pipeline.components.runners.results import RunResult
from pipeline.components.runners.session import run_pipeline
from pipeline.workspace.config.loader import load
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.root import Root, new_run_id
from pipeline.workspace.records.stages import RunOptions


def run(settings: dict[str, Any], folder: Path, last_stage: str = "Pusher") -> RunResult:
    path = folder / f"{settings['name']}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings))  # JSON is YAML.
    config = (checked := check(load(path))).config
    with Root.of(config).locked():
        return run_pipeline(
            config, new_run_id(), checked.planned(RunOptions(last_stage=last_stage))
        )


def stage_folder(settings: dict[str, Any], folder: Path, result: RunResult, stage: str) -> Path:
    found = Store(Root(folder / "runs" / settings["name"])).stages(result.run)[stage].folder
    assert found
    return found


if __name__ == "__main__":
    print(run(json.loads(sys.argv[1]), Path.cwd(), sys.argv[2]).stages[-1].seconds)
