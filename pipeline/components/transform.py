"""The Transform stage, which runs tf.Transform's analysis on the train split.

Its output is the transform graph. No transformed examples are stored: the Trainer applies the graph
as it reads.
"""

import io
import pickle
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_transform import analyzers
from tensorflow_transform.beam import analyzer_cache
from tensorflow_transform.beam.analysis_graph_builder import get_analysis_dataset_keys
from tfx.types.standard_artifacts import ExampleAnomalies, Examples, Schema, TransformGraph
from tfx_bsl.public.tfxio import TensorAdapter, TensorAdapterConfig

from headrace_common import atomic
from headrace_common.errors import counted
from pipeline.components.beam.pipelines import data_pipeline, for_libraries, pieces_in, read_shards
from pipeline.components.beam.shipping import ShippedTask
from pipeline.components.cached_stage import CachedStage, StageOutput, prefixed
from pipeline.data.examples.joined_spans import runs_of
from pipeline.workspace.code_digests import own_code, task_code
from pipeline.workspace.records.part_folders import is_whole, seal
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.pickles import load_pickle
from trainer_module.data.dataset import Column, Dataset, Shard, row_groups
from trainer_module.data.tensors import (
    Tensors,
    canonical,
    dtype_of,
    graph_columns,
    graph_names,
    rest_name,
)
from trainer_module.task import Task
from trainer_module.tasks.registry import create_task, loaded_settings
from trainer_module.training.preprocessing import preprocessing_fn

# A cached analysis adds steps to Beam's graph, which cost as much as analysing this many rows.
LEAST_CACHED_ROWS = 400_000
_MOST_CACHED_ANALYSES = 12

# tf.Transform reads its analyzer cache with `pickle.loads`, and has no option for another way.
analyzer_cache.pickle = analyzers.pickle = SimpleNamespace(  # type: ignore[assignment]
    dumps=pickle.dumps, loads=lambda content: load_pickle(io.BytesIO(content))
)


