"""Compiles the pipeline for Vertex AI, with TFX's Kubeflow v2 runner."""

from pathlib import Path
from typing import Any

from headrace_common.extras import require_extra
from headrace_common.locations import portable
from pipeline.vertex.secret_variables import with_secrets
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.deployment import Beam, Vertex
from pipeline.workspace.records.stages import RunOptions

_IMAGE_WITHOUT_A_REGISTRY = "headrace:latest"


def pipeline_job(config: Config, **options: Any) -> dict[str, Any]:
    """Returns a Vertex `PipelineJob` as JSON values. `options` are the fields of `RunOptions`."""
    require_extra("vertex", "Vertex", "kfp")
    from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineDeploymentConfig
    from tfx.orchestration.kubeflow.v2 import kubeflow_v2_dag_runner as kubeflow

    from pipeline.components.dag import build_pipeline

    vertex = config.vertex or Vertex(project="", region="", image=_IMAGE_WITHOUT_A_REGISTRY)
    command = with_secrets(vertex, kubeflow.KUBEFLOW_TFX_CMD)
    settings = kubeflow.KubeflowV2DagRunnerConfig(
        config.name, vertex.image, command, use_pipeline_spec_2_1=True
    )
    pipeline = build_pipeline(
        config, RunOptions(orchestrator="vertex", **options), _in_the_image(config)
    )
    resources = PipelineDeploymentConfig.PipelineContainerSpec.ResourceSpec(
        cpu_limit=vertex.cpus, memory_limit=vertex.memory_gb
    )
    for component in pipeline.components:  # A user's component may ask for its own.
        component.platform_config = getattr(component, "platform_config", None) or resources
    job = kubeflow.KubeflowV2DagRunner(settings).run(pipeline, write_out=False)
    access = {"serviceAccount": vertex.service_account, "network": vertex.network}
    return job | {name: value for name, value in access.items() if value}


def _in_the_image(config: Config) -> Config:
    """Returns the config for the containers: the image's paths, and Dataflow's options."""
    vertex, changes = config.vertex, dict[str, Any]()
    if vertex:
        changes["task"] = config.task.with_code_in(vertex.code_folder)
    if vertex and config.components:
        changes["components"] = f"{vertex.code_folder}/{Path(config.components).name}"
    if vertex and vertex.dataflow:
        options = {
            "runner": "DataflowRunner",
            "project": vertex.project,
            "region": vertex.region,
            "temp_location": f"{portable(config.root)}/.dataflow",
            "sdk_container_image": vertex.image,
            "sdk_location": "container",
            "disk_size_gb": "100",
            **({"service_account_email": vertex.service_account} if vertex.service_account else {}),
        }
        changes["beam"] = Beam(options={**options, **config.beam.options})
    return config.model_copy(update=changes)
