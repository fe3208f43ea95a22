"""Trains in a Vertex custom job. Its machines share nothing but the object store."""

import json
import logging
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from headrace_common import atomic
from headrace_common.locations import portable, resolved
from pipeline.registry.trainings.jobs import fetch_inputs
from pipeline.vertex.custom_jobs import json_argument, run_custom_job, worker_pools
from pipeline.workspace.config.deployment import Vertex
from pipeline.workspace.storage import mirror
from trainer_module.train_settings import TrainSettings
from trainer_module.training.checkpoints import STATE_FILE
from trainer_module.training.job import JOB_FILE, Job

_EXPORT = "export"
_SAVED_MODEL_FILE = re.compile(r"(saved_model|fingerprint)\.pb|(variables|assets|assets\.extra)/.+")


def train_in_custom_job(vertex: Vertex, name: str, job: Job, training: Path, export: Path) -> None:
    assert vertex.trainer
    _remove_export(training)
    mirror.store(training, last=STATE_FILE)
    arguments = [portable(training), json_argument(job.task)]
    run_custom_job(vertex, name, worker_pools(vertex, __name__, arguments, vertex.trainer.workers))
    mirror.fetch(training, prune=True)
    shutil.copytree(training / _EXPORT, export)
    _remove_export(training)


def _remove_export(training: Path) -> None:
    mirror.remove(training / _EXPORT, is_own=_SAVED_MODEL_FILE.fullmatch)
    atomic.remove_folder(training / _EXPORT)


def work(training: Path, task: dict[str, Any]) -> None:
    """Trains on one machine of the job.

    `task` names code to run, so it comes from the job's arguments: others may write to the root.
    """
    from trainer_module.run_fn import fn_args_for, run_fn
    from trainer_module.training.devices import connect

    mirror.fetch(training)
    job = Job.read(training / JOB_FILE).model_copy(update={"shares_folder": False, "task": task})
    fetch_inputs(job)
    with tempfile.TemporaryDirectory() as scratch:
        own = shutil.copytree(training, Path(scratch, "training"))  # Before the chief changes it.
        folder = training if connect(TrainSettings.model_validate(job.train)).is_chief else own
        _remove_export(folder)
        with mirror.mirrored(folder, last=STATE_FILE):
            run_fn(fn_args_for(job, folder, folder / _EXPORT))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    work(resolved(sys.argv[1]), json.loads(sys.argv[2]))
