"""Converts between columns of lists and `tf.Example` records.

TFX's own coder is faster, but needs Beam. The small install for serving uses protobuf instead.
"""

from importlib.util import find_spec

import pyarrow as pa
from google.protobuf.message import DecodeError

_HAS_TFX_CODER = find_spec("tfx_bsl") is not None
_TYPES = {"float_list": pa.float32(), "int64_list": pa.int64(), "bytes_list": pa.large_binary()}


def examples_of(lists: pa.RecordBatch) -> list[bytes]:
    """Returns a record for each row. A null becomes a feature without values."""
    if not _HAS_TFX_CODER:
        return examples_by_protobuf(lists)
    from tfx_bsl.coders.example_coder import RecordBatchToExamples

    return RecordBatchToExamples(lists)


def lists_in(examples: list[bytes]) -> pa.RecordBatch:
    """Returns a column for each feature. Raises `ValueError` if the records are not of one kind."""
    if not _HAS_TFX_CODER:
        return lists_by_protobuf(examples)
    from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

    try:
        return ExamplesToRecordBatchDecoder().DecodeBatch(examples)
    except RuntimeError as error:
        raise ValueError(str(error)) from None


def lists_by_protobuf(examples: list[bytes]) -> pa.RecordBatch:
    from tensorflow.core.example.example_pb2 import Example

    try:
        rows = [Example.FromString(record).features.feature for record in examples]
    except DecodeError as error:
        raise ValueError(str(error)) from None
    columns = {}
    for name in sorted({name for row in rows for name in row}):
        kinds = [row[name].WhichOneof("kind") for row in rows]
        if len(fields := set(filter(None, kinds))) > 1:
            raise ValueError(f'the feature "{name}" has values of several types')
        pairs = zip(rows, kinds, strict=True)
        values = [kind and list(getattr(row[name], kind).value) for row, kind in pairs]
        columns[name] = pa.array(values, pa.large_list(_TYPES[fields.pop()]) if fields else None)
    return pa.record_batch(columns)


def examples_by_protobuf(lists: pa.RecordBatch) -> list[bytes]:
    from tensorflow.core.example.example_pb2 import Example

    examples = [Example() for _ in range(len(lists))]
    for name, column in zip(lists.schema.names, lists.columns, strict=True):
        field = _field_for(column.type.value_type)
        for example, values in zip(examples, column.to_pylist(), strict=True):
            feature = example.features.feature[name]
            if values is not None:
                getattr(feature, field).value.extend(values)
                getattr(feature, field).SetInParent()
    return [example.SerializeToString() for example in examples]


def _field_for(kind: pa.DataType) -> str:
    if pa.types.is_floating(kind):
        return "float_list"
    return "int64_list" if pa.types.is_integer(kind) else "bytes_list"
