"""Checks that need all the data to have been read: too many bad rows, and empty splits."""

from collections.abc import Sequence

from headrace_common.errors import DataError, counted, listing
from pipeline.data import bad_rows
from pipeline.data.examples.parts import Part
from pipeline.data.source import Source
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
            advice = "Use a longer window, or shorter durations in data.split."
            raise DataError(
                f"The {split} split came out empty: {rows} cover too little time. {advice}"
            )
        rule = data.split.time or listing(layout.key_columns)
        raise DataError(
            f"The {split} split came out empty: {rows} have too few distinct values of {rule}. "
            "Use more data, or change data.split."
        )
