"""Runs a Python module on the machines of `vertex.trainer`, as a Vertex custom job."""

import json
import signal
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from headrace_common.errors import HeadraceError, Interrupted
from pipeline.vertex.secret_variables import with_secrets
from pipeline.workspace.config.deployment import Vertex
from trainer_module.train_settings import ACCELERATOR_VARIABLE


def run_custom_job(vertex: Vertex, name: str, pools: Sequence[dict[str, Any]]) -> None:
    """Starts a custom job, and waits until it has succeeded. An interruption cancels the job."""
    from google.cloud import aiplatform_v1

    from pipeline.vertex.clients import CREATING, READING, client_of, parent, states

    assert vertex.trainer
    spec = {
        "worker_pool_specs": pools,
        "service_account": vertex.service_account,
        "network": vertex.network,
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


def worker_pools(
    vertex: Vertex, module: str, arguments: Sequence[str], workers: int
) -> list[dict[str, Any]]:
    """Describes the job's machines. Vertex wants the chief in a pool of its own."""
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
        # Vertex chooses the type of disk, because some machines take only Hyperdisk.
        "disk_spec": {"boot_disk_size_gb": trainer.disk_gb},
        "container_spec": {
            "image_uri": trainer.image or vertex.image,
            "command": with_secrets(vertex, ["python", "-m", module]),
            "args": list(arguments),
            "env": [{"name": ACCELERATOR_VARIABLE, "value": trainer.accelerator or "none"}],
        },
    }
    return [{**pool, "replica_count": count} for count in (1, workers - 1) if count]


def json_argument(value: Any) -> str:
    """Returns JSON for a container's argument. It escapes `$`, since Vertex expands `$(NAME)`."""
    return json.dumps(value).replace("$", "\\u0024")


def _interrupt(number: int, _frame: object) -> None:
    raise Interrupted(number)
