"""Stages that copy the examples for stock components. They run only where one needs them."""

import json
from pathlib import Path
from typing import Any, ClassVar

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
from tfx.types.standard_artifacts import Examples

from headrace_common.errors import counted
from pipeline.components.beam.pipelines import data_pipeline, for_libraries, pieces_in, read_shards
from pipeline.components.cached_stage import CachedStage, StageOutput
from pipeline.data.validation.partial_statistics import as_lists
from pipeline.workspace.code_digests import own_code
from trainer_module.data.dataset import Dataset, row_groups
from trainer_module.data.tf_examples import to_tf_examples


class _ExampleCopy(CachedStage):
    inputs: ClassVar = {"examples": Examples}
    formats: ClassVar[dict[str, str]]

    def ingredients(self) -> dict[str, Any]:
        return {"the examples": self.record_of("examples").fingerprint, **own_code(__file__)}

    def artifact_properties(self, folder: Path) -> dict[str, dict[str, Any]]:
        split_names = json.dumps(Dataset.of_examples(self.paths["examples"]).splits)
        return {name: {"split_names": split_names, **self.formats} for name in self.outputs}


class TfExamples(_ExampleCopy):
    """Writes the examples as gzipped TFRecord files of `tf.Example`."""

    outputs: ClassVar = {"tf_examples": Examples}
    formats: ClassVar = {"payload_format": "FORMAT_TF_EXAMPLE", "file_format": "tfrecords_gzip"}

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        examples, settings = self.paths["examples"], self.config.beam
        dataset, folder = Dataset.of_examples(examples), outputs["tf_examples"]
        with data_pipeline(settings, pieces_in(examples, dataset.shards)) as pipeline:
            for split in dataset.splits:
                prefix = f"{for_libraries(folder, settings)}/Split-{split}/data_tfrecord"
                _ = (
                    pipeline
                    | f"Read {split}" >> read_shards(examples, dataset.shards_of(split))
                    | f"Encode {split}"
                    >> beam.FlatMap(to_tf_examples, dataset.columns, dataset.label)
                    | f"Write {split}" >> beam.io.WriteToTFRecord(prefix, file_name_suffix=".gz")
                )
        return StageOutput(counted(sum(shard.rows for shard in dataset.shards), "record"))


class ListExamples(_ExampleCopy):
    """Writes Parquet in which each cell is a list. The stock StatisticsGen fails on plain cells."""

    outputs: ClassVar = {"list_examples": Examples}
    formats: ClassVar = {"payload_format": "FORMAT_PARQUET", "file_format": "FILE_FORMAT_PARQUET"}

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        dataset = Dataset.of_examples(self.paths["examples"])
        columns = [column.name for column in dataset.validated_columns if column.is_plain]
        columns += [dataset.label.name] * dataset.label.has_tags
        for split in dataset.splits:
            (folder := outputs["list_examples"] / f"Split-{split}").mkdir()
            groups = row_groups(self.paths["examples"], dataset.shards_of(split))
            for index, group in enumerate(groups):
                lists = pa.table(as_lists(group.load(columns)))
                pq.write_table(lists, folder / f"data-{index:05d}.parquet")
        return StageOutput(counted(len(columns), "column"))
