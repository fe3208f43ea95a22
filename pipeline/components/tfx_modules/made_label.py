"""A label that `preprocessing_fn` makes: which columns it is made from, and its values."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
import tensorflow_transform as tft
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public import tfxio

from headrace_common.errors import SettingError
from headrace_common.literal_paths import literal_path
from pipeline.components.tfx_modules.preprocessing import preprocessing_fn_of
from pipeline.components.tfx_modules.raw_examples import as_features
from pipeline.data.tables.values.cells import as_text
from trainer_module.data.dataset import Column, ColumnType

GRAPH_FOLDER = "transform_graph"
"""The folder among the examples that has the graph by which their label was made."""


class Sources(NamedTuple):
    """The columns that a label is made from."""

    columns: list[str]
    outcomes: list[str]
    """Those that no other output depends on. A model's callers do not send them."""


def sources_of(
    module: Path, custom_config: dict[str, Any] | None, graph: Path, key: str
) -> Sources:
    """Traces `preprocessing_fn`, to see which inputs reach the output `key` and which the rest."""
    function = preprocessing_fn_of(module, custom_config)
    schema = tft.TFTransformOutput(literal_path(graph)).raw_metadata.schema
    specs = _records_of(schema).TensorAdapter().TypeSpecs()

    found: list[Sources] = []

    def traced(inputs: Mapping[str, Any]) -> dict[str, Any]:
        outputs = function(dict(inputs))
        columns = _inputs_behind(outputs[key], inputs)
        shared = _inputs_behind([own for name, own in outputs.items() if name != key], inputs)
        found.append(Sources(columns, [name for name in columns if name not in shared]))
        return outputs

    # Its own answer would count the input of every vocabulary, for any output.
    tft.get_transform_input_columns(traced, specs)
    return found[0]


def _inputs_behind(outputs: Any, inputs: Mapping[str, Any]) -> list[str]:
    def operations_of(tensors: Any) -> set[tf.Operation]:
        flat = tf.nest.flatten(tensors, expand_composites=True)
        return {own.op for own in flat if tf.is_symbolic_tensor(own)}

    reached, latest = set[tf.Operation](), operations_of(outputs)
    while latest:
        reached |= latest
        latest = {tensor.op for operation in latest for tensor in operation.inputs} - reached
    return sorted(name for name, own in inputs.items() if operations_of(own) & reached)


def output_names(graph: Path) -> list[str]:
    return list(tft.TFTransformOutput(literal_path(graph)).transformed_feature_spec())


class LabelMaker:
    """Applies the part of a transform graph that makes the output `key` from the `sources`.

    `columns` describes all of the data's columns.
    """

    def __init__(
        self, graph: Path, key: str, sources: Collection[str], columns: Sequence[Column]
    ) -> None:
        output = tft.TFTransformOutput(literal_path(graph))
        self._key, self._columns, self._layer = key, columns, output.transform_features_layer()
        self._features = output.raw_metadata.schema.feature
        self._feed(sources)

    def _feed(self, names: Collection[str]) -> None:
        self._schema = schema_pb2.Schema(feature=[f for f in self._features if f.name in names])
        self._adapter = _records_of(self._schema).TensorAdapter()
        self._order = _records_of(self._schema).ArrowSchema().names

    def _output(self, rows: pa.RecordBatch) -> Any:
        def output() -> Any:
            features = as_features(rows, self._columns, self._schema).select(self._order)
            return self._layer(self._adapter.ToBatchTensors(features))[self._key]

        try:
            return output()
        except tf.errors.InvalidArgumentError:
            # The graph makes up the inputs that it is not given, and may fail to decode them.
            self._feed(rows.schema.names)
            return output()

    def labels(self, rows: pa.RecordBatch, kind: ColumnType) -> pa.Array:
        """Returns each row's label, or null where it is not finite or an input is missing."""
        is_whole = np.ones(len(rows), bool)
        for feature in (own for own in self._schema.feature if own.HasField("shape")):
            is_whole &= rows[feature.name].is_valid().to_numpy(zero_copy_only=False)
        values = (
            self.values(rows.filter(is_whole)) if is_whole.any() else pa.array([], pa.float64())
        )
        values = values if kind == "number" else as_text(values)
        return values.take(pa.array(is_whole.cumsum() - 1, mask=~is_whole))

    def values(self, rows: pa.RecordBatch) -> pa.Array:
        """Returns the output as numbers or as text. A one-hot row gives its position."""
        # A module's `tf.squeeze` may fail on a batch of one row.
        given = rows.take([0, 0]) if len(rows) == 1 else rows
        made = self._output(given)
        made = tf.sparse.to_dense(made) if isinstance(made, tf.SparseTensor) else made
        made = made.to_tensor() if isinstance(made, tf.RaggedTensor) else made
        values = made.numpy().reshape(len(given), -1)[: len(rows)]
        if values.shape[1] != 1:
            values = self._positions(values)
        if values.dtype == object:
            return pa.array(values.ravel(), pa.binary()).cast(pa.string())
        numbers = pa.array(values.ravel().astype(np.float64))
        return pc.if_else(pc.is_finite(numbers), numbers, None)

    def _positions(self, values: np.ndarray) -> np.ndarray:
        if not (np.isin(values, (0, 1)).all() and (values.sum(axis=1) <= 1).all()):
            problem = (
                f'"{self._key}" has {values.shape[1]} values in a row, and they are not one-hot.'
            )
            raise SettingError("task.label_key", f"{problem} A label is one class or one number.")
        return np.where(values.any(axis=1), values.argmax(axis=1), np.nan)


def _records_of(schema: schema_pb2.Schema) -> tfxio.TFExampleBeamRecord:
    return tfxio.TFExampleBeamRecord("inmem", ["Headrace"], schema)
