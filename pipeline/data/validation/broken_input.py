"""Detects prediction input that is plainly broken, for both `predict` and the server."""

import difflib
import math
import re
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0 import schema_pb2

from pipeline.data.validation.statistics import Statistics
from pipeline.workspace.records.layout import ColumnLayout, Layout

USUAL_SHARE = 0.05
"""This share of missing, unseen or distant values is taken as usual in any column."""
FAR, ABSURD = 3, 1000
"""The distances outside the training range that count as far and as absurd, in its widths."""

_CHANCE = 1e-4
_MOST_MISSING = 0.1
"""A column that was missing more often than this in training may be empty in a request."""
_FAR_ALONE, _OTHER_SCALE, _FEWEST_FOR_A_SCALE = 20, 30, 20
_CALENDAR_NAME = re.compile(
    r"(^|[^a-z])(year|yr|season|quarter|qtr|month|mnth|week|weekday|day|dow|hour|hr|date|period"
    r"|timestamp)($|[^a-z])"
)


class BrokenInput:
    """Finds features that are mostly missing, or are far outside their training range.

    Pass each batch through `matrix` and `counts`, and give the sum of the counts to `faults`.
    """

    def __init__(self, layout: Layout, train: Statistics, schema: schema_pb2.Schema) -> None:
        columns = [c for c in layout.columns if c.role == "feature" and c.name in train.columns]
        columns = [column for column in columns if not column.is_spare]
        self.names, self._train = [column.name for column in columns], train
        self._missing = [train.missing_share(name) for name in self.names]
        self._optional = {f.name for f in schema.feature if not f.presence.min_fraction}
        self._bounds = np.array([_bounds(c, layout, train) for c in columns]).reshape(-1, 4, 2).T
        self._usual = self._bounds[0].max(axis=0), self._bounds[1].min(axis=0)
        self.allows_empty_rows = not columns or math.prod(self._missing) * train.rows >= 0.5

    def matrix(self, rows: pa.RecordBatch) -> np.ndarray:
        """Returns a float column for each of `names`: NaN if missing, and 0 for a non-number."""
        columns = [
            values.to_numpy(zero_copy_only=False)
            if values.type == pa.float64()
            else np.where(values.is_null().to_numpy(zero_copy_only=False), np.nan, 0)
            for values in (rows[name] for name in self.names)
        ]
        return np.reshape(columns, (len(columns), len(rows))).T

    def is_ordinary(self, matrix: np.ndarray) -> bool:
        """A quick test for one or two rows, which shows that `faults` would find nothing."""
        lows, highs = self._usual
        return len(matrix) <= 2 and not ((matrix < lows) | (matrix > highs)).any()

    def counts(self, matrix: np.ndarray) -> np.ndarray:
        """Counts missing and outlying values by column. The counts of batches can be added."""
        is_missing, (lows, highs) = np.isnan(matrix), self._bounds[:, :, None]
        # Zero is zero in any unit. It tells something only where training had none.
        is_telling = ~is_missing & ((matrix != 0) | (lows[0] > 0))
        are_outside = ((matrix < lows) | (matrix > highs)) & is_telling
        are_outside[1:] &= matrix != 0
        return np.vstack(
            [
                np.ones_like(is_missing).sum(0),
                is_missing.sum(0),
                is_telling.sum(0),
                are_outside.sum(1),
            ]
        )

    def faults(self, counts: np.ndarray) -> Iterator[str]:
        """Yields a message for each column that the counts show to be broken."""
        for index in np.flatnonzero((counts[1] > 2) | counts[3:].any(axis=0)).tolist():
            rows, missing, telling, far, very_far, rescaled, new = counts[:, index].tolist()
            name, usual = self.names[index], self._missing[index]
            is_required = usual <= _MOST_MISSING and name not in self._optional
            if is_required and is_over(missing, rows, 0.9, usual):
                yield (
                    f'The column "{name}" is missing in {missing / rows:.0%} of the rows, '
                    f"against {usual:.0%} in training."
                )
            elif (
                is_over(far, telling, 0.5, 0)
                or 0 < very_far == telling
                or (rescaled > 0.6 * max(telling, _FEWEST_FOR_A_SCALE) and new > 0.05 * telling)
            ):
                seen = self._train.columns[name].num_stats
                yield (
                    f'The column "{name}" is far outside anything seen. Training had {seen.min:g} '
                    f"to {seen.max:g}, mostly near {seen.median:g}. Is it in other units?"
                )


