"""Turns `train.device` into a `tf.distribute` strategy."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import tensorflow as tf

from headrace_common.errors import ConfigError, SettingError, counted
from headrace_common.progress import watcher
from trainer_module.data.tensors import Tensors
from trainer_module.train_settings import ACCELERATOR_VARIABLE, TrainSettings
from trainer_module.training import tpu
from trainer_module.training.cuda import load_cuda_libraries


@dataclass(frozen=True)
class Devices:
    """The replicas that train, and the communication between their workers."""

    strategy: tf.distribute.Strategy
    description: str
    workers: int = 1

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def is_chief(self) -> bool:
        return self._own_replicas[0] == 0

    def own_rows(self, batch_size: int) -> slice:
        """Returns the part of a global batch that belongs to this process."""
        each = batch_size // self.replicas
        return slice(self._own_replicas[0] * each, (self._own_replicas[-1] + 1) * each)

    def distribute(self, own_batch: Tensors) -> Tensors:
        parts = {name: tf.split(t, len(self._own_replicas)) for name, t in own_batch.items()}
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: {
                name: by_replica[context.replica_id_in_sync_group - self._own_replicas[0]]
                for name, by_replica in parts.items()
            }
        )

    def largest_anywhere(self, values: list[int]) -> list[int]:
        """Returns each value's maximum over the workers, so that all act on one worker's signal."""
        return self._from_all(np.array([values])).max(axis=0).tolist()

    def from_chief(self, message: bytes) -> bytes:
        """Waits for the chief to call this too, and returns its message."""
        own = message if self.is_chief else b""
        return bytes(self._from_all(np.frombuffer(own, np.uint8)).tolist())

    def _from_all(self, values: np.ndarray) -> np.ndarray:
        if self.workers == 1:
            return values
        # The leading row keeps the tensor from being empty, which the collective cannot gather.
        marked = np.concatenate([np.full((1, *values.shape[1:]), -1), values]).astype(np.int64)
        first = self._own_replicas[0]
        by_replica = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(
                marked if context.replica_id_in_sync_group == first else marked[:1]
            )
        )
        gathered = self.strategy.gather(by_replica, axis=0).numpy()
        return gathered[(gathered.reshape(len(gathered), -1) >= 0).all(axis=1)]

    @cached_property
    def _own_replicas(self) -> list[int]:
        ids: list[int] = []

        def note(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
            ids.append(int(context.replica_id_in_sync_group))
            return tf.constant(0)

        with tf.init_scope():
            self.strategy.experimental_distribute_values_from_function(note)
        return ids


_connected: dict[str, Devices] = {}


def connect(settings: TrainSettings) -> Devices:
    """Sets up the devices. TensorFlow allows that once in a process, before its first operation."""
    placement = settings.model_dump_json(include={"device", "gpus", "tpu", "cpu_replicas"})
    if placement not in _connected:
        kind: str = settings.device
        if kind != "cpu":
            load_cuda_libraries()
        if kind == "auto" or _worker_count(os.environ) > 1:  # Or each would act as the chief.
            kind = detect(
                os.environ, lambda: bool(settings.gpus or tf.config.list_physical_devices("GPU"))
            )
            if kind == "cpu" and _has_nvidia_card():
                watcher().noted(f"This machine has a GPU, but uses its CPU. {_no_gpu().problem}")
        setups = {"cpu": _cpu, "gpu": _gpu, "tpu": _tpu, "multi_worker": _multi_worker}
        _connected[placement] = setups[kind](settings)
    devices = _connected[placement]
    if settings.batch_size % devices.replicas:
        nearest = max(round(settings.batch_size / devices.replicas), 1) * devices.replicas
        problem = f"{settings.batch_size} does not divide among {devices.replicas} replicas."
        raise SettingError("train.batch_size", f"{problem} Try {nearest}.")
    return devices


def detect(environment: Mapping[str, str], has_gpu: Callable[[], bool]) -> str:
    """Returns the kind of device that `train.device: auto` chooses."""
    if _worker_count(environment) > 1:
        return "multi_worker"
    if (ordered := environment.get(ACCELERATOR_VARIABLE)) in ("gpu", "tpu"):
        return ordered
    if tpu.is_announced(environment):
        return "tpu"
    return "gpu" if has_gpu() else "cpu"


def _hide_gpus() -> None:
    if tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices([], "GPU")


def _cpu(settings: TrainSettings) -> Devices:
    _hide_gpus()
    if settings.cpu_replicas == 1:
        return Devices(tf.distribute.get_strategy(), "CPU")
    (cpu,) = tf.config.list_physical_devices("CPU")
    logical = [tf.config.LogicalDeviceConfiguration()] * settings.cpu_replicas
    tf.config.set_logical_device_configuration(cpu, logical)
    strategy = tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU"))
    return Devices(strategy, f"{settings.cpu_replicas} logical CPUs")


def _gpu(settings: TrainSettings) -> Devices:
    if not (count := _choose_gpus(settings)):
        raise _no_gpu()
    strategy = tf.distribute.MirroredStrategy() if count > 1 else tf.distribute.get_strategy()
    return Devices(strategy, counted(count, "GPU"))


def _no_gpu() -> SettingError:
    advice = "Install the `gpu` extra and check `nvidia-smi`, or run with --set train.device=cpu."
    return SettingError("train.device", f"TensorFlow sees no GPU. {advice}")


def _tpu(settings: TrainSettings) -> Devices:
    strategy = tpu.connect(settings.tpu, os.environ)
    return Devices(strategy, counted(strategy.num_replicas_in_sync, "TPU core"))


def _multi_worker(settings: TrainSettings) -> Devices:
    if not (workers := _worker_count(os.environ)):
        raise SettingError("train.device", "multi_worker needs a cluster in $TF_CONFIG.")
    if settings.device == "tpu":
        problem = f"one process drives a TPU, and $TF_CONFIG names {workers} workers."
        raise SettingError("train.device", f"{problem} Start one, without $TF_CONFIG.")
    needs_gpu = "gpu" in (settings.device, os.environ.get(ACCELERATOR_VARIABLE))
    if settings.device == "cpu":
        _hide_gpus()
    elif not _choose_gpus(settings) and needs_gpu:
        raise _no_gpu()
    return Devices(tf.distribute.MultiWorkerMirroredStrategy(), counted(workers, "worker"), workers)


def _choose_gpus(settings: TrainSettings) -> int:
    present = tf.config.list_physical_devices("GPU")
    if absent := [index for index in settings.gpus or () if index >= len(present)]:
        seen = counted(len(present), "GPU")
        raise SettingError("train.gpus", f"there is no GPU {absent[0]}: TensorFlow sees {seen}.")
    chosen = [present[index] for index in sorted(set(settings.gpus or range(len(present))))]
    if chosen:
        tf.config.set_visible_devices(chosen, "GPU")
    for gpu in chosen:
        tf.config.experimental.set_memory_growth(gpu, settings.memory_growth)
    return len(chosen)


def _worker_count(environment: Mapping[str, str]) -> int:
    try:
        cluster = json.loads(environment.get("TF_CONFIG") or "{}").get("cluster", {})
        return sum(len(cluster.get(role, [])) for role in ("chief", "worker"))
    except (ValueError, AttributeError, TypeError) as error:
        raise ConfigError(f"$TF_CONFIG does not describe a cluster in JSON: {error}") from error


def _has_nvidia_card() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))
