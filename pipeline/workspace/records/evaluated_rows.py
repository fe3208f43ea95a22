"""A few evaluated rows with their outputs, which a version must reproduce before it is pushed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainer_module.data.dataset import ROW_KEY, as_batch
from trainer_module.metrics.base import Outputs

SAMPLE_FOLDER = "sample"
"""The folder in a stage's output that holds these rows."""

_MOST_ROWS = 32
_MOST_BYTES = 4 * 2**20


@dataclass(frozen=True)
class EvaluatedRows:
    rows: pa.RecordBatch
    outputs: Outputs

    @classmethod
    def first_of(cls, rows: pa.RecordBatch, outputs: Outputs) -> Self:
        count = max(min(len(rows), _MOST_ROWS, len(rows) * _MOST_BYTES // rows.nbytes), 1)
        return cls(rows.take(np.arange(count)), {name: o[:count] for name, o in outputs.items()})

    @property
    def rank(self) -> tuple[int, int]:
        """A sort key that picks the same sample, in whatever order the batches come."""
        return -len(self.rows), self.rows[ROW_KEY][0].as_py()

    def write(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        pq.write_table(pa.table(self.rows), folder / "rows.parquet")
        # Row by row, because masks differ in size; texts as bytes, because nothing is pickled.
        by_row = {
            f"{index}/{name}": np.array(np.asarray(row).tolist() if _is_text(row) else row)
            for name, values in self.outputs.items()
            for index, row in enumerate(values)
        }
        np.savez(folder / "outputs.npz", allow_pickle=False, **by_row)


def read_sample(folder: Path) -> tuple[pa.RecordBatch, list[Outputs]]:
    rows = as_batch(pq.read_table(folder / "rows.parquet"))
    outputs: list[Outputs] = [{} for _ in range(len(rows))]
    with np.load(folder / "outputs.npz") as stored:
        for key in stored.files:
            index, _, name = key.partition("/")
            outputs[int(index)][name] = stored[key]
    return rows, outputs


def _is_text(values: np.ndarray) -> bool:
    return np.asarray(values).dtype == object
