"""The program of the Tuner's Vertex custom job. It runs all trials, and stores each."""

import json
import logging
import sys
from typing import Any

from headrace_common.locations import resolved
from pipeline.components.stage import LIVE_MODEL
from pipeline.components.tuner import Tuner
from pipeline.registry.versions import Version
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.stages import RunOptions
from pipeline.workspace.storage.mirror import fetch
from trainer_module.training.devices import connect


def work(order: dict[str, Any]) -> None:
    config = Config.from_json(order["config"])
    connect(config.train)  # Before anything else uses TensorFlow.
    paths = {name: resolved(url) for name, url in order["paths"].items()}
    for path in paths.values():
        fetch(path)
    live = Version(paths[LIVE_MODEL]) if LIVE_MODEL in paths else None
    tuner = Tuner(config, RunOptions(orchestrator="vertex"), order["run"], paths, live)
    tuner.search([tuner.root.parts / name for name in order["parts"]])


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    work(json.loads(sys.argv[1]))
