"""Creates the Beam pipelines of the data stages and of a user's components, and reads shards."""

import os
from collections.abc import Sequence
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, worker_handlers

from headrace_common.literal_paths import literal_path
from headrace_common.locations import portable
from pipeline.components.beam.fixed_costs import ParsedOnce, reduce_fixed_costs
from pipeline.components.beam.translation import DaskRunner, InlineRunner
from pipeline.workspace.config.deployment import Beam
from pipeline.workspace.storage.mirror import fetch
from trainer_module.data.dataset import Bundle, RowGroup, Shard, bundles, joined, row_groups

_MOST_THREADS = 4
PIECES_A_THREAD = 8  # With fewer, a thread's own set-up costs more than it saves.

# Beam's local workers flush their output from a timer, even in the middle of an element. The runner
# then decodes the halves as garbage, and can fill all memory. No option turns every such timer off.
worker_handlers.DATA_BUFFER_TIME_LIMIT_MS = 0
reduce_fixed_costs()


def local_pipeline(workers: int = 1, mode: str = "multi_processing") -> beam.Pipeline:
    """Returns a pipeline that runs on this machine, in `workers` processes or threads."""
    options = ParsedOnce(
        flags=[],
        direct_num_workers=max(workers, 1),
        direct_running_mode=mode if workers > 1 else "in_memory",
        save_main_session=False,
        pipeline_type_check=False,
    )
    # The runner is named, because Beam's default runner first tries to download Prism.
    return beam.Pipeline(FnApiRunner(), options)


def data_pipeline(settings: Beam, pieces: int) -> beam.Pipeline:
    """Returns a pipeline on the configured runner, or else on the local one that suits the work.

    `pieces` is the amount of work, in row groups or in units that take about as long.
    """
    if pieces <= 1 and not settings.runner:
        return beam.Pipeline(InlineRunner(), _plain_options())
    if settings.workers and not settings.runner:
        return local_pipeline(min(settings.workers, pieces))
    if not settings.runner:
        # Threads start at once, and Arrow, TFDV and TensorFlow work outside Python's lock.
        cores = len(os.sched_getaffinity(0))
        return local_pipeline(
            min(cores, _MOST_THREADS, pieces // PIECES_A_THREAD), "multi_threading"
        )
    if settings.is_dask:
        return beam.Pipeline(DaskRunner(settings), _plain_options())
    return beam.Pipeline(options=pipeline_options(settings))


def user_pipeline(settings: Beam) -> beam.Pipeline:
    """Returns a pipeline for a user's component, on a stock runner and with type inference.

    Without a cluster it runs in this process, which alone can import the user's file. It does so
    with Dask too, because Beam's runner for Dask lacks much of Beam.
    """
    if settings.runner and not settings.is_dask:
        return beam.Pipeline(options=pipeline_options(settings, checks_types=True))
    return beam.Pipeline(FnApiRunner(), PipelineOptions([], save_main_session=False))


def _plain_options() -> PipelineOptions:
    return ParsedOnce([], pipeline_type_check=False)


def pipeline_options(settings: Beam, checks_types: bool = False) -> PipelineOptions:
    """Converts `beam.options` to Beam's options.

    A switch that is `false` is passed as a keyword, because each has its own flag for "off".
    """
    given = [(name, value) for name, values in settings.options.items() for value in values]
    off = {name: False for name, value in given if value.lower() == "false"}
    flags = [f"--{n}" if v.lower() == "true" else f"--{n}={v}" for n, v in given if n not in off]
    return PipelineOptions(flags, **{"pipeline_type_check": checks_types, **off})


def for_libraries(path: Path, settings: Beam) -> str:
    """Returns the path in the form that tf.Transform's and TFMA's writers need on this runner."""
    return portable(path) if settings.runner else literal_path(path)


@beam.ptransform_fn
def read_shards(
    pipeline: beam.Pipeline,
    examples: Path,
    shards: Sequence[Shard],
    columns: list[str] | None = None,
) -> beam.PCollection:
    """Reads the shards as Arrow batches: one for each row group, or for several small ones."""
    work = list(bundles(row_groups(examples, list(shards))))
    return pipeline | beam.Create(work) | beam.Map(load_bundle, columns)


def load_bundle(bundle: Bundle, columns: list[str] | None) -> pa.RecordBatch:
    return joined([load_group(group, columns) for group in bundle.groups])


def load_group(group: RowGroup, columns: list[str] | None) -> pa.RecordBatch:
    if not group.path.exists():
        fetch(group.path)
    return group.load(columns)


def pieces_in(examples: Path, shards: Sequence[Shard]) -> int:
    """Counts the batches that `read_shards` gives for these shards."""
    return sum(1 for _ in bundles(row_groups(examples, list(shards))))
