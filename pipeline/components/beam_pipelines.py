"""The Beam pipelines of the data stages."""

from collections.abc import Sequence
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from trainer_module.dataset import RowGroup, Shard, row_groups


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


@beam.ptransform_fn
def read_shards(
    pipeline: beam.Pipeline,
    examples: Path,
    shards: Sequence[Shard],
    columns: list[str] | None = None,
) -> beam.PCollection:
    """One Arrow batch for each row group."""
    groups = list(row_groups(examples, list(shards)))
    return pipeline | beam.Create(groups) | beam.Map(RowGroup.load, columns)
