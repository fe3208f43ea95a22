"""Reads the data's own time column, from the prediction log or from the labels' files."""

from datetime import tzinfo
from typing import Self

import numpy as np
import pyarrow as pa

from headrace_common.durations import as_times, moment_of
from pipeline.data.tables.reader import convert_column
from pipeline.data.tables.values import dates, zones
from pipeline.data.tables.values.cells import Spelling, as_text, as_text_with_zone
from pipeline.registry.versions import Version
from pipeline.workspace.config.config import Config
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data.dataset import ARROW_TYPES

_EARLIEST, _LATEST = moment_of("1900-01-02"), moment_of("2200-01-01")
"""A date outside these is a placeholder, such as 9999-12-31, which would stay the latest row."""


class TimeColumn:
    """A datetime or a number, read as training read it. Datetimes are on the column's own clock.

    If training gave the column no such type, its first readable values decide.
    """

    def __init__(self, name: str, layout: Layout, order: str | None = None) -> None:
        known = layout.by_name.get(name)
        self.name, self._layout = name, layout
        self._column = known if known and known.type in ("datetime", "number") else None
        learned = known.day_first if known else None
        self._day_first = order == "day_first" if order else learned

    @classmethod
    def of(cls, config: Config, layout: Layout) -> Self | None:
        assert config.monitor
        name = config.monitor.time_column(layout.split.time)
        return cls(name, layout, config.data.dates) if name else None

    @property
    def is_datetime(self) -> bool:
        return not self._column or self._column.type == "datetime"

    @property
    def zone(self) -> tzinfo:
        return zones.clock_of(self._column.zone if self._column else None)

    def read(self, cells: pa.Array) -> np.ndarray:
        """Returns the times, with NaN for each cell that is missing or unreadable."""
        if cells.type == pa.string() and self._day_first is None:
            self._day_first = dates.day_first_of(as_text(cells).unique().drop_null())
        if self._column:
            return self._read_as(self._column, cells)
        for kind in ("datetime", "number"):
            column = ColumnLayout(name=self.name, type=kind, zone=zones.DATES_ALONE)
            times = self._read_as(column, as_text_with_zone(cells))
            if np.isfinite(times).sum() > (len(cells) - cells.null_count) / 2:
                self._column = column
                return times
        return np.full(len(cells), np.nan)

    def last_learned_by(self, version: Version) -> float:
        """Returns the last time in a version's training data, or minus infinity if unknown."""
        if not (version.record and version.record.layout.split.time == self.name):
            return -np.inf
        periods = version.record.stages["ExampleGen"].details.get("periods")
        if not periods:
            return -np.inf
        last = periods["test" if version.is_refitted else "eval"][1]
        if not self.is_datetime:
            return float(last)
        return float(self.read(pa.array([int(last)], ARROW_TYPES["datetime"]))[0])

    def _read_as(self, column: ColumnLayout, cells: pa.Array) -> np.ndarray:
        if cells.type != ARROW_TYPES[column.type]:  # The log has a feature in its type already.
            spelling = Spelling(column.decimal or ".", self._day_first)
            cells = convert_column(cells, column, self._layout, spelling).values
        if column.type == "number":
            return as_times(cells)
        times = as_times(zones.in_local_time(cells, column.zone))
        return np.where((times >= _EARLIEST) & (times < _LATEST), times, np.nan)
