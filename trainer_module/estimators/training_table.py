"""Reads the train split into memory for an estimator, within `task.max_megabytes`."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.durations import as_times
from headrace_common.errors import SettingError
from trainer_module.data.dataset import Dataset, bundles, row_groups
from trainer_module.data.tensors import canonical_cells
from trainer_module.estimators.frames import Words, are_whole, frame_bytes, frame_of
from trainer_module.tasks.supervised import SupervisedTask
from trainer_module.train_settings import TrainSettings
from trainer_module.training.recency import Recency

_BYTES_BESIDE_A_ROW = 24  # Its label, weight and time.


@dataclass(frozen=True)
class TrainingTable:
    """The rows that an estimator learns from. Under a split by time, the oldest come first."""

    frame: pd.DataFrame
    targets: np.ndarray
    """Each row's number, or the position of its class."""
    weights: np.ndarray | None

    @classmethod
    def read(
        cls, examples: Path, task: SupervisedTask, train: TrainSettings, time: str | None
    ) -> Self:
        dataset, features = task.dataset, task.dataset.features()
        groups = list(bundles(row_groups(examples, dataset.shards_of("train"))))
        names = [column.name for column in features]
        size = sum(frame_bytes(g.load(names)) + _BYTES_BESIDE_A_ROW * g.rows for g in groups)
        share = task.settings.max_megabytes * 1e6 / size
        half_life, random = train.half_life, np.random.default_rng(train.seed)
        recency = Recency.of(examples, dataset, time, half_life) if time and half_life else None
        needed = dict.fromkeys(filter(None, [*names, task.label.name, dataset.weight, time]))
        frames, targets, weights, times = [], [], [], []
        for group in groups:
            rows = group.load(list(needed)).filter(random.random(group.rows) < share)
            frames.append(frame_of(canonical_cells(rows, features), features))
            targets.append(targets_of(rows, task))
            weights.append(task.class_weights_of(targets[-1]))
            weights[-1] *= rows[dataset.weight].to_numpy(False) if dataset.weight else 1
            weights[-1] *= recency.weights(rows) if recency else 1
            times.append(as_times(rows[time]) if time else np.zeros(len(rows)))
        order = np.argsort(np.concatenate(times), kind="stable")
        if share < 1 and len(np.unique(np.concatenate(targets))) < 2:
            raise SettingError("task.max_megabytes", "leaves too few rows to learn from.")
        frame = pd.concat(frames, ignore_index=True)
        frames.clear()
        frame = frame.take(order)
        frame.index = pd.RangeIndex(len(frame))
        is_weighted = dataset.weight or recency or task.settings.class_weights
        ordered = np.concatenate(weights)[order] if is_weighted else None
        return cls(frame, np.concatenate(targets)[order], ordered)


def exact_dtypes(
    examples: Path, dataset: Dataset, integers: Collection[str], words: Words
) -> dict[str, str]:
    """Returns the columns that pandas would read as `int64` or `bool`, as none lacks a value.

    All splits count, so that a refit gets the dtypes that the judged estimator got.
    """
    columns = [c for c in dataset.features("number") if c.name in integers]
    columns += [c for c in dataset.features("boolean") if c.name not in words]
    for group in bundles(row_groups(examples, dataset.shards)):
        cells = canonical_cells(group.load([c.name for c in columns]), columns) if columns else {}
        columns = [column for column in columns if are_whole(cells[column.name]).all()]
    return {column.name: "int64" if column.type == "number" else "bool" for column in columns}


def targets_of(rows: pa.RecordBatch, task: SupervisedTask) -> np.ndarray:
    labels = rows[task.label.name]
    return (pc.index_in(labels, pa.array(task.classes)) if task.classes else labels).to_numpy()