def _bounds(column: ColumnLayout, layout: Layout, train: Statistics) -> list[tuple[float, float]]:
    """Returns four ranges. Outside them a value is, in order: far; too far even as the only value;
    on another scale; and never seen in training."""
    seen, anything = train.columns[column.name].num_stats, (-math.inf, math.inf)
    low, high = seen.min, seen.max
    if column.type != "number" or not low < high:
        return [anything] * 4
    width, quantiles = width_of(low, high), train.quantiles(column.name)
    absurd = (low - ABSURD * width, high + ABSURD * width)
    if follows_the_calendar(column, layout, train):
        shrunk = max(absurd[0], low / 100) if low > 1e8 else absurd[0]  # Seconds for milliseconds.
        grown = min(absurd[1], high * 100) if low > 1e8 else absurd[1]
        return [(shrunk, grown), (shrunk, grown), anything, anything]

    def beyond(widths: float, factor: float) -> tuple[float, float]:
        lowest = low - widths * width
        return max(lowest, low / factor) if low > high / 100 > 0 else lowest, high + widths * width

    # In a long tail, such as that of payments, one huge value is real, and may be what matters.
    has_short_tails = high - low <= 4 * (quantiles[-2:][0] - quantiles[0])
    scale, positive = anything, [edge for edge in quantiles[:-1] if edge > 0]
    if low >= 0 and len(positive) > 2:
        typical = positive[len(positive) // 2]
        scale = min(typical / _OTHER_SCALE, positive[0]), max(typical * _OTHER_SCALE, positive[-1])
    return [
        beyond(FAR, 5),
        beyond(_FAR_ALONE, _FAR_ALONE) if has_short_tails else absurd,
        scale,
        (low or max(scale[0] / 3, 0), high),
    ]


def width_of(low: float, high: float) -> float:
    """Returns a range's width, widened if it is narrow and far from zero.

    Such a range, like a few days in epoch seconds, is likely to move on.
    """
    return max(high - low, max(-low, high) / 2 / FAR) or 1


def is_over(count: int, total: int, limit: float, usual: float) -> bool:
    """Returns whether `count / total` is above `limit`, and significantly above `usual`."""
    if count <= limit * total:
        return False
    share, usual = count / total, max(usual, USUAL_SHARE)
    # Chernoff's bound on the tail of the binomial distribution.
    pairs = ((share, usual), (1 - share, 1 - usual))
    return total * sum(p * math.log(p / q) for p, q in pairs if p) > -math.log(_CHANCE)


def follows_the_calendar(column: ColumnLayout, layout: Layout, train: Statistics) -> bool:
    """Returns whether new values are expected: the column is a time, or the split is by it."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name).lower()
    numbers = train.columns[column.name].num_stats
    is_a_quantity = re.search(r"(^|[^a-z])per[^a-z]|/", words) or numbers.min % 1 or numbers.max % 1
    is_named_so = bool(_CALENDAR_NAME.search(words)) and not is_a_quantity
    return is_named_so or column.name in (layout.split.time, *layout.split.by)


def misspellings(unknown: Collection[str], inputs: Collection[str]) -> Mapping[str, str]:
    """Maps each unknown name to the input that it probably misspells. x1 is no typo for x2."""
    by_plain = {_plain(name): name for name in inputs}
    found = {}
    for name in unknown:
        plain = _plain(name[:100])
        swapped = [plain[:n] + plain[n : n + 2][::-1] + plain[n + 2 :] for n in range(len(plain))]
        close = difflib.get_close_matches(plain, by_plain, 1, 0.75)
        for near in close or by_plain.keys() & swapped:
            if near == plain or re.sub(r"\d", "", near) != re.sub(r"\d", "", plain):
                found[name] = by_plain[near]
    return found


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
