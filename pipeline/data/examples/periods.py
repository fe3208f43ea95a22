"""Works out the borders of a split by time, and the period that each split then covers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from headrace_common.durations import as_times, moment_of, shown
from pipeline.data.examples.parts import UNSPLIT, Part, batches_of
from pipeline.data.splits import Borders, time_borders
from pipeline.data.tables.values.zones import clock_of
from pipeline.workspace.config.data import Data
from trainer_module.data.dataset import GAP

_MOST_TIMES = 20_000_000

Periods = dict[str, tuple[float, float]]


def borders_of(unsplit: Mapping[Path, Part], data: Data, zone: str | None) -> Borders:
    """Returns the borders of the splits. Above `_MOST_TIMES` rows, it samples the times evenly."""
    assert data.split.time
    step = 1 + sum(part.rows.get(UNSPLIT, 0) for part in unsplit.values()) // _MOST_TIMES
    end, kept = moment_of(data.until) if data.until else np.inf, []
    for folder in unsplit:
        for rows in batches_of(folder / f"{UNSPLIT}.parquet", [data.split.time]):
            times = as_times(rows[0])
            times = np.sort(times[times < end])
            kept.append(times[::-step].copy())  # Backwards, so that the last time is among them.
    return time_borders(np.concatenate(kept), data, clock_of(zone))


def periods_of(parts: Sequence[Part]) -> Periods:
    found = {}
    for split in ("train", "eval", GAP, "test"):
        if ends := [end for part in parts for end in part.periods.get(split, ())]:
            found[split] = (min(ends), max(ends))
    return found


def described(periods: Periods, is_datetime: bool) -> str:
    return " · ".join(
        f"{split} {shown(first, is_datetime)} to {shown(last, is_datetime)}"
        for split, (first, last) in periods.items()
    )
