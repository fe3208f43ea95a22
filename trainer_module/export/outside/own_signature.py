"""Calls a SavedModel's own `serving_default` for the clients that it had before Headrace."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorflow.core.example.example_pb2 import Example
from tensorflow.core.example.feature_pb2 import Feature

from trainer_module.export.outside.adapter import Adapter
from trainer_module.export.outside.saved_model_graph import SavedModelGraph
from trainer_module.export.runtime import ModelError, OwnSignature
from trainer_module.metrics.base import Outputs


class ServingDefault(OwnSignature):
    def __init__(self, graph: SavedModelGraph, adapter: Adapter) -> None:
        self._graph, self._adapter = graph, adapter
        self.inputs = {own.name: own.dtype for own in adapter.inputs}
        self.outputs = sorted(graph.signature.outputs)
        self.takes_examples = bool(adapter.inputs[0].features)

    def call(self, inputs: Mapping[str, np.ndarray]) -> tuple[Outputs, Outputs | None]:
        own = self._graph.call(inputs)
        try:
            return own, self._adapter.predictions(own, {})
        except ModelError:
            return own, None

    def columns_in(self, inputs: Mapping[str, np.ndarray]) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        for own in self._adapter.inputs:
            values = inputs[own.name].reshape(len(inputs[own.name]), -1)
            if own.features:
                records = [Example.FromString(record).features.feature for record in values[:, 0]]
                # A field that the model does not parse, such as an id, has its column's name.
                names = {key: key for record in records for key in record}
                names |= {key: f.column for key, f in own.features.items() if f.column}
                columns |= {
                    n: [_value(record[key]) for record in records] for key, n in names.items()
                }
            elif values.shape[1] == len(own.columns):
                columns |= dict(zip(own.columns, values.T.tolist(), strict=True))
        return columns


def _value(feature: Feature) -> Any:
    values = [*feature.bytes_list.value, *feature.float_list.value, *feature.int64_list.value]
    return values[0] if len(values) == 1 else values or None
