import base64
import json
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from google.api_core.exceptions import TooManyRequests
from google.auth.exceptions import RefreshError
from google.cloud import aiplatform_v1
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2

from pipeline.components.runners.vertex_spec import pipeline_job
from pipeline.vertex.clients import states
from pipeline.vertex.custom_jobs import json_argument, worker_pools
from pipeline.vertex.secret_variables import with_secrets
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.deployment import Vertex as Settings
from pipeline.workspace.config.loader import load
from pipeline.workspace.config.placement import vertex_problems
from tests.services.programs import upload
from tests.services.vertex_stand_in import Vertex
from tests.support import REPOSITORY, Project, customers

pytestmark = pytest.mark.slow

PLACE = {"project": "p", "region": "europe-west4", "image": "images/headrace:1"}
NETWORK = "projects/123/global/networks/private"


@pytest.fixture(scope="module")
def vertex(tmp_path_factory):
    with closing(Vertex(tmp_path_factory.mktemp("vertex"))) as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def project(gcs, vertex, tmp_path_factory):
    upload(gcs, "bucket/data/1.csv", customers())
    folder, image = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("image")
    for place in (folder, image):
        shutil.copy(REPOSITORY / "tests/trainer_module/training/probe_task.py", place)
        shutil.copy(REPOSITORY / "tests/pipeline/components/own_components.py", place)
    own = {
        "endpoint": vertex.endpoint,
        "code_folder": str(image),
        "registry": {"serving_image": "tf"},
    }
    return Project(
        folder,
        root="gs://bucket/root",
        data={"path": "gs://bucket/data", "label": "churn"},
        task="probe_task.py:ProbeTask",
        gate={"floors": {"hits": 0.6}, "tolerance": 0.2},
        vertex=PLACE | own,
    )


