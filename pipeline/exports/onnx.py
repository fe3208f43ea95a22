"""`--to onnx`: an image model in ONNX's standard operators. Tables have a module of their own."""

import json
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx

from pipeline.exports.array_files import ArrayFile, ArrayFormat, Runner
from pipeline.exports.base import Exported, Format, Subject
from pipeline.exports.onnx_tables import table_format

_OPSET = 18


def onnx_format(subject: Subject) -> Format:
    description = subject.description
    if description.dataset.is_table or description.runtime == "onnx":
        return table_format(subject)
    return ImageOnnxFormat(subject)


class ImageOnnxFormat(ArrayFormat):
    name = "onnx"

    def write(self, draft: Path) -> None:
        specs = self.model.specs(None if self.model.takes_batches else 1)

        @tf.function(autograph=False)
        def function(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            return self.model(dict(zip(specs, inputs, strict=True)))

        converted, _ = tf2onnx.convert.from_function(function, list(specs.values()), _OPSET)
        _replace_erfc(converted.graph)
        used = {node.op_type for node in converted.graph.node}
        if lacking := sorted(name for name in used if not onnx.defs.has(name)):
            raise self.refusal(f"ONNX has no operator for {', '.join(lacking)}")
        onnx.helper.set_model_props(converted, {"headrace": json.dumps(self.interface())})
        draft.write_bytes(converted.SerializeToString())

    def opened(self, draft: Path) -> AbstractContextManager[Exported]:
        return nullcontext(ArrayFile(self, partial(_runner, draft)))


def _replace_erfc(graph: onnx.GraphProto) -> None:
    """Writes Erfc, which ONNX lacks and a transformer's GELU uses, as 1 - Erf."""
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Erfc":
            one, erf = f"{node.name}/one", f"{node.name}/erf"
            graph.initializer.append(onnx.helper.make_tensor(one, onnx.TensorProto.FLOAT, [], [1]))
            graph.node.insert(place + 1, onnx.helper.make_node("Sub", [one, erf], node.output))
            node.op_type, node.output[0] = "Erf", erf


def _runner(file: Path, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
