"""The settings that say where a pipeline runs. None of them changes a model."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from headrace_common.base_models import Settings
from headrace_common.durations import bare_m_count, is_duration, minutes_or_months, months_in
from pipeline.workspace.config.data import Names

PASSWORD_VARIABLE = "HEADRACE_METADATA_PASSWORD"
_SECRET = re.compile(r"[-\w]+|projects/[-\w.:]+/secrets/[-\w]+(/versions/[-\w]+)?", re.ASCII)


def _database_url(url: str) -> str:
    # No message may repeat the URL, which could hold a password.
    try:
        parts = urlsplit(url)
        is_whole = parts.hostname and parts.path.strip("/") and parts.port != 0
    except ValueError:
        raise ValueError("this is not a URL") from None
    if parts.password is not None or "password" in parts.query:
        raise ValueError(f"take the password out, and put it in ${PASSWORD_VARIABLE}")
    if parts.scheme not in ("postgresql", "postgres", "mysql") or not is_whole:
        raise ValueError("expected postgresql://user@host:port/database, or the same with mysql://")
    return url


def _with_scheduler(options: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    if _is_dask(options) and not options.keys() & {"dask_client_address", "dask_scheduler_file"}:
        raise ValueError("DaskRunner needs dask_client_address, such as tcp://scheduler:8786")
    return options


def _is_dask(options: dict[str, tuple[str, ...]]) -> bool:
    return "dask" in "".join(options.get("runner", ())).lower()


def _secrets(by_variable: dict[str, str]) -> dict[str, str]:
    # No message may repeat a value, which could be the secret itself.
    for variable, name in by_variable.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
            raise ValueError("each key must be the name of an environment variable")
        if not _SECRET.fullmatch(name):
            raise ValueError(
                f"{variable} needs a secret's name in Secret Manager, such as db-password or "
                "projects/my-project/secrets/db-password/versions/2"
            )
    return by_variable


def _network(name: str) -> str:
    if not re.fullmatch(r"projects/[0-9]+/global/networks/[-a-z0-9]+", name):
        raise ValueError("expected projects/PROJECT_NUMBER/global/networks/NAME")
    return name


DatabaseUrl = Annotated[str, AfterValidator(_database_url)]


class Beam(Settings):
    workers: PositiveInt | None = None
    """The number of local processes for the data stages. By default they run in threads, whose
    number depends on the size of the data."""
    options: Annotated[dict[str, Names], AfterValidator(_with_scheduler)] = {}
    """Beam's pipeline options, without their dashes. They send the data stages to a cluster."""

    @property
    def runner(self) -> str:
        """The Beam runner's name. It is empty for a local run, which ignores the other options."""
        return "".join(self.options.get("runner", ()))

    @property
    def is_dask(self) -> bool:
        return _is_dask(self.options)


def _schedule(text: str) -> str:
    if bare_m_count(text):
        raise ValueError(minutes_or_months(text).rstrip("."))
    if months_in(text) and (12 % months_in(text) or not is_duration(text)):
        raise ValueError(f'a schedule repeats every 1, 2, 3, 4, 6 or 12 months, not every "{text}"')
    return text


class Airflow(Settings):
    schedule: Annotated[str, AfterValidator(_schedule)] | None = None
    """When the DAG runs: a cron expression, a preset such as `@daily`, or a duration such as `7d`
    or `1mo`. By default it runs only when triggered."""
    retries: NonNegativeInt = 2
    """How often Airflow retries a failed task. Refused data and a bad config are not retried."""
    retry_minutes: PositiveFloat = 5
    """The minutes that Airflow waits before a retry."""
    command: Names = ()
    """The command that starts `headrace` on Airflow's workers. The default uses this environment's
    Python."""


class VertexTrainer(Settings):
    machine_type: str = "n1-standard-8"
    """The machine type of the training job. It may be a TPU's, such as `ct5lp-hightpu-4t`."""
    accelerator_type: str | None = None
    """The type of GPU to attach, such as `NVIDIA_L4`."""
    accelerator_count: PositiveInt = 1
    """The number of accelerators on each machine."""
    tpu_topology: str | None = None
    """The topology of the TPU's chips, such as `2x2`."""
    workers: PositiveInt = 1
    """The number of machines that train together."""
    disk_gb: Annotated[int, Field(ge=100)] = 100
    """The size of each machine's disk, which must hold all the examples."""
    image: str | None = None
    """The container image of the training job. The default is `vertex.image`."""
    max_days: PositiveFloat = 7
    """Vertex ends a training job after this many days. The next run resumes the training."""

    @property
    def accelerator(self) -> str | None:
        if self.tpu_topology or re.match(r"ct\d|cloud-tpu", self.machine_type):
            return "tpu"
        return "gpu" if self.accelerator_type else None


class VertexRegistry(Settings):
    serving_image: str
    """A container image that serves a SavedModel, such as Vertex's prebuilt ones for TensorFlow."""


class Vertex(Settings):
    project: str
    """The id of the Google Cloud project."""
    region: str
    """The region in which the pipeline runs, such as `us-central1`."""
    image: str
    """The container image in which each step runs. Build it from Headrace's Dockerfile."""
    service_account: str | None = None
    """The account that the pipeline and its training jobs run as. By default the pipeline uses the
    project's Compute Engine account, and a training job uses Vertex's Custom Code Service Agent.
    Both then need access to the buckets."""
    cpus: PositiveInt = 4
    """The number of cores for each step of the pipeline."""
    memory_gb: PositiveInt = 16
    """The memory for each step of the pipeline, in GB."""
    network: Annotated[str, AfterValidator(_network)] | None = None
    """A peered VPC network for the steps and the training job, for example to reach a private
    database."""
    secrets: Annotated[dict[str, str], AfterValidator(_secrets)] = {}
    """Environment variables for the steps and the training job. Each maps to the name of a secret
    in Secret Manager."""
    code_folder: str = "/app/code"
    """The folder in the image that holds your own task's file."""
    trainer: VertexTrainer | None = None
    """Trains and tunes in custom jobs on these machines, instead of in a step of the pipeline."""
    dataflow: bool = False
    """Whether the data stages run on Dataflow. `beam.options` gives it further options."""
    registry: VertexRegistry | None = None
    """Also uploads each new version to the Vertex model registry."""
    endpoint: str | None = None
    """The address of Vertex's API. The default is the region's. An address that starts with
    `http://` is called without credentials."""


def vertex_name(name: str) -> str:
    return re.sub("[^a-z0-9-]", "-", name.lower())
