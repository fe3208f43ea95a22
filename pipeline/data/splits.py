"""Assigns rows to the train, eval and test splits, by a hash of their keys or by time."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, tzinfo
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from headrace_common.calendar_time import JUST_AFTER, Timeline
from headrace_common.durations import moment_of
from headrace_common.errors import SettingError
from pipeline.workspace.config.data import Data, Split
from pipeline.workspace.records.layout import Layout
from trainer_module.data.dataset import GAP, SPLITS

TRAIN, EVAL, TEST = range(len(SPLITS))


def by_hash(keys: np.ndarray, split: Split, given: Collection[str] = ()) -> np.ndarray:
    """Returns each key's split, as an index into `SPLITS`.

    The `given` splits have files of their own, so the keys that would go there go to train.
    """
    place = (keys >> np.uint64(11)) / 2.0**53
    is_test = place >= 1 - float(split.test)
    if split.folds and split.fold:
        is_eval = (keys >> np.uint64(8)) % np.uint64(split.folds) == split.fold - 1
    else:
        is_eval = (place >= split.train) & ~is_test
    is_test, is_eval = is_test & ("test" not in given), is_eval & ("eval" not in given)
    return np.select([is_test, is_eval], [TEST, EVAL], TRAIN)


def by_key(keys: np.ndarray, layout: Layout, given: Collection[str]) -> np.ndarray:
    """Returns each key's split as `by_hash` does, except for keys that the layout has placed."""
    chosen, placed = (
        by_hash(keys, layout.split, given),
        ((layout.placed or {}) | layout.moved).items(),
    )
    for index, split in enumerate(SPLITS):
        if split not in given and (own := [int(key) for key, place in placed if place == split]):
            chosen[np.isin(keys, np.array(own, np.uint64))] = index
    return chosen


def pins(
    chosen: Mapping[str, int], earlier: Mapping[str, str], given: Collection[str]
) -> dict[str, str]:
    """Returns the groups to move, from the fullest split to each that the hash leaves empty.

    The `earlier` moves are kept, so that no group changes its split between runs.
    """
    pinned = {group: split for group, split in earlier.items() if group in chosen}
    for wanted in (split for split in SPLITS if split not in given):
        now = {group: pinned.get(group, SPLITS[index]) for group, index in chosen.items()}
        fullest, count = Counter(now.values()).most_common(1)[0]
        if wanted not in now.values() and count > 1:
            pinned[max(group for group, split in now.items() if split == fullest)] = wanted
    return pinned


class Borders(NamedTuple):
    """The times at which each period of a split by time starts, and at which the last ends."""

    train: float
    eval: float
    gap: float
    test: float
    end: float

    def as_seen_from(self, first: float, last: float) -> "Borders":
        """Makes the borders outside a span infinite, so that moving them keeps the span cached."""
        return Borders(*(-math.inf if b <= first else math.inf if b > last else b for b in self))


def by_time(times: np.ndarray, borders: Borders) -> dict[str, np.ndarray]:
    """Returns a mask of each split's rows. Rows outside the window are in no split."""
    place = np.searchsorted(borders, times, side="right") - 1
    return {split: place == index for index, split in enumerate(("train", "eval", GAP, "test"))}


def time_borders(times: np.ndarray, data: Data, zone: tzinfo = UTC) -> Borders:
    """Works out where the splits meet, from the rows' times and the config."""
    split, end = data.split, moment_of(data.until) if data.until else math.inf
    if not len(times := times[times < end]):
        raise SettingError("data.until", "no row is earlier than that.")
    # Lengths count back from just after the last row, so that 7d of dates are seven dates.
    after, before = float(times.max()) + JUST_AFTER, Timeline(times, zone).before
    start = before(after, data.time_window) if data.time_window else -math.inf
    if split.lengths:
        lengths = split.lengths[1], split.gap or 0, split.lengths[0]
        test, gap, evaluation = (before(after, *lengths[:count]) for count in (1, 2, 3))
    else:
        evaluation, test = time_starts(times[times >= start], split)
        evaluation, gap = (before(border, split.gap or 0) for border in (evaluation, test))
    return Borders(*(max(border, start) for border in (start, evaluation, gap, test, end)))


def time_starts(times: np.ndarray, split: Split) -> tuple[float, float]:
    """Returns the times at which eval and test start. Rows with equal times stay together."""
    moments, counts = np.unique(times, return_counts=True)
    share_before = (counts.cumsum() - counts) / len(times)
    test = max(int(abs(share_before - (1 - float(split.test))).argmin()), min(2, len(moments) - 1))
    evaluation = max(min(int(abs(share_before - split.train).argmin()), test - 1), min(1, test))
    return float(moments[evaluation]), float(moments[test])


def key_columns(layout: Layout, sample: pa.RecordBatch, earlier: Sequence[str]) -> list[str]:
    """Returns the columns to hash: `split.by`, else those of earlier runs, else the features.

    The label stays out, so that correcting it moves no row. Identifiers stay out, so that copies of
    a row share a split, unless the features alone cannot tell rows apart.
    """
    if layout.split.by:
        return sorted(layout.split.by)
    if earlier and set(earlier) <= set(layout.by_name) - set(layout.label_names):
        return list(earlier)
    features = [
        c.name
        for c in layout.columns
        if (c.role == "feature" and not c.is_identifier) or c.name == layout.split.time
    ]
    if not features or _are_mostly_copies(sample.select(features)):
        features = [column.name for column in layout.columns if column.role != "label"]
    return sorted(features)


def are_equal_by_chance(keys: pa.RecordBatch) -> bool:
    """Returns whether most rows are duplicates only because the columns have so few values."""
    return _are_mostly_copies(keys) and copies_by_chance(keys, len(keys)) >= 1


def copies_by_chance(sample: pa.RecordBatch, rows: int) -> float:
    """Estimates how many of `rows` rows would equal a given one, with independent columns."""
    chance, pairs = 1.0, max(len(sample) * (len(sample) - 1), 1)
    for values in sample.columns:
        counts = values.value_counts().field("counts").to_numpy()
        chance *= counts @ (counts - 1) / pairs
    return chance * rows


def _are_mostly_copies(rows: pa.RecordBatch) -> bool:
    return pa.table(rows).group_by(rows.schema.names).aggregate([]).num_rows < len(rows) / 2
