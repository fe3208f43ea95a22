"""Says which of a trial's rows depend on each other: those of a group, and those close in time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from headrace_common.durations import DAY
from pipeline.data.row_ids import row_ids
from pipeline.evaluation.monitoring.clock import Clock
from pipeline.evaluation.monitoring.labels import id_keys
from pipeline.evaluation.trials.sequential import FEWEST_BLOCKS, block_starts
from pipeline.registry.version_folder import VersionRecord
from pipeline.workspace.config.monitor import Monitor
from pipeline.workspace.records.prediction_log import ID, inputs_in

_SAMPLED_OF_A_BATCH = 5_000


@dataclass(frozen=True)
class Blocks:
    """Consecutive blocks of time. With dates, each is made of whole days."""

    clock: Clock
    starts: np.ndarray

    @classmethod
    def of(cls, clock: Clock, labelled: Iterable[pa.RecordBatch]) -> Self:
        samples = [np.zeros(0)]
        for rows in labelled:
            steps = np.sort(_steps(clock, rows))
            samples.append(steps[:: len(steps) // _SAMPLED_OF_A_BATCH + 1].copy())
        times = np.concatenate(samples)
        return cls(clock, block_starts(times[~np.isnan(times)]))

    def numbers(self, rows: pa.RecordBatch) -> np.ndarray:
        """Returns each row's block. A row without a time is in the last."""
        return np.searchsorted(self.starts[1:], _steps(self.clock, rows), side="right")


def _steps(clock: Clock, rows: pa.RecordBatch) -> np.ndarray:
    times = clock.times(rows)
    return times if clock.column and not clock.column.is_datetime else np.floor(times / DAY)


def waits_for_time(clock: Clock, candidate: VersionRecord, settings: Monitor) -> bool:
    """Returns whether the data has a time of its own, in steps short enough to wait for several.

    The rows of a weekly or monthly table are taken as independent, as the gate takes them.
    """
    if not (column := clock.column):
        return False
    periods = candidate.stages["ExampleGen"].details.get("periods")
    if not (periods and candidate.layout.split.time == column.name):
        return column.is_datetime and settings.period in (None, "day")
    step, (first, last) = periods["eval"][0] - periods["train"][1], periods["test"]
    return bool(step < 5 * DAY if column.is_datetime else last - first >= FEWEST_BLOCKS * step)


def group_keys(
    rows: pa.RecordBatch, groups: Sequence[str], id_columns: Sequence[str]
) -> tuple[np.ndarray, int]:
    """Returns a hash of each row's group, and how many rows lack one and so count as their own."""
    keys, inputs = id_keys(rows[ID]), inputs_in(rows)
    if not groups or set(groups) == set(id_columns):
        return keys, 0
    if not inputs.keys() >= set(groups):
        return keys, len(rows)
    names = row_ids({name: inputs[name] for name in groups})
    return np.where(names.is_valid().to_numpy(False), id_keys(names), keys), names.null_count
