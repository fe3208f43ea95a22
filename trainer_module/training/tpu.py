"""Finds the TPU that the settings or the environment name, and connects to it."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from headrace_common.errors import SettingError
from trainer_module.train_settings import Tpu

_GKE_ENDPOINTS = "KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS"


class Target(NamedTuple):
    name: str
    zone: str | None
    project: str | None


def is_announced(environment: Mapping[str, str]) -> bool:
    return any(environment.get(name) for name in ("TPU_NAME", _GKE_ENDPOINTS, "TPU_CONFIG"))


def target_of(settings: Tpu, environment: Mapping[str, str]) -> Target:
    """Returns the TPU to use, in full, so that TensorFlow never asks the metadata server."""
    node = json.loads(environment.get("TPU_CONFIG") or "{}")
    names = [settings.name, environment.get(_GKE_ENDPOINTS), environment.get("TPU_NAME")]
    target = Target(
        name=next(filter(None, [*names, node.get("tpu_node_name")]), "local"),
        zone=settings.zone or environment.get("TPU_ZONE") or node.get("zone"),
        project=settings.project or environment.get("TPU_PROJECT") or node.get("project"),
    )
    is_looked_up = target.name != "local" and not target.name.startswith("grpc://")
    if is_looked_up and not (target.zone and target.project):
        raise SettingError(
            "train.tpu",
            f'finding the TPU "{target.name}" takes a zone and a project. Set train.tpu.zone and '
            "train.tpu.project, or $TPU_ZONE and $TPU_PROJECT; on a TPU VM, use the name `local`.",
        )
    return target


def connect(settings: Tpu, environment: Mapping[str, str]) -> tf.distribute.Strategy:
    # A TPU VM sets $TPU_NAME too, but the resolver would take that name for a remote server.
    is_attached = not settings.name and tf.config.list_physical_devices("TPU")
    target = Target("local", None, None) if is_attached else target_of(settings, environment)
    advice = "See docs/devices.md, or run with --set train.device=cpu."
    if target.name == "local" and not tf.config.list_physical_devices("TPU"):
        raise SettingError("train.device", f"TensorFlow sees no TPU on this machine. {advice}")
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(*target)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (tf.errors.OpError, ValueError, RuntimeError, OSError) as error:
        cause = str(error).strip().splitlines()[0]
        raise SettingError("train.tpu", f'cannot use "{target.name}": {cause} {advice}') from error
    return tf.distribute.TPUStrategy(resolver)
