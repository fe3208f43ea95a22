"""`--to tflite`: an image model in TFLite's built-in operations, with floats or 8-bit integers."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from pipeline.exports.array_files import ArrayFile, ArrayFormat, Runner
from pipeline.exports.base import Exported
from trainer_module.data.dataset import Dataset, row_groups
from trainer_module.export.portable.base import NETWORK, Arrays

_CALIBRATION_ROWS = 100
_INNER_LAYER = re.compile(rf"(^|[/;]){NETWORK}/[^/;]+/(?!(head|classes|sides)(_\d+)?/)[^/;]+/")
"""Matches the operations of all layers but the last, as 256 steps are too few for a box."""
_LACKING_OP = re.compile(r"'tf\.(\w+)' op is neither a custom op nor a flex op")


class TfLiteFormat(ArrayFormat):
    name = "tflite"

    def write(self, draft: Path) -> None:
        function = tf.function(self.model, input_signature=[self.model.specs(1)], autograph=False)
        module = tf.Module()
        module.weights = list(function.get_concrete_function().variables)
        with tempfile.TemporaryDirectory(prefix="headrace-") as folder:
            tf.saved_model.save(module, folder, signatures=function)
            try:
                content = tf.lite.TFLiteConverter.from_saved_model(folder).convert()
                content = self._quantized(folder, content) if self.subject.quantize else content
            except Exception as error:  # The converter's own error class is private.
                if not (lacking := sorted(set(_LACKING_OP.findall(str(error))))):
                    raise
                raise self.refusal(f"TFLite has no operation for {', '.join(lacking)}") from error
        draft.write_bytes(content)

    def opened(self, draft: Path) -> AbstractContextManager[Exported]:
        return nullcontext(ArrayFile(self, partial(_runner, draft)))

    def _quantized(self, folder: str, as_floats: bytes) -> bytes:
        """Quantises the network's inner layers. What comes before and after them stays exact."""
        names = [own["name"] for own in Interpreter(model_content=as_floats).get_tensor_details()]
        exact = [name for name in names if not _INNER_LAYER.search(name)]
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if any("attention" in name for name in names):
            # A few of a transformer's activations are so large that a fixed range loses the rest.
            self.notes.append("The weights have 8 bits, and activations are scaled in each call.")
            return converter.convert()
        converter.representative_dataset = self._training_inputs
        options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=exact)
        return tf.lite.experimental.QuantizationDebugger(
            converter=converter, debug_dataset=self._training_inputs, debug_options=options
        ).get_nondebug_quantized_model()

    def _training_inputs(self) -> Iterator[Arrays]:
        """Yields rows from all over the train split, from which each layer's range is measured."""
        examples, dataset = self.subject.examples, Dataset.of_examples(self.subject.examples)
        wanted = np.unique(np.linspace(0, dataset.rows("train") - 1, _CALIBRATION_ROWS, dtype=int))
        for group in row_groups(examples, dataset.shards_of("train")):
            here, wanted = wanted[wanted < group.rows], wanted[wanted >= group.rows] - group.rows
            if len(here):
                yield from map(self.model.feed, group.load().take(here).to_pylist())


def _runner(file: Path, threads: int) -> Runner:
    interpreter = Interpreter(str(file), num_threads=threads or len(os.sched_getaffinity(0)))
    signature = interpreter.get_signature_runner()
    return lambda inputs: signature(**inputs)