def told(project, *arguments):
    done = project.command(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_compiled_file_runs_twice_and_gates_the_second_model_against_the_first(
    project, vertex, gcs
):
    assert project.command("compile", "--to", "vertex", "-o", "job.json").returncode == 0
    job = json.loads((project.folder / "job.json").read_text())
    spec = json_format.ParseDict(job["pipelineSpec"], pipeline_spec_pb2.PipelineSpec())
    deployment = json_format.ParseDict(
        job["pipelineSpec"]["deploymentSpec"], pipeline_spec_pb2.PipelineDeploymentConfig()
    )
    assert {executor.container.image for executor in deployment.executors.values()} == {
        PLACE["image"]
    }
    assert not any(task.caching_options.enable_cache for task in spec.root.dag.tasks.values())
    assert str(project.folder) not in json.dumps(job)

    vertex.run_pipeline(job)
    upload(gcs, "bucket/data/2.csv", customers(seed=1))
    vertex.run_pipeline(job)
    traced = told(project, "lineage")
    assert (traced["version"], traced["verdict"]["against_version"]) == (2, 1)
    assert [file["path"] for file in traced["inputs"]] == [
        f"gs://bucket/data/{n}.csv" for n in (1, 2)
    ]
    first, second = (body for kind, body in vertex.requests if kind == "models:upload")
    assert (first["model"]["artifactUri"], "parentModel" in second) == (
        "gs://bucket/root/serving/1",
        True,
    )
    assert project.command("rollback").returncode == 0
    assert [version["action"] for version in told(project, "versions")] == [
        "pushed",
        "pushed",
        "rollback",
    ]


def test_run_submits_follows_and_trains_on_two_machines(project, vertex):
    result = told(
        project,
        "run",
        "--on",
        "vertex",
        "--set",
        "vertex.trainer.workers=2",
        "--set",
        "train.seed=1",
        "--set",
        "train.device=cpu",
        "--set",
        "tune={trials: 2, space: {train.learning_rate: [0.02, 0.03]}}",
        "--set",
        f"vertex.network={NETWORK}",
        "--set",
        "components=own_components.py:own",
    )
    assert (result["verdict"], result["model_dir"][:-1]) == ("pushed", "gs://bucket/root/serving/")
    stages = {stage["name"]: stage for stage in result["stages"]}
    assert "2 workers" in stages["Trainer"]["summary"]
    assert (stages["Audit"]["summary"], "Announce" in stages) == ("blessed the model", True)
    assert stages["Tuner"]["summary"].startswith("2 trials")
    jobs = [body["jobSpec"] for kind, body in vertex.requests if kind == "customJobs"]
    assert [(len(job["workerPoolSpecs"]), job["network"]) for job in jobs] == [
        (1, NETWORK),
        (2, NETWORK),
    ]
    assert told(project, "runs")[-1]["run"] == result["run"]


def test_check_catches_local_paths(project):
    done = project.command("check", "--set", "data.path=rows.csv", "--set", "root=")
    assert done.returncode == 2
    assert ("data.path: Vertex cannot reach" in done.stderr, "root: Vertex" in done.stderr) == (
        True,
        True,
    )


def test_accelerators_and_dataflow_reach_their_specs(project):
    for trainer in (
        {"accelerator_type": "NVIDIA_L4", "accelerator_count": 2},
        {"tpu_topology": "2x2"},
    ):
        (pool,) = worker_pools(Settings(**PLACE, trainer=trainer), "module", [], workers=1)
        assert not aiplatform_v1.WorkerPoolSpec(pool).disk_spec.boot_disk_type
        machine = aiplatform_v1.WorkerPoolSpec(pool).machine_spec
        assert (machine.accelerator_count, machine.tpu_topology) == (
            trainer.get("accelerator_count", 0),
            trainer.get("tpu_topology", ""),
        )

    config = load(
        project.path,
        ["vertex.dataflow=true", "beam.options.max_num_workers=8", "data.ignore=['{{$.x}}']"],
    ).require_valid()
    given = pipeline_job(config)["pipelineSpec"]["root"]["dag"]["tasks"]["Transform"]["inputs"]
    text = given["parameters"]["config"]["runtimeValue"]["constant"]
    compiled = Config.from_json(text)
    assert ("{{" in text, compiled.data.ignore) == (False, ("{{$.x}}",))
    assert compiled.beam.options["temp_location"] == ("gs://bucket/root/.dataflow",)
    assert (compiled.beam.runner, compiled.beam.options["max_num_workers"]) == (
        "DataflowRunner",
        ("8",),
    )


@pytest.mark.parametrize(
    ("trainer", "problem"),
    [
        ("{machine_type: ct6e-standard-4t}", "v6e"),
        ("{machine_type: ct5lp-hightpu-4t, tpu_topology: 4x4}", "several hosts"),
    ],
)
def test_a_tpu_that_cannot_train_is_refused(project, trainer, problem):
    config = load(project.path, ["vertex.trainer=", f"vertex.trainer={trainer}"]).config
    assert problem in "".join(map(str, vertex_problems(config)))


def test_polling_outlasts_a_quota_and_a_token_that_expired():
    answers = iter([TooManyRequests("quota"), RefreshError("token"), "JOB_STATE_SUCCEEDED"])

    def get(name, timeout, retry):
        def attempt():
            if isinstance(answer := next(answers), Exception):
                raise answer
            return aiplatform_v1.CustomJob(name=name, state=answer)

        return retry(attempt)()

    assert [job.state.name for job in states(get, "job")] == ["JOB_STATE_SUCCEEDED"]


def test_each_step_gets_its_resources_network_and_secrets(project):
    given = ["cpus=16", "memory_gb=64", f"network={NETWORK}", "secrets.PASSWORD=db"]
    config = load(project.path, [f"vertex.{setting}" for setting in given]).require_valid()
    job = aiplatform_v1.PipelineJob.from_json(json.dumps(spec := pipeline_job(config)))
    assert job.network == NETWORK
    steps = spec["pipelineSpec"]["deploymentSpec"]["executors"]
    for container in (step["container"] for step in steps.values()):
        assert container["resources"] == {"cpuLimit": 16, "memoryLimit": 64}
        assert '{"PASSWORD": "projects/p/secrets/db/versions/latest"}' in container["command"]


def test_a_container_starts_with_its_secrets_or_names_the_one_that_it_cannot_read(vertex):
    payload = {"data": base64.b64encode("s\u00e9same $(x)".encode()).decode()}
    vertex.resources["projects/q/secrets/db/versions/2:access"] = {"payload": payload}

    def start(secret):
        settings = Settings(**PLACE, endpoint=vertex.endpoint, secrets={"PASSWORD": secret})
        command = with_secrets(
            settings, ["python", "-c", "import os; print(os.getenv('PASSWORD'))"]
        )
        return subprocess.run(
            [sys.executable, *command[1:]], capture_output=True, text=True, check=False
        )

    assert start("projects/q/secrets/db/versions/2").stdout == "s\u00e9same $(x)\n"
    refused = start("absent")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr.startswith("vertex.secrets.PASSWORD: Secret Manager answered 404")


def test_a_users_text_is_not_taken_for_a_containers_variable():
    argument = json_argument({"column": "$(HOME)"})
    assert ("$" in argument, json.loads(argument)) == (False, {"column": "$(HOME)"})
