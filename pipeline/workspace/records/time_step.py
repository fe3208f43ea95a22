"""The data's own step of time, such as a month for a table with a row per customer and month."""

import itertools

from headrace_common.durations import DAY
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.stages import StageRecord


def step_in_days(layout: Layout, example_gen: StageRecord) -> float:
    """Returns the least time between two splits, or 0 unless the data is split by a datetime."""
    column, periods = (
        layout.by_name.get(layout.split.time or ""),
        example_gen.details.get("periods"),
    )
    if not (column and column.type == "datetime" and periods):
        return 0
    splits = (periods[name] for name in ("train", "eval", "test") if periods.get(name))
    return min((later[0] - own[1] for own, later in itertools.pairwise(splits)), default=0) / DAY
