"""Calls an ONNX model with ONNX Runtime."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trainer_module.export.model_files import ONNX_FILE
from trainer_module.export.outside.graphs import Arrays, Graph, TensorType
from trainer_module.export.runtime import ModelError, RefusedInputError

_DTYPES = {"float": "float32", "double": "float64"}
_ONLY_FATAL_ERRORS = 4


class OnnxGraph(Graph):
    def __init__(self, folder: Path) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ONLY_FATAL_ERRORS
        # Idle threads would otherwise keep their cores busy, which the server's workers share.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                folder / ONNX_FILE, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise ModelError(_cause_of(error)) from error
        self.inputs = {own.name: _type_of(own) for own in self._session.get_inputs()}
        self._outputs = [own.name for own in self._session.get_outputs()]
        self.class_names: dict[str, list[str]] = {}

    def call_once(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        given = {n: _decoded(own) if own.dtype == object else own for n, own in inputs.items()}
        try:
            results = self._session.run(self._outputs, given)
        except Exception as error:
            is_refusal = type(error).__name__ == "InvalidArgument"
            raise (RefusedInputError if is_refusal else ModelError)(_cause_of(error)) from error
        outputs = {}
        for name, result in zip(self._outputs, results, strict=True):
            if isinstance(result, np.ndarray):
                outputs[name] = _encoded(result) if result.dtype == object else result
            elif isinstance(result, list) and result and isinstance(result[0], dict):
                # A ZipMap gives each row a dict from class to probability, with keys in one order.
                self.class_names[name] = [str(key) for key in result[0]]
                outputs[name] = np.array([list(row.values()) for row in result], np.float32)
        return outputs


def _decoded(texts: np.ndarray) -> np.ndarray:
    return np.frompyfunc(lambda text: text.decode(errors="replace"), 1, 1)(texts)


def _encoded(texts: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(str.encode, 1, 1)(texts), object)


def _type_of(declared: Any) -> TensorType:
    if not (match := re.fullmatch(r"tensor\((\w+)\)", declared.type)):
        raise ModelError(f'its input "{declared.name}" is a {declared.type}, and not a tensor')
    sizes = tuple(size if isinstance(size, int) and size > 0 else None for size in declared.shape)
    return TensorType(_DTYPES.get(match[1], match[1]), sizes or None)


def _cause_of(error: Exception) -> str:
    """Returns ONNX Runtime's message on one line, without its codes."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
    return re.sub(r"^Load model from .* failed:", "", text).rstrip(".")[:500]
