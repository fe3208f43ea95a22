"""Serializes columns of lists as `tf.Example` records, with TFX's own coder if it is installed."""

from importlib.util import find_spec

import pyarrow as pa
from tensorflow.core.example.example_pb2 import Example

_HAS_TFX_CODER = find_spec("tfx_bsl") is not None


def examples_of(lists: pa.RecordBatch) -> list[bytes]:
    """Returns a record for each row. A null becomes a feature without values."""
    if not _HAS_TFX_CODER:  # It is faster, but needs Beam, which the install for serving lacks.
        return examples_by_protobuf(lists)
    from tfx_bsl.coders.example_coder import RecordBatchToExamples

    return RecordBatchToExamples(lists)


def examples_by_protobuf(lists: pa.RecordBatch) -> list[bytes]:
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
