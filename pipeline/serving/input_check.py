"""Finds the columns in which the rows to predict are unlike the model's training data.

These findings are warnings. `screen.py` has the rules by which input is refused.
"""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0 import schema_pb2

from headrace_common.errors import listing
from pipeline.data.tables.values import cells
from pipeline.data.validation.broken_input import (
    ABSURD,
    FAR,
    USUAL_SHARE,
    follows_the_calendar,
    is_over,
    width_of,
)
from pipeline.data.validation.statistics import MOST_LISTED, Statistics
from pipeline.registry.known_categories import KnownCategories
from pipeline.workspace.records.layout import ColumnLayout, Layout

_FEWEST_ROWS = 10
_MISSING_JUMP = 0.2
_UNSEEN_JUMP = 0.5
_DECADE_MILLISECONDS = 10 * 365 * 86_400_000
_SHOWN = 3

_PERIOD = r"^(?:19|20)\d\d(?:[-/_. ]?(?:0[1-9]|1[0-2]|Q[1-4]|W\d\d))?$"


class InputCheck:
    """Counts missing, unseen and distant values, one batch at a time, and reports the excess."""

    def __init__(
        self, layout: Layout, train: Statistics, schema: schema_pb2.Schema, known: KnownCategories
    ) -> None:
        self._train, self._rows = train, 0
        self._required = {f.name: f.presence.min_fraction for f in schema.feature}
        features = [c for c in layout.columns if c.role == "feature" and c.name in train.columns]
        features = [column for column in features if not column.is_spare]
        self._missing = {column.name: 0 for column in features}
        self._values: dict[str, _Categories | _Range] = {}
        for column in features:
            name, moves_on = column.name, follows_the_calendar(column, layout, train)
            if not train.present(name):
                continue
            if column.type == "category":
                self._values[name] = _Categories(name, train, known, moves_on)
            elif column.type in ("number", "datetime"):
                self._values[name] = _Range(column, train, moves_on)

    def add(self, rows: pa.RecordBatch) -> None:
        self._rows += len(rows)
        for name in self._missing:
            self._missing[name] += rows[name].null_count
        for name, tally in self._values.items():
            tally.add(rows[name].drop_null())

    def findings(self) -> list[str]:
        return [f'The column "{name}" {problem}' for name, problem in self.problems()]

    def problems(self) -> Iterator[tuple[str, str]]:
        """Yields each column's name with a problem, worded to follow "The column …"."""
        for name, missing in self._missing.items():
            usual = self._train.missing_share(name)
            # A schema may allow more than the training data had.
            limit = max(usual + _MISSING_JUMP, 1 - (self._required.get(name) or 1))
            if _is_over(missing, self._rows, limit, usual):
                share = missing / self._rows
                yield (
                    name,
                    f"is missing in {share:.0%} of the rows, and in training in {usual:.0%}.",
                )
            if name in self._values and (problem := self._values[name].problem()):
                yield name, problem


class _Categories:
    def __init__(
        self, name: str, train: Statistics, known: KnownCategories, moves_on: bool
    ) -> None:
        self._name, self._known, self._common = name, known, known.values[name]
        self._usual = _unseen_by_chance(name, train, known.count(name))
        are_periods = self._common and all(re.match(_PERIOD, value) for value in self._common)
        self._moves_on = moves_on or bool(are_periods)
        self._count = self._unseen_count = 0
        self._unseen: dict[str, None] = {}

    def add(self, values: pa.Array) -> None:
        unseen = values.filter(~self._known.are_known(self._name, values))
        self._count += len(values)
        self._unseen_count += len(unseen)
        if len(self._unseen) < _SHOWN:
            self._unseen |= dict.fromkeys(unseen.unique()[:_SHOWN].to_pylist())

    def problem(self) -> str | None:
        count, unseen = self._count, self._unseen_count
        limit = self._usual + _UNSEEN_JUMP * (1 - self._usual)
        if self._moves_on or self._usual > 0.8 or not _is_over(unseen, count, limit, self._usual):
            return None
        ours = listing(map(_quoted, list(self._unseen)[:_SHOWN]))
        theirs = listing(map(_quoted, self._common[:_SHOWN]))
        problem = (
            f"has unseen categories in {_percent(unseen / count)} of its values, such as {ours}."
        )
        return problem + f" Training had values such as {theirs}." * bool(theirs)


class _Range:
    def __init__(self, column: ColumnLayout, train: Statistics, moves_on: bool) -> None:
        numbers = train.columns[column.name].num_stats
        self._low, self._high = numbers.min, numbers.max
        self._is_time = column.type == "datetime"
        self._width = width_of(self._low, self._high)
        if self._is_time:
            self._width = max(self._high - self._low, _DECADE_MILLISECONDS / FAR)
        self._margin = self._width * (ABSURD if moves_on and not self._is_time else FAR)
        self._count = self._far = self._absurd = 0
        self._furthest = (0.0, 0.0)

    def add(self, values: pa.Array) -> None:
        self._count += len(values)
        values = values.cast(pa.int64()).cast(pa.float64()) if self._is_time else values
        outside = pc.subtract(self._low, values)
        if not self._is_time:  # Later dates are what a model is for.
            outside = pc.max_element_wise(outside, pc.subtract(values, self._high))
        if far := pc.greater(outside, self._margin).true_count:
            self._far += far
            self._absurd += pc.greater(outside, ABSURD * self._width).true_count
            most = pc.max(outside)
            value = values[pc.index(outside, most).as_py()]
            self._furthest = max(self._furthest, (most.as_py(), value.as_py()))

    def problem(self) -> str | None:
        is_absurd = self._absurd and self._count >= _FEWEST_ROWS
        if not (is_absurd or _is_over(self._far, self._count, USUAL_SHARE, 0)):
            return None
        value, low, high = map(self._shown, (self._furthest[1], self._low, self._high))
        return (
            f"is far outside anything seen in {_percent(self._far / self._count)} of its values, "
            f"such as {value}. Training had {low} to {high}."
        )

    def _shown(self, value: float) -> str:
        if not self._is_time:
            return f"{value:g}"
        return cells.as_text(pa.array([int(value)], pa.timestamp("ms")))[0].as_py()[:10]


def _is_over(count: int, total: int, limit: float, usual: float) -> bool:
    return total >= _FEWEST_ROWS and is_over(count, total, limit, usual)


def _unseen_by_chance(name: str, train: Statistics, known: int) -> float:
    """Returns the highest share of unseen categories that healthy data would have.

    This is the Good-Turing estimate: new categories are as common as those seen only once.
    """
    counts, present = train.category_counts(name).values(), train.present(name)
    if len(counts) < MOST_LISTED:
        return sum(count <= 1 for count in counts) / present
    # With this many, the counts are approximate. At worst, all categories are equally common.
    distinct = max(train.columns[name].string_stats.unique, known)
    return min(1 - known / distinct + known / present, 1)


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def _quoted(text: str) -> str:
    shown = "".join(character if character.isprintable() else " " for character in text[:40])
    return f'"{shown}{"…" * (len(text) > 40)}"'
