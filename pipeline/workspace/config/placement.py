"""Checks that the config's paths can be reached from where the pipeline is to run."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from headrace_common.errors import SettingError
from headrace_common.literal_paths import has_glob_characters
from headrace_common.locations import portable, url_of
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.database import file_of
from pipeline.workspace.config.deployment import VertexTrainer
from pipeline.workspace.config.estimator import estimator_problems_on_vertex

# SQLite opens no path over 512 bytes, and each folder needs room for the names inside it.
_LONGEST_ROOT_WITH_SQLITE = 488
_LONGEST_FOLDER = 3_800


def folder_problems(config: Config) -> Iterator[SettingError]:
    """Yields a problem for each folder that a run must write to and cannot create."""
    longest_root = _LONGEST_FOLDER if config.metadata else _LONGEST_ROOT_WITH_SQLITE
    folders = [
        ("root", Path(config.root), longest_root),
        ("push.path" if config.push.path else "root", config.serving_folder, _LONGEST_FOLDER),
    ]
    problems: dict[str, str] = {}
    for key, folder, longest in folders:
        nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        if (length := len(os.fsencode(folder))) > longest:
            problems.setdefault(key, f"its path can have {longest:,} bytes, and has {length:,}.")
        elif not (url_of(folder) or os.path.isdir(nearest)):
            kind = "a file" if os.path.exists(nearest) else "a link to nothing"
            problems.setdefault(key, f"{nearest} is {kind}, and a folder is needed there.")
    yield from (SettingError(key, problem) for key, problem in problems.items())


def vertex_problems(config: Config) -> Iterator[SettingError]:
    if config.vertex is None:
        yield SettingError("vertex", "is required, with project, region and image.")
    elif (trainer := config.vertex.trainer) and trainer.accelerator == "tpu":
        yield from _tpu_problems(trainer)
    yield from estimator_problems_on_vertex(config)
    for key, path in _paths(config).items():
        if not portable(path).startswith("gs://"):
            yield SettingError(key, f"Vertex cannot reach {portable(path)}. Use a gs:// path.")


def _tpu_problems(trainer: VertexTrainer) -> Iterator[SettingError]:
    if trainer.machine_type.startswith("ct6e"):
        problem = "TensorFlow does not run on TPU v6e. Use v5e, such as ct5lp-hightpu-4t."
        yield SettingError("vertex.trainer.machine_type", problem)
    chips = math.prod(map(int, re.findall(r"\d+", trainer.tpu_topology or "")))
    on_a_host = re.search(r"-(\d+)t$", trainer.machine_type)
    if trainer.workers > 1 or (on_a_host and chips > int(on_a_host[1])):
        problem = "a TPU slice of several hosts is not supported. Choose a topology that fits one."
        yield SettingError("vertex.trainer.tpu_topology", problem)


def cluster_problems(config: Config) -> Iterator[SettingError]:
    root, runner = portable(config.root), config.beam.runner
    if "dataflow" in runner.lower():
        for key, path in _paths(config).items():
            if key.startswith(("root", "data", "push")) and not portable(path).startswith("gs://"):
                yield SettingError(
                    key, f"Dataflow cannot reach {portable(path)}. Use a gs:// path."
                )
    elif runner and root.startswith("s3://"):
        problem = "tf.Transform cannot write to s3:// from a cluster"
        yield SettingError(
            "root", f"{problem}. Use gs://, or a file system that its workers share."
        )
    elif runner and has_glob_characters(root):
        yield SettingError(
            "root", "on a cluster, Beam reads [, *, ? and \\ in it as a glob. Rename it."
        )
    if url_of(config.root) and config.train.device == "multi_worker" and config.vertex is None:
        yield SettingError("root", "several workers need a file system that they share, or Vertex.")


def _paths(config: Config) -> dict[str, str]:
    data, start = config.data, config.train.init_from
    paths = {
        "root": config.root,
        "push.path": config.push.path,
        "data.path": data.path,
        "data.database": file_of(data.database),
        "data.query_folder": data.query_folder,
        "data.image_folder": data.image_folder,
        **{f"data.files.{split}": path for split, path in data.files or ()},
        **{f"data.sources.{name}": path for name, path in (data.sources or {}).items()},
        **{f"data.validation_sets.{name}": path for name, path in data.validation_sets.items()},
        "validation.schema": config.validation.schema_file,
        "submitted.model": config.submitted and config.submitted.model,
        "train.init_from.checkpoint": start and start.checkpoint,
        **config.task.local_paths(),
    }
    return {key: path for key, path in paths.items() if isinstance(path, str)}
