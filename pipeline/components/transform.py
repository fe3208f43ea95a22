"""tf.Transform's analysis of the train split. The Trainer applies the graph as it reads."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx.types.standard_artifacts import ExampleAnomalies, Examples, Schema, TransformGraph
from tfx_bsl.public.tfxio import TensorAdapterConfig

from pipeline.components.beam_pipelines import (
    data_pipeline,
    for_libraries,
    read_shards,
)
from pipeline.components.cached_stage import CachedStage, Made, prefixed
from pipeline.components.code import own_code, task_code
from pipeline.storage import mirror
from trainer_module.dataset import Column, Dataset
from trainer_module.errors import counted
from trainer_module.preprocessing import preprocessing_fn
from trainer_module.tasks.registry import create_task, loaded_settings
from trainer_module.tensors import canonical, dtype_of, graph_names


class Transform(CachedStage):
    # The anomalies are an input so that every orchestrator waits for the validator.
    inputs: ClassVar = {"examples": Examples, "schema": Schema, "anomalies": ExampleAnomalies}
    outputs: ClassVar = {"transform_graph": TransformGraph}

    def ingredients(self) -> dict[str, Any]:
        return {
            "the examples": self.record_of("examples").fingerprint,
            **prefixed("task", loaded_settings(self.config.task).for_transform()),
            **task_code(self.config.task.type),
            **own_code(__file__, "tensorflow", "tensorflow-transform"),
        }

    def make(self, outputs: dict[str, Path]) -> Made:
        examples, graph = self.paths["examples"], outputs["transform_graph"]
        dataset = Dataset.of_examples(examples)
        task, columns = create_task(self.config.task, dataset), dataset.used_columns
        scratch, target = graph.with_name("scratch"), for_libraries(graph, self.config.beam)
        context = tft_beam.Context(for_libraries(scratch, self.config.beam))
        with data_pipeline(self.config.beam) as pipeline, context:
            batches = (
                pipeline
                | read_shards(examples, dataset.shards_of("train"), [c.name for c in columns])
                | beam.Map(_as_graph_inputs, columns)
            )
            analysed = (batches, _adapter(columns)) | tft_beam.AnalyzeDataset(
                preprocessing_fn(task)
            )
            _ = analysed | tft_beam.WriteTransformFn(target)
            raw_metadata = f"{target}/{tft.TFTransformOutput.RAW_METADATA_DIR}"
            _ = _raw_metadata(columns) | tft_beam.WriteMetadata(raw_metadata, pipeline)
        mirror.remove(scratch)
        shutil.rmtree(scratch, ignore_errors=True)
        return Made(counted(len(dataset.features()), "feature"))


def _as_graph_inputs(rows: pa.RecordBatch, columns: Sequence[Column]) -> pa.RecordBatch:
    offsets = pa.array(np.arange(len(rows) + 1))
    lists = [
        pa.LargeListArray.from_arrays(offsets, canonical(rows[c.name], c).cast(_arrow_type(c)))
        for c in columns
    ]
    return pa.RecordBatch.from_arrays(lists, list(graph_names(columns).values()))


def _adapter(columns: Sequence[Column]) -> TensorAdapterConfig:
    names = graph_names(columns)
    schema = pa.schema([(names[c.name], pa.large_list(_arrow_type(c))) for c in columns])
    dense = schema_pb2.TensorRepresentation.DenseTensor
    scalars = {
        name: schema_pb2.TensorRepresentation(dense_tensor=dense(column_name=name, shape={}))
        for name in names.values()
    }
    return TensorAdapterConfig(schema, scalars)


def _raw_metadata(columns: Sequence[Column]) -> tft.DatasetMetadata:
    names = graph_names(columns)
    spec = {names[column.name]: tf.io.FixedLenFeature([], dtype_of(column)) for column in columns}
    return tft.DatasetMetadata.from_feature_spec(spec)


def _arrow_type(column: Column) -> pa.DataType:
    return pa.float32() if dtype_of(column) == tf.float32 else pa.large_binary()
