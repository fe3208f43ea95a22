"""Runs a module's `preprocessing_fn` as TFX's Transform does, in a `ModuleProcess`."""

import functools
import inspect
import itertools
import math
import shutil
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_transform.impl_helper import make_tensor_to_arrow_converter
from tfx_bsl.coders.example_coder import RecordBatchToExamples, RecordBatchToExamplesEncoder
from tfx_bsl.public import tfxio

from headrace_common.literal_paths import literal_path
from headrace_common.user_code import user_lines
from pipeline.components.beam.pipelines import data_pipeline, pieces_in, read_shards
from pipeline.components.tfx_modules.importing import module_at
from pipeline.components.tfx_modules.raw_examples import as_features, module_columns, shuffled
from pipeline.workspace.config.deployment import Beam
from trainer_module.data.dataset import Dataset

# A module may widen each row to thousands of values, as one does that decodes an image.
_MOST_ROWS, _MOST_RAW_BYTES, _MOST_TRANSFORMED_BYTES, _FIRST_ROWS = 32_768, 2**22, 2**25, 64
_GZIP = tf.io.TFRecordOptions("GZIP", compression_level=1)

_Encoder = Callable[[pa.RecordBatch], list[bytes]]


def preprocessing_fn_of(module: Path, custom_config: dict[str, Any] | None) -> Callable[..., Any]:
    """Imports the function, and binds `custom_config` if it has an argument of that name."""
    function = module_at(module).preprocessing_fn
    if "custom_config" in inspect.signature(function).parameters:
        return functools.partial(function, custom_config=custom_config or {})
    return function


def analyse(
    module: Path,
    custom_config: dict[str, Any] | None,
    examples: Path,
    dataset: Dataset,
    schema: schema_pb2.Schema,
    graph: Path,
) -> int:
    """Analyses the train split, writes the transform graph, and counts its output features."""
    function, columns = preprocessing_fn_of(module, custom_config), module_columns(dataset)
    shards, scratch = dataset.shards_of("train"), graph.with_name("scratch")

    def write_graph(pieces: int) -> None:
        shutil.rmtree(graph)
        graph.mkdir()
        target, context = literal_path(graph), tft_beam.Context(literal_path(scratch))
        with data_pipeline(Beam(), pieces) as pipeline, context:
            batches = (
                pipeline
                | read_shards(examples, shards, [column.name for column in columns])
                | beam.FlatMap(_in_batches, _MOST_ROWS)
                | beam.Map(as_features, columns, schema)
                | beam.Map(_laid_out, _records_of(schema).ArrowSchema())
            )
            inputs = batches, _records_of(schema).TensorAdapterConfig()
            _ = inputs | tft_beam.AnalyzeDataset(function) | tft_beam.WriteTransformFn(target)
            raw_metadata = f"{target}/{tft.TFTransformOutput.RAW_METADATA_DIR}"
            _ = tft.DatasetMetadata(schema) | tft_beam.WriteMetadata(raw_metadata, pipeline)

    try:
        write_graph(pieces_in(examples, shards))
    except AssertionError as error:
        # Beam's local runner stalls on three analyzers that each wait for the one before.
        if "watermark-pending" not in str(error):
            raise
        write_graph(pieces=1)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    _Graph.at.cache_clear()
    return len(tft.TFTransformOutput(literal_path(graph)).transformed_feature_spec())


def write_examples(
    examples: Path,
    dataset: Dataset,
    schema: schema_pb2.Schema,
    graph: Path | None,
    target: Path,
    seed: int,
) -> None:
    """Writes the train and eval splits as gzipped TFRecords, transformed if there is a `graph`."""
    encode: _Encoder = _Graph.at(graph).encoded if graph else RecordBatchToExamples
    columns, most_rows = module_columns(dataset), 0

    def encoded(rows: pa.RecordBatch) -> list[bytes]:
        return encode(as_features(rows, columns, schema))

    with ThreadPoolExecutor(max_workers=1) as writer:  # It compresses while the next is encoded.
        for split in ("train", "eval"):
            (folder := target / f"Split-{split}").mkdir()
            name = f"{'transformed_examples' if graph else 'data_tfrecord'}-00000-of-00001.gz"
            with tf.io.TFRecordWriter(str(folder / name), _GZIP) as file:
                written = writer.submit(_write, file, [])
                try:
                    for rows in shuffled(examples, dataset, split, seed, target):
                        most_rows = most_rows or _rows_that_fit(encoded(rows[:_FIRST_ROWS]))
                        for records in map(encoded, _in_batches(rows, most_rows)):
                            written.result()
                            written = writer.submit(_write, file, records)
                finally:
                    written.result()


