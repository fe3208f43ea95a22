"""The runtimes for a SavedModel that Headrace did not write, and for an ONNX model."""

import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
from google.protobuf.message import Message
from PIL import Image

from headrace_common.errors import listing
from trainer_module.data import arrays
from trainer_module.data.dataset import Column
from trainer_module.data.tensors import dtype_of
from trainer_module.export.outside.adapter import ADAPTER, Adapter
from trainer_module.export.outside.feeding import are_missing, cells_of, inputs_for
from trainer_module.export.outside.graphs import Graph
from trainer_module.export.outside.onnx_graph import OnnxGraph
from trainer_module.export.outside.own_signature import ServingDefault
from trainer_module.export.outside.reading import decided
from trainer_module.export.outside.saved_model_graph import SIGNATURE, SavedModelGraph
from trainer_module.export.runtime import ModelError, OwnSignature, RefusedInputError, Runtime
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.costs import CostMatrix
from trainer_module.metrics.names import THRESHOLD

if TYPE_CHECKING:
    from trainer_module.tasks.supervised import SupervisedTask


class OutsideRuntime(Runtime):
    """Calls a model through the `Adapter` that `adopt` has stored beside it."""

    graph_type: ClassVar[type[Graph]]

    def __init__(self, folder: Path, features: Sequence[Column]) -> None:
        self._adapter, self._features = Adapter.read(folder / ADAPTER), features
        self._graph = self.graph_type(folder)

    def run(self, columns: Mapping[str, np.ndarray]) -> Outputs:
        if not len(next(iter(columns.values()))):
            return self._blank_outputs(0)
        inputs = inputs_for(self._adapter.inputs, columns, self._features)
        try:
            own = self._graph.call(inputs)
        except RefusedInputError as error:
            used = (name for name in self._adapter.columns if name in columns)
            if gaps := [f'"{name}"' for name in used if are_missing(columns[name]).any()]:
                cause = f"The model fails on these rows, some of which lack {listing(gaps)}"
                raise RefusedInputError(f"{cause}: {error}") from error
            raise
        return self._adapter.predictions(own, columns)

    def run_examples(self, examples: Sequence[bytes]) -> Outputs:
        if not (first := self._adapter.inputs[0]).features:
            return super().run_examples(examples)
        own = self._graph.call({first.name: np.array(examples, object).reshape(-1, *first.shape)})
        return self._adapter.predictions(own, {})

    def warm_up(self) -> Outputs:
        """Makes up its row, which a model may refuse, as one does that parses a date."""
        try:
            return self.run({column.name: _made_up(column) for column in self._features})
        except ModelError:
            return self._blank_outputs(1)

    @classmethod
    def store_warm_up(cls, folder: Path, features: Sequence[Column], row: pa.RecordBatch) -> None:
        """Stores nothing, and so leaves the model's own warm-up file for TF Serving as it is."""

    @classmethod
    def store_decision(cls, folder: Path, task: "SupervisedTask") -> None:
        decision = {"threshold": task.calibration.get(THRESHOLD, 0.5), "costs": task.served_costs()}
        Adapter.read(folder / ADAPTER).model_copy(update=decision).write(folder / ADAPTER)

    @classmethod
    def run_in_isolation(
        cls,
        folder: Path,
        features: Sequence[Column],
        rows: Sequence[pa.RecordBatch],
        run_elsewhere: Callable[..., Any],
    ) -> list[dict[str, Outputs]]:
        try:
            return run_elsewhere(_outputs_by_row, cls, folder.absolute(), features, rows)
        except ChildProcessError as error:
            raise ModelError(str(error)) from error

    def _blank_outputs(self, count: int) -> Outputs:
        if not (classes := self._adapter.classes):
            return {"prediction": np.zeros(count, np.float32)}
        return decided(
            np.full((count, len(classes)), 1 / len(classes), np.float32),
            classes,
            None,
            0,
            CostMatrix(),
        )


class OutsideSavedModelRuntime(OutsideRuntime):
    graph_type = SavedModelGraph
    _graph: SavedModelGraph

    def signatures(self) -> Mapping[str, Message]:
        return {SIGNATURE: self._graph.signature}

    def own_signature(self) -> OwnSignature | None:
        """Leaves out one with sparse inputs, whose tensors have no entry for each row."""
        is_sparse = any(own.is_sparse for own in self._adapter.inputs)
        return None if is_sparse else ServingDefault(self._graph, self._adapter)


class OnnxRuntime(OutsideRuntime):
    graph_type = OnnxGraph


def _outputs_by_row(
    kind: type[OutsideRuntime],
    folder: Path,
    features: Sequence[Column],
    rows: Sequence[pa.RecordBatch],
) -> list[dict[str, Outputs]]:
    """A row without any value is skipped, because many models need one."""
    runtime = kind(folder, features)
    return [
        {"call on plain rows": runtime.run(cells_of(row, features))}
        if any(_has_value(row[column.name], column) for column in features)
        else {}
        for row in rows
    ]


def _has_value(cell: pa.Array, column: Column) -> bool:
    if column.holds_bytes:
        return any(b"".join(own) for own in arrays.of_column(cell.drop_null()))
    return cell[0].is_valid


def _made_up(column: Column) -> np.ndarray:
    if column.type == "array":
        return arrays.blank([1, *(size or 1 for size in column.shape)], column.dtype)
    if column.type == "image":
        Image.new("RGB", (64, 64), "gray").save(picture := io.BytesIO(), "PNG")
        return np.array([picture.getvalue()], object)
    if column.type == "datetime":
        return np.array(["2000-01-01 00:00:00"], object)
    return np.zeros(1) if dtype_of(column).is_floating else np.array(["0"], object)
