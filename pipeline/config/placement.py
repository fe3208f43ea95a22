"""Whether the config's paths can be reached from where it is to run."""

from collections.abc import Iterator

from pipeline.config.config import Config
from trainer_module.errors import SettingError
from trainer_module.locations import portable, url_of


def vertex_problems(config: Config) -> Iterator[SettingError]:
    if config.vertex is None:
        yield SettingError("vertex", "is required, with project, region and image.")
    for key, path in _paths(config).items():
        if not portable(path).startswith("gs://"):
            yield SettingError(key, f"Vertex cannot reach {portable(path)}. Use a gs:// path.")


def cluster_problems(config: Config) -> Iterator[SettingError]:
    root, runner = portable(config.root), "".join(config.beam.options.get("runner", ()))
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
    if url_of(config.root) and config.train.device == "multi_worker" and config.vertex is None:
        yield SettingError("root", "several workers need a file system that they share, or Vertex.")


def _paths(config: Config) -> dict[str, str]:
    data, start = config.data, config.train.init_from
    pretrained = getattr(config.task, "pretrained", None)
    paths = {
        "root": config.root,
        "push.path": config.push.path,
        "data.path": data.path,
        "data.image_folder": data.image_folder,
        **{f"data.files.{split}": path for split, path in data.files or ()},
        **{f"data.sources.{name}": path for name, path in (data.sources or {}).items()},
        **{f"data.validation_sets.{name}": path for name, path in data.validation_sets.items()},
        "validation.schema": config.validation.schema_file,
        "train.init_from.checkpoint": start and start.checkpoint,
        "task.pretrained": pretrained if pretrained and "://" not in pretrained else None,
    }
    return {key: path for key, path in paths.items() if isinstance(path, str)}