def transformed_values(graph: Path, features: pa.RecordBatch) -> dict[str, np.ndarray]:
    """Returns each numeric output for these raw features, in the shape [rows, values]."""
    tensors = _Graph.at(graph).transformed(features)
    dense = {
        name: tf.sparse.to_dense(own) if isinstance(own, tf.SparseTensor) else own
        for name, own in tensors.items()
        if own.dtype != tf.string and not isinstance(own, tf.RaggedTensor)
        if not isinstance(own, tf.SparseTensor) or own.dense_shape[-1] == 1
    }
    return {name: own.numpy().reshape(len(features), -1) for name, own in dense.items()}


def lines_behind(
    module: Path, custom_config: dict[str, Any] | None, schema: schema_pb2.Schema, operation: str
) -> str:
    """Returns the user's lines that made an operation, which a stored graph has forgotten."""
    function, made = preprocessing_fn_of(module, custom_config), {}

    def traced(inputs: Mapping[str, Any]) -> dict[str, Any]:
        outputs = function(dict(inputs))
        made.update({own.name: own for own in tf.compat.v1.get_default_graph().get_operations()})
        return outputs

    tft.get_transform_input_columns(traced, _records_of(schema).TensorAdapter().TypeSpecs())
    # Each function that holds the operation puts its own name in front.
    names = [name for name in made if f"/{operation}".endswith(f"/{name}")]
    frames = made[max(names, key=len)].traceback if names else ()
    places = [(own.filename, own.lineno, own.name) for own in frames]
    return user_lines(places)


class _Graph:
    """A transform graph that is loaded, with the conversions from and to Arrow."""

    def __init__(self, folder: Path) -> None:
        output = tft.TFTransformOutput(literal_path(folder))
        records = _records_of(output.raw_metadata.schema)
        self._adapter, self._layout = records.TensorAdapter(), records.ArrowSchema()
        self._layer = output.transform_features_layer()
        self._converter = make_tensor_to_arrow_converter(output.transformed_metadata.schema)
        self._encoder = RecordBatchToExamplesEncoder(output.transformed_metadata.schema)

    @staticmethod
    @functools.lru_cache(maxsize=1)
    def at(folder: Path) -> "_Graph":
        return _Graph(folder)

    def transformed(self, features: pa.RecordBatch) -> dict[str, Any]:
        return self._layer(self._adapter.ToBatchTensors(_laid_out(features, self._layout)))

    def encoded(self, features: pa.RecordBatch) -> list[bytes]:
        return self._encoder.encode(self._converter.convert(self.transformed(features)))


def _records_of(schema: schema_pb2.Schema) -> tfxio.TFExampleBeamRecord:
    return tfxio.TFExampleBeamRecord("inmem", ["Headrace"], schema)


def _laid_out(features: pa.RecordBatch, layout: pa.Schema) -> pa.RecordBatch:
    return features.select(layout.names)


def _in_batches(rows: pa.RecordBatch, most_rows: int) -> Iterable[pa.RecordBatch]:
    """Cuts the rows evenly, since `tf.squeeze` in a module fails on a last batch of one row."""
    count = math.ceil(max(len(rows) / most_rows, rows.nbytes / _MOST_RAW_BYTES))
    ends = np.linspace(0, len(rows), min(count, len(rows)) + 1).astype(int)
    return (rows[start:end] for start, end in itertools.pairwise(ends))


def _rows_that_fit(records: list[bytes]) -> int:
    row_bytes = sum(map(len, records)) // len(records) + 1
    return min(max(_MOST_TRANSFORMED_BYTES // row_bytes, 4), _MOST_ROWS)


def _write(file: tf.io.TFRecordWriter, records: list[bytes]) -> None:
    for record in records:
        file.write(record)
