"""TFDV's statistics of every split, computed on large Arrow batches."""

import json
from pathlib import Path
from typing import Any, ClassVar

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow_data_validation as tfdv
from tfx.types.standard_artifacts import Examples, ExampleStatistics

from pipeline.components.beam_pipelines import data_pipeline, read_shards
from pipeline.components.cached_stage import CachedStage, Made
from pipeline.components.code import own_code
from pipeline.storage import mirror
from pipeline.validation.statistics import NEWEST_SPAN, statistics_file
from trainer_module.dataset import Dataset
from trainer_module.errors import counted


class StatisticsGen(CachedStage):
    inputs: ClassVar = {"examples": Examples}
    outputs: ClassVar = {"statistics": ExampleStatistics}

    def ingredients(self) -> dict[str, Any]:
        examples = self.record_of("examples").fingerprint
        return {"the examples": examples, **own_code(__file__, "tensorflow-data-validation")}

    def make(self, outputs: dict[str, Path]) -> Made:
        examples = self.paths["examples"]
        dataset = Dataset.of_examples(examples)
        columns = [column.name for column in dataset.validated_columns if column.is_plain]
        shards = {split: dataset.shards_of(split) for split in dataset.splits}
        if newest := [shard for shard in dataset.shards if shard.is_newest_span]:
            shards[NEWEST_SPAN] = newest
        options = tfdv.StatsOptions(
            num_quantiles_histogram_buckets=20, experimental_use_sketch_based_topk_uniques=True
        )
        with data_pipeline(self.config.beam) as pipeline:
            for split, own_shards in shards.items():
                target = statistics_file(outputs["statistics"], split)
                _ = (
                    pipeline
                    | f"Read[{split}]" >> read_shards(examples, own_shards, columns)
                    | f"AsLists[{split}]" >> beam.Map(as_lists)
                    | f"Statistics[{split}]" >> tfdv.GenerateStatistics(options)
                    | f"Write[{split}]" >> beam.Map(_write, target)
                )
        return Made(counted(len(columns), "column"))

    def artifact_properties(self, folder: Path) -> dict[str, dict[str, Any]]:
        splits = Dataset.of_examples(self.paths["examples"]).splits
        return {"statistics": {"split_names": json.dumps(splits)}}


def as_lists(rows: pa.RecordBatch) -> pa.RecordBatch:
    """TFDV's form: each cell is a list of one value, or null."""
    columns = []
    for values in rows.columns:
        if pa.types.is_boolean(values.type) or pa.types.is_timestamp(values.type):
            values = values.cast(pa.int64())
        is_present = values.is_valid().to_numpy(zero_copy_only=False)
        offsets = pa.array(np.concatenate([[0], is_present.cumsum()]))
        columns.append(
            pa.LargeListArray.from_arrays(offsets, values.drop_null(), mask=values.is_null())
        )
    return pa.RecordBatch.from_arrays(columns, rows.schema.names)


def _write(statistics: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(statistics.SerializeToString())
    mirror.store(path)
