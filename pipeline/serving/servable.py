"""One loaded version, which answers many requests with one call of its model."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from pipeline.registry.known_categories import KnownCategories
from pipeline.registry.versions import GRAPH_FILE, Version
from pipeline.serving.protocol import BadRequestError, Request, as_bytes
from pipeline.serving.rows import as_batch
from pipeline.storage.leases import in_use
from trainer_module.metrics.base import Outputs
from trainer_module.model_files import WARM_UP
from trainer_module.served import ServedModel

Answer = Outputs | BadRequestError


class Servable:
    def __init__(self, version: Version) -> None:
        self.number, self.identity = version.number, version.identity
        self._lease = ExitStack()
        self._lease.enter_context(in_use(version.whole().folder))
        if version.layout is None or not version.is_intact:
            raise ValueError("it was not written by Headrace, or is damaged")
        self._layout = version.layout
        self._categories = KnownCategories.of(version)
        self._model = ServedModel(version.folder)
        self.features = [column.name for column in self._model.features]
        self.batch_size = self._model.description.batch_size
        graph = SavedModel.FromString((version.folder / GRAPH_FILE).read_bytes()).meta_graphs[0]
        self.signatures: dict[str, Any] = {
            name: MessageToDict(signature, True, preserving_proto_field_name=True)
            for name, signature in graph.signature_def.items()
        }
        for record in tf.data.TFRecordDataset(str(version.folder / WARM_UP)):
            request = PredictionLog.FromString(record.numpy()).predict_log.request
            inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
            self._model.call(inputs, request.model_spec.signature_name)

    def close(self) -> None:
        self._lease.close()

    def answer(self, requests: Sequence[Request]) -> list[Answer]:
        """The requests are for one signature. A bad one fails alone."""
        try:
            return self._together(requests)
        except (BadRequestError, tf.errors.InvalidArgumentError) as error:
            if len(requests) > 1:
                return [answer for request in requests for answer in self.answer([request])]
            return [error if isinstance(error, BadRequestError) else BadRequestError(_cause(error))]

    def _together(self, requests: Sequence[Request]) -> list[Answer]:
        rows = [row for request in requests for row in request.rows]
        if requests[0].signature == "examples":
            examples = np.array([as_bytes(row.get("examples"), "examples") for row in rows], object)
            outputs = self._model.call({"examples": examples}, "examples")
        else:
            batch, problems = as_batch(rows, self._layout)
            if problems:
                raise BadRequestError(
                    f"Row {min(problems)}: {problems[min(problems)].rstrip('.')}."
                )
            outputs = self._model.predict(self._categories.respelled(batch))
        ends = np.cumsum([len(request.rows) for request in requests]).tolist()
        return [
            {name: values[end - len(request.rows) : end] for name, values in outputs.items()}
            for request, end in zip(requests, ends, strict=True)
        ]


def _cause(error: tf.errors.OpError) -> str:
    """TensorFlow's message, without its stack of graph nodes."""
    lines = [line.strip() for line in error.message.splitlines() if line.strip()]
    told = [
        line
        for line in lines
        if not line.startswith(("[[", "Graph execution", "Detected at", "<stack"))
    ]
    return " ".join(told or lines).removeprefix("assertion failed: ").strip("[]")[:500]
