"""Checks that need all the data to have been read: too many bad rows, and empty splits."""

from collections.abc import Sequence

from headrace_common.durations import as_times
from headrace_common.errors import DataError, counted, listing
from pipeline.data import bad_rows
from pipeline.data.examples.parts import Part
from pipeline.data.source import Source
from pipeline.data.splits import by_time, time_borders
from pipeline.data.survey import Survey
from pipeline.data.tables.values.zones import clock_of
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.layout import Layout
from trainer_module.data.dataset import SPLITS, Shard


def count_tolerated_bad_rows(parts: Sequence[Part], source: Source) -> int:
    """Returns the number of bad rows, or raises if `data.max_bad_rows` does not allow so many."""
    allowed_share = source.data.max_bad_rows
    bad = sum(part.bad_count for part in parts)
    total = bad + sum(sum(part.rows.values()) + part.unlabelled for part in parts)
    if bad <= allowed_share * total:
        return bad
    examples = [row for part in parts for row in part.first_bad_rows]
    if allowed_share:
        advice = (
            f"That is {bad / total:.2%} of the rows; data.max_bad_rows allows {allowed_share:.2%}."
        )
    else:
        advice = (
            f"{source.bad_row_advice} To leave bad rows out, allow a share in data.max_bad_rows."
        )
    raise DataError(f"{bad_rows.describe(examples, bad)}\n{advice}")


def require_rows_in_every_split(shards: Sequence[Shard], data: Data, layout: Layout) -> None:
    filled = {shard.split for shard in shards}
    for split in (*SPLITS, *data.validation_sets):
        if split in filled:
            continue
        if split in data.validation_sets or (
            data.files and split != "train" and getattr(data.files, split)
        ):
            raise DataError(f"The {split} split is empty: its files have no labelled rows.")
        rows = counted(sum(shard.rows for shard in shards), "row")
        if data.split.lengths or data.split.gap:
            raise _too_little_time(split, rows)
        rule = data.split.time or listing(layout.key_columns)
        raise DataError(
            f"The {split} split came out empty: {rows} have too few distinct values of {rule}. "
            "Use more data, or change data.split."
        )


def require_time_for_every_split(found: Survey, data: Data) -> None:
    """Raises what `require_rows_in_every_split` would for durations, if the sample has all rows."""
    layout, time = found.layout, data.split.time
    if not (time and (data.split.lengths or data.split.gap) and found.is_whole):
        return
    if data.validation_sets or time not in found.sample.schema.names:
        return
    if len(times := as_times(found.sample[time].drop_null())):
        masks = by_time(times, time_borders(times, data, clock_of(layout.by_name[time].zone)))
        for split in (split for split in SPLITS if not masks[split].any()):
            raise _too_little_time(split, counted(sum(own.sum() for own in masks.values()), "row"))


def _too_little_time(split: str, rows: str) -> DataError:
    advice = "Use a longer window, or shorter durations in data.split."
    return DataError(f"The {split} split came out empty: {rows} cover too little time. {advice}")
