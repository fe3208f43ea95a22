"""Holds the rows to predict against the model's training data, one batch at a time."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0 import schema_pb2

from pipeline.records.layout import ColumnLayout, Layout
from pipeline.registry.known_categories import KnownCategories
from pipeline.tables import cells
from pipeline.validation.statistics import Statistics
from trainer_module.errors import listing

_FEWEST_ROWS = 10
_MISSING_JUMP = 0.2
_UNSEEN_JUMP = 0.5
_USUAL_SHARE = 0.05
"""This share of missing, unseen or distant values is taken as usual in any column."""
_CHANCE = 1e-4
_FAR, _ABSURD = 3, 1000
"""How many times the width of the training range a value lies outside it."""
_DECADE_MILLISECONDS = 10 * 365 * 86_400_000
_MOST_COUNTED = 1000
_SHOWN = 3

_CALENDAR_NAME = re.compile(
    r"(^|[^a-z])(year|yr|season|quarter|qtr|month|mnth|week|weekday|day|dow|hour|hr|date|period"
    r"|timestamp)($|[^a-z])"
)
_PERIOD = r"^(?:19|20)\d\d(?:[-/_. ]?(?:0[1-9]|1[0-2]|Q[1-4]|W\d\d))?$"


class InputCheck:
    def __init__(
        self, layout: Layout, train: Statistics, schema: schema_pb2.Schema, known: KnownCategories
    ) -> None:
        self._train, self._rows = train, 0
        self._required = {f.name: f.presence.min_fraction for f in schema.feature}
        features = [c for c in layout.columns if c.role == "feature" and c.name in train.columns]
        self._missing = {column.name: 0 for column in features}
        self._values: dict[str, _Categories | _Range] = {}
        for column in features:
            name, moves_on = column.name, _follows_the_calendar(column, layout, train)
            if not train.present(name):
                continue
            if column.type == "category":
                self._values[name] = _Categories(name, train, known.values[name], moves_on)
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
        """Each column with what is off, which completes "The column …"."""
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
    def __init__(self, name: str, train: Statistics, known: Sequence[str], moves_on: bool) -> None:
        self._known = pa.array(known, pa.string())
        self._usual = _unseen_by_chance(name, train, len(known))
        self._moves_on = moves_on or not pc.match_substring_regex(self._known, _PERIOD).false_count
        self._unpadded, self._lowered = _unpadded(self._known), pc.utf8_lower(self._known)
        self._counts: Counter[str] = Counter()
        self._unseen: dict[str, None] = {}
        self._pairs: dict[str, tuple[str, str]] = {}

    def add(self, values: pa.Array) -> None:
        distinct, counts = values.value_counts().flatten()
        self._counts["all"] += len(values)
        self._counts["padded"] += pc.not_equal(distinct, _unpadded(distinct)).true_count
        is_unseen = pc.invert(pc.is_in(distinct, self._known))
        unseen, counts = distinct.filter(is_unseen), counts.filter(is_unseen)
        if not len(unseen):
            return
        self._counts["unseen"] += pc.sum(counts).as_py()
        if len(self._unseen) < _SHOWN:
            self._unseen |= dict.fromkeys(unseen[:_SHOWN].to_pylist())
        for cause, places in (
            ("lost zeros", pc.index_in(unseen, self._unpadded)),
            ("added zeros", pc.index_in(_unpadded(unseen), self._known)),
            ("case", pc.index_in(pc.utf8_lower(unseen), self._lowered)),
        ):
            if places.null_count < len(places):
                self._counts[cause] += pc.sum(counts.filter(places.is_valid())).as_py()
                given, known = (
                    unseen.filter(places.is_valid()),
                    self._known.take(places.drop_null()),
                )
                self._pairs.setdefault(cause, (given[0].as_py(), known[0].as_py()))

    def problem(self) -> str | None:
        count, unseen = self._counts["all"], self._counts["unseen"]
        if not unseen:
            return None
        share = f"has unseen categories in {_percent(unseen / count)} of its values"
        # Only some codes start with a zero, so that loss shows in the lack of any padded one.
        has_lost_zeros = not self._counts["padded"] and self._counts["lost zeros"] >= count / 100
        causes = {
            "lost zeros": "Its leading zeros seem lost, as when a spreadsheet saves a file",
            "added zeros": "It seems to have gained leading zeros",
            "case": "Its upper and lower case seem changed",
        }
        for cause, (given, known) in self._pairs.items():
            if self._counts[cause] > count / 2 or (cause == "lost zeros" and has_lost_zeros):
                return (
                    f"{share}. {causes[cause]}: {_quoted(given)} was {_quoted(known)} in training."
                )
        limit = self._usual + _UNSEEN_JUMP * (1 - self._usual)
        if self._moves_on or self._usual > 0.8 or not _is_over(unseen, count, limit, self._usual):
            return None
        ours, theirs = list(self._unseen)[:_SHOWN], self._known[:_SHOWN].to_pylist()
        return (
            f"{share}, such as {listing(map(_quoted, ours))}. "
            f"Training had such as {listing(map(_quoted, theirs))}."
        )


class _Range:
    def __init__(self, column: ColumnLayout, train: Statistics, moves_on: bool) -> None:
        numbers = train.columns[column.name].num_stats
        self._low, self._high = numbers.min, numbers.max
        self._is_time = column.type == "datetime"
        # A narrow range far from zero, such as a few days of epoch seconds, may move on.
        least = _DECADE_MILLISECONDS if self._is_time else max(-self._low, self._high) / 2
        self._width = max(self._high - self._low, least / _FAR) or 1
        self._margin = self._width * (_ABSURD if moves_on and not self._is_time else _FAR)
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
            self._absurd += pc.greater(outside, _ABSURD * self._width).true_count
            most = pc.max(outside)
            value = values[pc.index(outside, most).as_py()]
            self._furthest = max(self._furthest, (most.as_py(), value.as_py()))

    def problem(self) -> str | None:
        is_absurd = self._absurd and self._count >= _FEWEST_ROWS
        if not (is_absurd or _is_over(self._far, self._count, _USUAL_SHARE, 0)):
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
    """Whether a share passes the limit, by more than chance would move it from the usual one."""
    if total < _FEWEST_ROWS or count <= limit * total:
        return False
    share, usual = count / total, max(usual, _USUAL_SHARE)
    # Chernoff's bound on the tail of the binomial distribution.
    pairs = ((share, usual), (1 - share, 1 - usual))
    return total * sum(p * math.log(p / q) for p, q in pairs if p) > -math.log(_CHANCE)


def _unseen_by_chance(name: str, train: Statistics, known: int) -> float:
    """At most this share of healthy values is unseen, because the column has many rare ones.

    After Good and Turing, new categories are as common as those that training had just once.
    """
    counts, present = train.category_counts(name).values(), train.present(name)
    if len(counts) < _MOST_COUNTED:
        return sum(count <= 1 for count in counts) / present
    # The counts are only a sketch's now. At worst, all categories are equally common.
    distinct = max(train.columns[name].string_stats.unique, known)
    return min(1 - known / distinct + known / present, 1)


def _follows_the_calendar(column: ColumnLayout, layout: Layout, train: Statistics) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name).lower()
    numbers = train.columns[column.name].num_stats
    is_a_quantity = re.search(r"(^|[^a-z])per[^a-z]|/", words) or numbers.min % 1 or numbers.max % 1
    is_named_so = bool(_CALENDAR_NAME.search(words)) and not is_a_quantity
    return is_named_so or column.name == layout.split.time


def _unpadded(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, r"^0+(\d+(?:\.\d+)?)$", r"\1")


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def _quoted(text: str) -> str:
    shown = "".join(character if character.isprintable() else " " for character in text[:40])
    return f'"{shown}{"…" * (len(text) > 40)}"'
