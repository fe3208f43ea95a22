"""Uploads a version to the Vertex model registry."""

from google.api_core.exceptions import NotFound
from google.cloud import aiplatform_v1

from headrace_common.locations import portable
from pipeline.registry.versions import Version
from pipeline.vertex.clients import CREATING, READING, client_of, parent
from pipeline.workspace.config.deployment import Vertex, vertex_name


def register(vertex: Vertex, name: str, version: Version) -> None:
    """Uploads the version as the model's new default, unless the registry already has it."""
    assert vertex.registry
    model_id, alias = f"headrace-{vertex_name(name)}"[:63], f"version-{version.number}"
    model = f"{parent(vertex)}/models/{model_id}"
    with client_of(aiplatform_v1.ModelServiceClient, vertex) as client:

        def exists(resource: str) -> bool:
            try:
                return bool(client.get_model(name=resource, **READING))
            except NotFound:
                return False

        if not exists(f"{model}@{alias}"):
            described = {
                "display_name": name,
                "artifact_uri": portable(version.folder),
                "version_aliases": [alias, "default"],
                "version_description": version.record.reason if version.record else "",
                "container_spec": {"image_uri": vertex.registry.serving_image},
            }
            place = {"parent_model": model} if exists(model) else {"model_id": model_id}
            request = {"parent": parent(vertex), "model": described, **place}
            client.upload_model(request, **CREATING).result(3600)