class Transform(CachedStage):
    # The anomalies are an input so that every orchestrator waits for the validator.
    inputs: ClassVar = {"examples": Examples, "schema": Schema, "anomalies": ExampleAnomalies}
    outputs: ClassVar = {"transform_graph": TransformGraph}
    runs_user_code = True

    def ingredients(self) -> dict[str, Any]:
        return {
            "the examples": self.record_of("examples").fingerprint,
            **self._preprocessing_ingredients,
        }

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        graph, spans = outputs["transform_graph"], self._spans()
        scratch = graph.with_name("scratch")
        lacking = [folder for folder in spans if not is_whole(folder, self.memo)]
        pieces = pieces_in(self.paths["examples"], self._dataset.shards_of("train"))
        try:
            self._write_graph(graph, scratch, spans, lacking, pieces)
        except AssertionError as error:
            # Beam's local runner stalls on three analyzers that each wait for the one before.
            if "watermark-pending" not in str(error):
                raise
            self._write_graph(graph, scratch, spans, lacking, pieces=1)
        for folder in lacking:
            mirror.fetch(folder)
            seal(folder)
        mirror.remove(scratch)
        shutil.rmtree(scratch, ignore_errors=True)
        features = self._task.after_analysis(graph)
        details = {"parts": [folder.name for folder in spans], "derived": self._derived()}
        return StageOutput(counted(len(features), "feature"), details=details)

    def _write_graph(
        self,
        graph: Path,
        scratch: Path,
        spans: dict[Path, list[Shard]],
        lacking: list[Path],
        pieces: int,
    ) -> None:
        for folder in lacking:
            mirror.remove(folder)
            atomic.remove_folder(folder)
        shutil.rmtree(graph)
        graph.mkdir()
        settings, columns = self.config.beam, self._dataset.used_columns
        target, context = (
            for_libraries(graph, settings),
            tft_beam.Context(for_libraries(scratch, settings)),
        )
        with data_pipeline(settings, pieces) as pipeline, context:
            analysed = (
                self._analyse_by_span(pipeline, spans, lacking)
                if spans
                else self._analyse(pipeline)
            )
            _ = analysed | tft_beam.WriteTransformFn(target)
            raw_metadata = f"{target}/{tft.TFTransformOutput.RAW_METADATA_DIR}"
            _ = _raw_metadata(columns) | tft_beam.WriteMetadata(raw_metadata, pipeline)

    def _derived(self) -> list[dict[str, str]]:
        """Summarises each derived column for the report, from the last rows of the train split."""
        *_, group = row_groups(self.paths["examples"], self._dataset.shards_of("train"))
        texts = self._task.settings.derived_columns()
        found = self._task.derived_columns(group.load()) if texts else {}
        return [{"name": n, "expression": texts[n], **_summary(v)} for n, v in found.items()]

    @cached_property
    def _task(self) -> Task:
        return create_task(self.config.task, self._dataset)

    @cached_property
    def _preprocessing_ingredients(self) -> dict[str, Any]:
        return {
            **prefixed("task", loaded_settings(self.config.task).for_transform()),
            **task_code(*self.config.task.user_code()),
            **own_code(__file__),
        }

    def rows_to_analyse(self) -> Dataset:
        """Returns the dataset whose train split is analysed. A refit overrides this."""
        return Dataset.of_examples(self.paths["examples"])

    @cached_property
    def _dataset(self) -> Dataset:
        dataset = self.rows_to_analyse()
        empty = _empty_features(self.paths["examples"], dataset)
        return dataset.model_copy(update={"empty_columns": empty})

    def _spans(self) -> dict[Path, list[Shard]]:
        """Groups the train shards by spans, under the folder that caches each group's analysis.

        The result is empty if there is only one group, since a cache would then save nothing.
        """
        dataset = self._dataset
        least = max(LEAST_CACHED_ROWS, dataset.rows("train") // _MOST_CACHED_ANALYSES)
        runs = runs_of(dataset.shards_of("train"), least, lambda shard: shard.span or "")
        columns = [column.model_dump() for column in dataset.used_columns]
        cache_key = [self._preprocessing_ingredients, columns, dataset.empty_columns]
        # The span's name is in the key, because two spans may have the same rows.
        folders = {self.part_folder(own, [cache_key, own[0].span]): own for own in runs}
        return folders if len(folders) > 1 else {}

    def _batches(
        self, pipeline: beam.Pipeline, shards: list[Shard], label: str
    ) -> beam.PCollection:
        columns = self._dataset.used_columns
        rows = pipeline | f"Read{label}" >> read_shards(
            self.paths["examples"], shards, [c.name for c in columns]
        )
        return rows | f"Convert{label}" >> beam.Map(_as_graph_inputs, columns)

    def _analyse(self, pipeline: beam.Pipeline) -> Any:
        batches = self._batches(pipeline, self._dataset.shards_of("train"), "")
        function = _Preprocessing(ShippedTask.of(self.config.task), self._dataset, self._task)
        return (batches, _adapter(self._dataset.used_columns)) | tft_beam.AnalyzeDataset(function)

    def _analyse_by_span(
        self, pipeline: beam.Pipeline, spans: dict[Path, list[Shard]], lacking: list[Path]
    ) -> Any:
        """Analyses with tf.Transform's analyzer cache, so that only new spans are read."""
        function = _Preprocessing(ShippedTask.of(self.config.task), self._dataset, self._task)
        adapter = _adapter(self._dataset.used_columns)
        base = for_libraries(self.root.parts, self.config.beam)
        keys = {analyzer_cache.DatasetKey(folder.name): folder for folder in spans}
        kept = [key for key, folder in keys.items() if folder not in lacking]
        cache = pipeline | analyzer_cache.ReadAnalysisCacheFromFS(base, kept) if kept else {}
        specs = TensorAdapter(adapter).TypeSpecs()
        needed = get_analysis_dataset_keys(function, specs, list(keys), cache, False)
        batches = {
            key: self._batches(pipeline, spans[folder], key.key) if key in needed else None
            for key, folder in keys.items()
        }
        analysis = tft_beam.AnalyzeDatasetWithCache(function, pipeline)
        analysed, news = (batches, cache, adapter) | analysis
        if news := {key: own for key, own in (news or {}).items() if key not in kept}:
            _ = news | analyzer_cache.WriteAnalysisCacheToFS(pipeline, base)
        return analysed


class _Preprocessing:
    """The task's `preprocessing_fn`, in a form that can be pickled. A worker rebuilds the task."""

    def __init__(self, shipped: ShippedTask, dataset: Dataset, task: Task | None = None) -> None:
        self._arguments = shipped, dataset
        self._function = preprocessing_fn(task or create_task(shipped.settings, dataset))

    def __call__(self, inputs: Tensors) -> Tensors:
        return self._function(inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Preprocessing, self._arguments


def _summary(values: pa.Array) -> dict[str, str]:
    known = values.drop_null()
    if values.type == pa.float64() and len(known):
        seen = "{min:.4g} to {max:.4g}".format(**pc.min_max(known).as_py())
    else:
        seen = counted(len(known.unique()), "value")
    return {"missing": f"{values.null_count / len(values):.1%}", "summary": seen}


def _empty_features(examples: Path, dataset: Dataset) -> list[str]:
    """Names the features with no value in the train split. It reads each until it finds one."""
    empty = [column for column in dataset.features() if column.is_plain]
    for group in row_groups(examples, dataset.shards_of("train")[::-1]):
        if not empty:
            break
        rows = group.load([column.name for column in empty])
        empty = [c for c in empty if not _has_value(_graph_input(rows[c.name], c))]
    return [column.name for column in empty]


def _has_value(cells: pa.Array) -> bool:
    is_number = cells.type == pa.float32()
    return (pc.is_finite(cells) if is_number else pc.not_equal(cells, b"")).true_count > 0


def _graph_input(values: pa.Array, column: Column) -> pa.Array:
    """Converts a column to what `Preprocessor` gives the graph in training and in serving."""
    cells = canonical(values, column)
    cells = pc.subtract(cells, column.offset) if column.offset else cells
    return cells.cast(_arrow_type(column), safe=False)


def _as_graph_inputs(rows: pa.RecordBatch, columns: Sequence[Column]) -> pa.RecordBatch:
    offsets = pa.array(np.arange(len(rows) + 1))
    cells = {column.name: _graph_input(rows[column.name], column) for column in columns}
    for column in (column for column in columns if column.is_exact):
        whole = canonical(rows[column.name], column).to_numpy() - column.offset
        cells[rest_name(column)] = pa.array((whole - cells[column.name].to_numpy()).astype("f"))
    lists = [pa.LargeListArray.from_arrays(offsets, values) for values in cells.values()]
    return pa.RecordBatch.from_arrays(lists, list(graph_names(graph_columns(columns)).values()))


def _adapter(columns: Sequence[Column]) -> TensorAdapterConfig:
    names = graph_names(columns := graph_columns(columns))
    schema = pa.schema([(names[c.name], pa.large_list(_arrow_type(c))) for c in columns])
    dense = schema_pb2.TensorRepresentation.DenseTensor
    scalars = {
        name: schema_pb2.TensorRepresentation(dense_tensor=dense(column_name=name, shape={}))
        for name in names.values()
    }
    return TensorAdapterConfig(schema, scalars)


def _raw_metadata(columns: Sequence[Column]) -> tft.DatasetMetadata:
    names = graph_names(columns := graph_columns(columns))
    dtypes = {c.name: tf.float32 if dtype_of(c).is_floating else tf.string for c in columns}
    spec = {names[name]: tf.io.FixedLenFeature([], dtype) for name, dtype in dtypes.items()}
    return tft.DatasetMetadata.from_feature_spec(spec)


def _arrow_type(column: Column) -> pa.DataType:
    return pa.float32() if dtype_of(column).is_floating else pa.large_binary()
