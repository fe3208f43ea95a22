"""The examples as TFX's own ExampleGen and SchemaGen would give them to a module."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0 import schema_pb2

from headrace_common.errors import DataError
from trainer_module.data.dataset import Column, Dataset, as_batch, bundles, row_groups
from trainer_module.data.written_values import VALUE_TYPES, as_lists

FEATURE_TYPES = {"int64": schema_pb2.INT, "float32": schema_pb2.FLOAT, "string": schema_pb2.BYTES}
DTYPES = {kind: dtype for dtype, kind in FEATURE_TYPES.items()}

_LARGEST_DOMAIN = 100  # As in TFDV.
_MOST_PILES = 256


def module_columns(dataset: Dataset) -> list[Column]:
    """Returns the columns that a module gets: all that the files have, but for `data.ignore`."""
    return [column for column in dataset.columns if column.dtype and column.role != "ignored"]


def infer_schema(examples: Path, dataset: Dataset) -> schema_pb2.Schema:
    """Returns the schema that SchemaGen infers with `infer_feature_shape=True`.

    The types and shapes must hold for every split. The listed values are the train split's.
    """
    columns = module_columns(dataset)
    dtypes = {column.name: column.dtype or "" for column in columns}
    incomplete: set[str] = set()
    domains = {c.name: set[str]() for c in columns if c.is_verbatim and not c.is_identifier}
    for split in dataset.splits:
        for bundle in bundles(row_groups(examples, dataset.shards_of(split))):
            rows = bundle.load(list(dtypes))
            incomplete |= {name for name in dtypes if rows[name].null_count}
            for name in (c.name for c in columns if c.type == "number" and c.dtype == "int64"):
                if pc.not_equal(pc.trunc(rows[name]), rows[name]).true_count:
                    dtypes[name] = "float32"  # The survey's sample had only whole numbers.
            for name in list(domains) if split == "train" else ():
                domains[name].update(
                    rows[name].drop_null().unique()[: _LARGEST_DOMAIN + 1].tolist()
                )
                if len(domains[name]) > _LARGEST_DOMAIN:
                    del domains[name]
    schema = schema_pb2.Schema()
    for column in sorted(columns, key=lambda column: column.name):
        feature = schema.feature.add(name=column.name, type=FEATURE_TYPES[dtypes[column.name]])
        feature.presence.min_count = 1
        if domains.get(column.name):
            feature.domain = column.name
            schema.string_domain.add(name=column.name, value=sorted(domains[column.name]))
        if column.name not in incomplete:
            feature.presence.min_fraction = 1
            if length := (column.shape or [1])[0]:
                feature.shape.dim.add(size=length)
    return schema


def without_shapes(schema: schema_pb2.Schema) -> schema_pb2.Schema:
    """Returns the schema as `infer_feature_shape=False` gives it, with every input sparse."""
    sparse = schema_pb2.Schema.FromString(schema.SerializeToString())
    for feature in (feature for feature in sparse.feature if feature.HasField("shape")):
        length = feature.shape.dim[0].size
        feature.value_count.min, feature.value_count.max = length, length
    return sparse


def as_features(
    rows: pa.RecordBatch, columns: Sequence[Column], schema: schema_pb2.Schema
) -> pa.RecordBatch:
    """Returns a list column for each of the schema's features, as tfx-bsl decodes `tf.Example`s."""
    by_name, lists = {column.name: column for column in columns}, {}
    for feature in (feature for feature in schema.feature if feature.type in DTYPES):
        name, dtype = feature.name, DTYPES[feature.type]
        try:
            lists[name] = (
                as_lists(rows[name], by_name[name], dtype)
                if name in by_name
                else pa.nulls(len(rows), pa.large_list(VALUE_TYPES[dtype]))
            )
        except ValueError as error:
            raise DataError(f"For your module, {error}.") from None
    return pa.RecordBatch.from_pydict(lists)


def shuffled(
    examples: Path, dataset: Dataset, split: str, seed: int, room: Path
) -> Iterator[pa.RecordBatch]:
    """Yields a split's rows in a random order, which modules count on: ExampleGen shuffles too.

    The rows are dealt onto piles in the folder `room`, and each pile is then shuffled in memory.
    """
    work = list(bundles(row_groups(examples, dataset.shards_of(split))))
    names = [column.name for column in module_columns(dataset)]
    random, count = np.random.default_rng(seed), min(len(work), _MOST_PILES)
    if count <= 1:
        yield from (bundle.load(names).take(random.permutation(bundle.rows)) for bundle in work)
        return
    with tempfile.TemporaryDirectory(dir=room) as scratch:
        piles = [str(Path(scratch, str(number))) for number in range(count)]
        with ExitStack() as files:
            writers: list[pa.ipc.RecordBatchStreamWriter] = []
            for bundle in work:
                rows = bundle.load(names).take(random.permutation(bundle.rows))
                writers = writers or [
                    files.enter_context(pa.ipc.new_stream(pile, rows.schema)) for pile in piles
                ]
                ends = np.linspace(0, len(rows), count + 1).astype(int)
                for writer, (start, end) in zip(writers, itertools.pairwise(ends), strict=True):
                    writer.write_batch(rows[start:end])
        for pile in piles:
            with pa.ipc.open_stream(pile) as reader:
                table = reader.read_all()
            if len(table):
                yield as_batch(table.take(random.permutation(len(table))))
