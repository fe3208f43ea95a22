"""The last check before a push: a fresh process must predict what the Evaluator saw."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from headrace_common.errors import HeadraceError
from pipeline.registry.fresh_process import run_elsewhere
from trainer_module.data import arrays
from trainer_module.data.dataset import ARROW_TYPES, Column
from trainer_module.data.tensors import canonical
from trainer_module.export.runtime import ModelError
from trainer_module.export.served import read_description
from trainer_module.metrics.base import Outputs

_MOST_ROWS = 8


class BrokenExportError(HeadraceError):
    """The exported model does not work outside the process that trained it."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"The model was not pushed. When a fresh process loads it, {problem}.")


def verify_export(folder: Path, rows: pa.RecordBatch, expected: Sequence[Outputs]) -> None:
    """Checks that the model gives the `expected` outputs for `rows`, and stores a warm-up row."""
    description, runtime = read_description(folder)
    features, expected = description.dataset.features(), expected[:_MOST_ROWS]
    made_up = made_up_row(rows, features)
    tried = [*(rows[index : index + 1] for index in range(len(expected))), made_up]
    try:
        found = runtime.run_in_isolation(folder, features, tried, run_elsewhere)
    except ModelError as error:
        raise BrokenExportError(f"it fails: {error}") from error
    for by_entry_point, outputs in zip(found, expected, strict=False):
        for entry_point, own in by_entry_point.items():
            _require_equal(entry_point, own, outputs)
    runtime.store_warm_up(folder, features, made_up)


def made_up_row(rows: pa.RecordBatch, features: Sequence[Column]) -> pa.RecordBatch:
    """Returns a row with the shapes of the real ones, but none of their values."""
    cells = {}
    for column in features:
        if column.type == "array":
            first = arrays.decode(canonical(rows[column.name], column)[0].as_py())
            cell = arrays.encode(arrays.blank(first.shape, column.dtype))
        elif column.band_levels:
            cell = arrays.encode(np.zeros((64, 64, column.bands), np.float32))
        elif column.type == "image":
            Image.new("RGB", (64, 64), "gray").save(picture := io.BytesIO(), "PNG")
            cell = picture.getvalue()
        cells[column.name] = pa.array([None if column.is_plain else cell], ARROW_TYPES[column.type])
    return pa.record_batch(cells)


def _require_equal(entry_point: str, found: Outputs, expected: Outputs) -> None:
    for name, wanted in expected.items():
        ours = np.array(found[name].tolist())[0]
        if ours.shape != wanted.shape:
            is_equal = np.array(False)
        elif wanted.dtype.kind == "f":
            is_equal = np.isclose(ours, wanted, rtol=1e-3, atol=1e-3 * abs(wanted).max(initial=0))
        else:
            is_equal = ours == wanted
        # Another batch size rounds differently, which can swap two boxes or tip a pixel.
        if is_equal.mean() < 0.95:
            raise BrokenExportError(
                f'its {entry_point} gives another "{name}" than the Evaluator got'
            )
