"""The Beam pipelines of the data stages."""

import os
from collections.abc import Sequence
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from pipeline.config.deployment import Beam
from pipeline.storage.mirror import fetch
from trainer_module.dataset import RowGroup, Shard, row_groups
from trainer_module.literal_paths import literal_path
from trainer_module.locations import portable

_MOST_THREADS = 4
PIECES_A_THREAD = 8  # With fewer, a thread's own set-up costs more than it saves.


def local_pipeline(workers: int = 1, mode: str = "multi_processing") -> beam.Pipeline:
    options = PipelineOptions(
        flags=[],
        direct_num_workers=max(workers, 1),
        direct_running_mode=mode if workers > 1 else "in_memory",
        save_main_session=False,
        pipeline_type_check=False,
    )
    # Named, because Beam's default runner first tries to download Prism.
    return beam.Pipeline(FnApiRunner(), options)


def data_pipeline(settings: Beam, pieces: int) -> beam.Pipeline:
    """`pieces` is the amount of work, in row groups or what takes as long."""
    if settings.workers and not settings.options:
        return local_pipeline(min(settings.workers, pieces))
    if not settings.options:
        # Threads start at once, and Arrow, TFDV and TensorFlow work outside Python's lock.
        cores = len(os.sched_getaffinity(0))
        return local_pipeline(
            min(cores, _MOST_THREADS, pieces // PIECES_A_THREAD), "multi_threading"
        )
    flags = [
        f"--{name}" if value in ("true", "True") else f"--{name}={value}"
        for name, values in settings.options.items()
        for value in values
    ]
    return beam.Pipeline(options=PipelineOptions(flags, pipeline_type_check=False))


def for_libraries(path: Path, settings: Beam) -> str:
    """Where tf.Transform's and TFMA's writers put their files, on whichever machine they run."""
    return portable(path) if settings.options else literal_path(path)


@beam.ptransform_fn
def read_shards(
    pipeline: beam.Pipeline,
    examples: Path,
    shards: Sequence[Shard],
    columns: list[str] | None = None,
) -> beam.PCollection:
    """One Arrow batch for each row group."""
    groups = list(row_groups(examples, list(shards)))
    return pipeline | beam.Create(groups) | beam.Map(load_group, columns)


def load_group(group: RowGroup, columns: list[str] | None) -> pa.RecordBatch:
    if not group.path.exists():
        fetch(group.path)
    return group.load(columns)
