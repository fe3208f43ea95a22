"""Groups the test rows that depend on each other, so that the jackknife omits them together."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from headrace_common.durations import as_times
from pipeline.data.tables.row_keys import row_keys
from pipeline.workspace.records.layout import Layout
from trainer_module.data.dataset import ROW_KEY, Dataset, row_groups

# Long blocks hold more of the dependence, and many give a steadier interval.
_TIME_BLOCKS = 24
_FEWEST_TIME_BLOCKS = 6
_FRAMES_A_STRETCH = 20  # About a second of driving, after which the steering has changed.


@dataclass(frozen=True)
class Resampling:
    """How rows are grouped. By default, by the row key, which duplicates and groups share."""

    groups: Sequence[str] = ()
    time: str | None = None
    block_starts: Sequence[float] = ()
    in_stretches: bool = False
    """Whether drives are cut into short stretches, because there are too few to resample."""

    @classmethod
    def of(cls, groups: Sequence[str], layout: Layout, examples: Path) -> Self:
        time, has_drives = layout.split.time, layout.format in ("driving", "donkey_tub")
        if groups or not (time or has_drives):
            return cls(groups)
        test = row_groups(examples, Dataset.of_examples(examples).shards_of("test"))
        values = pa.concat_arrays([group.load([time or ROW_KEY])[0] for group in test])
        if time:
            return cls.by_time(time, values)
        return cls(in_stretches=len(values.unique()) < _FEWEST_TIME_BLOCKS)

    @classmethod
    def by_time(cls, column: str, times: pa.Array) -> Self:
        """Groups rows into blocks of time of about equal size, unless there are too few times."""
        shares = np.arange(_TIME_BLOCKS) / _TIME_BLOCKS
        starts = np.unique(np.quantile(as_times(times), shares, method="lower"))
        return cls((), column, starts.tolist()) if len(starts) >= _FEWEST_TIME_BLOCKS else cls()

    def keyed(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the rows with a row key that is equal for those that belong together."""
        if self.groups:
            keys = row_keys(rows, self.groups)
        elif self.time:
            keys = np.searchsorted(self.block_starts, as_times(rows[self.time]), side="right")
        elif self.in_stretches:
            stretches = (rows["frame"].to_numpy() // _FRAMES_A_STRETCH).astype(np.uint64)
            keys = row_keys(rows, ["drive"]) + stretches
        else:
            return rows
        return rows.drop_columns(ROW_KEY).append_column(ROW_KEY, pa.array(keys, pa.uint64()))
