"""The Beam pipelines of the data stages."""

from collections.abc import Sequence
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from pipeline.config.deployment import Beam
from pipeline.storage.mirror import fetch
from trainer_module.dataset import RowGroup, Shard, row_groups
from trainer_module.locations import portable


def local_pipeline(workers: int = 1) -> beam.Pipeline:
    options = PipelineOptions(
        flags=[],
        direct_num_workers=workers,
        direct_running_mode="multi_processing" if workers > 1 else "in_memory",
        save_main_session=False,
        pipeline_type_check=False,
    )
    # Named, because Beam's default runner first tries to download Prism.
    return beam.Pipeline(FnApiRunner(), options)


def data_pipeline(settings: Beam, most_workers: int = 2**31) -> beam.Pipeline:
    if not settings.options:
        return local_pipeline(min(settings.workers, most_workers))
    flags = [
        f"--{name}" if value in ("true", "True") else f"--{name}={value}"
        for name, values in settings.options.items()
        for value in values
    ]
    return beam.Pipeline(options=PipelineOptions(flags, pipeline_type_check=False))


def for_libraries(path: Path, settings: Beam) -> str:
    """Where tf.Transform's and TFMA's writers put their files, on whichever machine they run."""
    return portable(path) if settings.options else str(path)


@beam.ptransform_fn
def read_shards(
    pipeline: beam.Pipeline,
    examples: Path,
    shards: Sequence[Shard],
    columns: list[str] | None = None,
) -> beam.PCollection:
    """One Arrow batch for each row group."""
    groups = list(row_groups(examples, list(shards)))
    return pipeline | beam.Create(groups) | beam.Map(_load, columns)


def _load(group: RowGroup, columns: list[str] | None) -> pa.RecordBatch:
    if not group.path.exists():
        fetch(group.path)
    return group.load(columns)
