"""TF Serving's gRPC `Predict`, `GetModelMetadata` and `GetModelStatus`."""

import asyncio
import math
import resource
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf.json_format import ParseDict
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from pipeline.serving.server.options import MOST_ROWS, SILENT_SECONDS
from pipeline.serving.server.requests import BadRequestError, checked_signature, columnar, first_of
from pipeline.serving.server.service import CLIENT_LEFT, Call, Service
from pipeline.workspace.records.prediction_log import VERSION
from trainer_module.metrics.base import Outputs

_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}
_BYTES_A_VALUE = 40
_MOST_CALLS = 1024


class _Servicer(
    prediction_service_pb2_grpc.PredictionServiceServicer,
    model_service_pb2_grpc.ModelServiceServicer,
):
    def __init__(self, service: Service) -> None:
        self._service = service

    async def Predict(self, given: Any, context: Any) -> Any:  # noqa: N802
        with Call(self._service) as call:
            try:
                wanted = self._wanted(given.model_spec, context)
                call.admit()
                servable = await self._service.servable(*wanted)
                named = given.model_spec.signature_name
                answered_as = checked_signature(named)
                call.hold(2 * given.ByteSize() + _BYTES_A_VALUE * self._values_in(given))
                columns = {name: _values(name, tensor) for name, tensor in given.inputs.items()}
                first = {name: first_of(values) for name, values in columns.items()}
                signature, inputs = servable.route(named, first)
                if unknown := set(given.output_filter) - {*servable.outputs_of(signature), VERSION}:
                    raise BadRequestError(f'The model has no output "{unknown.pop()}".')
                request, is_pinned = columnar(signature, columns, inputs), wanted[1] is not None
                with_version = VERSION in given.output_filter
                pieces = await call.predict(servable, request, dict, is_pinned, with_version)
                if call.headers:
                    context.set_trailing_metadata(call.headers)
                answer = (
                    await asyncio.to_thread(_response, pieces, given.output_filter)
                    if pieces[1:]
                    else _response(pieces, given.output_filter)
                )
            except asyncio.CancelledError:
                call.status = CLIENT_LEFT
                raise
            except Exception as error:
                await _abort(context, call.refusal(error))
        answer.model_spec.name, answer.model_spec.signature_name = self._service.name, answered_as
        answer.model_spec.version.value = servable.number
        return answer

    async def GetModelMetadata(self, given: Any, context: Any) -> Any:  # noqa: N802
        try:
            servable = await self._service.servable(*self._wanted(given.model_spec, context))
        except BadRequestError as error:
            await _abort(context, error)
        spec = {"name": self._service.name, "version": {"value": servable.number}}
        answer = get_model_metadata_pb2.GetModelMetadataResponse(model_spec=spec)
        signatures = get_model_metadata_pb2.SignatureDefMap(signature_def=servable.signatures)
        answer.metadata["signature_def"].Pack(signatures)
        if "classes" in given.metadata_field:
            answer.metadata["classes"].Pack(tf.make_tensor_proto(servable.classes, tf.string))
        return answer

    async def GetModelStatus(self, given: Any, context: Any) -> Any:  # noqa: N802
        try:
            states = await self._service.states(*self._wanted(given.model_spec, context))
        except BadRequestError as error:
            await _abort(context, error)
        return ParseDict(
            {"model_version_status": states}, get_model_status_pb2.GetModelStatusResponse()
        )

    def _wanted(self, spec: Any, context: Any) -> tuple[str, int | None]:
        self._service.authorise(
            dict(context.invocation_metadata()).get("authorization", "").encode()
        )
        if spec.version_label:
            raise BadRequestError("Version labels are not served.")
        return spec.name, spec.version.value if spec.HasField("version") else None

    def _values_in(self, given: Any) -> int:
        """Counts the request's values from its shapes, and refuses too many.

        A tensor of a few bytes may claim any shape, which decoding it would then fill.
        """
        shapes = [[abs(d.size) for d in t.tensor_shape.dim] for t in given.inputs.values()]
        count = sum(map(math.prod, shapes))
        if count > self._service.options.max_body_bytes or any(
            s[0] > MOST_ROWS for s in shapes if s
        ):
            raise BadRequestError(
                f"The request has {count:,} values, which is over the limit.", 413
            )
        return count


async def start_grpc(service: Service, port: int) -> Any:
    options = service.options
    settings = {
        "grpc.max_receive_message_length": options.max_body_bytes,
        "grpc.so_reuseport": 1,
        "grpc.server_handshake_timeout_ms": 1000 * SILENT_SECONDS,
        "grpc.max_allowed_incoming_connections": 100 if _has_few_descriptors() else 2000,
    }
    server = grpc.aio.server(options=list(settings.items()), maximum_concurrent_rpcs=_MOST_CALLS)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(
        servicer := _Servicer(service), server
    )
    model_service_pb2_grpc.add_ModelServiceServicer_to_server(servicer, server)
    address = f"[{options.host}]:{port}" if ":" in options.host else f"{options.host}:{port}"
    if options.tls_cert and options.tls_key:
        pair = (Path(options.tls_key).read_bytes(), Path(options.tls_cert).read_bytes())
        server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    else:
        server.add_insecure_port(address)
    await server.start()
    return server


def _has_few_descriptors() -> bool:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 30_000


def _values(name: str, tensor: Any) -> Sequence[Any]:
    try:
        values = tf.make_ndarray(tensor)
    except (TypeError, ValueError, KeyError) as error:
        raise BadRequestError(f'"{name}" cannot be read as a tensor: {error}') from None
    return values.tolist() if values.ndim < 2 else list(values)


def _response(pieces: list[Outputs], wanted: Sequence[str]) -> Any:
    answer = predict_pb2.PredictResponse()
    for name in wanted or pieces[0]:
        values = np.concatenate([piece[name] for piece in pieces])
        tensor = tf.make_tensor_proto(values[:1] if values.dtype.kind == "f" else values)
        if values.dtype.kind == "f":  # As TF Serving does, because many clients read `float_val`.
            tensor.ClearField("tensor_content")
            field = tensor.float_val if values.dtype == np.float32 else tensor.double_val
            field[:], tensor.tensor_shape.dim[0].size = values.ravel().tolist(), len(values)
        answer.outputs[name].CopyFrom(tensor)
    return answer


async def _abort(context: Any, error: BadRequestError) -> NoReturn:
    await context.abort(_CODES.get(error.status, grpc.StatusCode.INTERNAL), str(error))
    raise AssertionError("gRPC's abort always raises.")
