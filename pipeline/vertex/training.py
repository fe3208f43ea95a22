"""Trains in a Vertex custom job. Its machines share nothing but the object store."""

import json
import logging
import re
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pipeline.config.deployment import Vertex
from pipeline.storage import mirror
from pipeline.trainings.jobs import fetch_inputs
from trainer_module import atomic
from trainer_module.errors import HeadraceError, Interrupted
from trainer_module.locations import portable, resolved
from trainer_module.train_settings import ACCELERATOR_VARIABLE, TrainSettings
from trainer_module.training.checkpoints import STATE_FILE
from trainer_module.training.job import JOB_FILE, Job

_EXPORT = "export"
_SAVED_MODEL_FILE = re.compile(r"(saved_model|fingerprint)\.pb|(variables|assets|assets\.extra)/.+")


def train_in_custom_job(vertex: Vertex, name: str, job: Job, training: Path, export: Path) -> None:
    from google.cloud import aiplatform_v1

    from pipeline.vertex.clients import CREATING, READING, client_of, parent, states

    assert vertex.trainer
    _remove_export(training)
    mirror.store(training, last=STATE_FILE)
    spec = {
        "worker_pool_specs": worker_pools(vertex, portable(training), json.dumps(job.task)),
        "service_account": vertex.service_account,
        "scheduling": {
            "restart_job_on_worker_restart": True,  # All resume from one checkpoint.
            "timeout": timedelta(days=vertex.trainer.max_days),
        },
    }
    signal.signal(signal.SIGTERM, _interrupt)
    with client_of(aiplatform_v1.JobServiceClient, vertex) as client:
        made = client.create_custom_job(
            parent=parent(vertex), custom_job={"display_name": name, "job_spec": spec}, **CREATING
        )
        try:
            *_, made = states(client.get_custom_job, made.name)
        except BaseException:
            with suppress(Exception):  # A job that nobody waits for still costs money.
                client.cancel_custom_job(name=made.name, **READING)
            raise
    if not made.state.name.endswith("SUCCEEDED"):
        raise HeadraceError(
            f"The training job {made.name} ended as {made.state.name}: {made.error.message}"
        )
    mirror.fetch(training, prune=True)
    shutil.copytree(training / _EXPORT, export)
    _remove_export(training)


def _remove_export(training: Path) -> None:
    mirror.remove(training / _EXPORT, is_own=_SAVED_MODEL_FILE.fullmatch)
    atomic.remove_folder(training / _EXPORT)


def worker_pools(vertex: Vertex, *arguments: str) -> list[dict[str, Any]]:
    """Vertex wants the chief in a pool of its own."""
    trainer = vertex.trainer
    assert trainer
    machine: dict[str, Any] = {
        "machine_type": trainer.machine_type,
        "tpu_topology": trainer.tpu_topology,
    }
    if trainer.accelerator_type:
        machine |= {
            "accelerator_type": trainer.accelerator_type,
            "accelerator_count": trainer.accelerator_count,
        }
    pool = {
        "machine_spec": machine,
        "disk_spec": {"boot_disk_type": "pd-ssd", "boot_disk_size_gb": trainer.disk_gb},
        "container_spec": {
            "image_uri": trainer.image or vertex.image,
            "command": ["python", "-m", "pipeline.vertex.training"],
            "args": list(arguments),
            "env": [{"name": ACCELERATOR_VARIABLE, "value": trainer.accelerator or "none"}],
        },
    }
    return [{**pool, "replica_count": count} for count in (1, trainer.workers - 1) if count]


def work(training: Path, task: dict[str, Any]) -> None:
    """What each machine of the job runs. The task names code, so it does not come from the root."""
    from trainer_module.run_fn import run_fn
    from trainer_module.training.devices import connect

    mirror.fetch(training)
    job = Job.read(training / JOB_FILE).model_copy(update={"shares_folder": False, "task": task})
    fetch_inputs(job)
    with tempfile.TemporaryDirectory() as scratch:
        own = shutil.copytree(training, Path(scratch, "training"))  # Before the chief can go on.
        folder = training if connect(TrainSettings.model_validate(job.train)).is_chief else own
        _remove_export(folder)
        arguments = {"working_dir": str(folder), "serving_model_dir": str(folder / _EXPORT)}
        with mirror.mirrored(folder, last=STATE_FILE):
            run_fn(SimpleNamespace(**arguments, custom_config=job.model_dump(mode="json")))


def _interrupt(number: int, _frame: object) -> None:
    raise Interrupted(number)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    work(resolved(sys.argv[1]), json.loads(sys.argv[2]))
