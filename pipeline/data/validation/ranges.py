"""Detects numbers that are far outside anything seen, as they are after a change of units.

Only percentiles are compared, so outliers have no effect.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from pipeline.data.validation.profiles import Numbers, Profile

_FEWEST_VALUES = 5
_LEAST_FACTOR = 7
_LEAST_FACTOR_OF_FEW_VALUES = 50
_FAHRENHEIT = ((1.8, 32.0), (1 / 1.8, -32 / 1.8))
"""The factor and the offset, from Celsius and back."""


def range_fault(name: str, profile: Profile, references: Sequence[Profile]) -> str | None:
    """Returns a message if the column is far from its range in the references, or else None.

    The references must be ordered so that the last is the nearest in time.
    """
    own = profile.numbers.get(name)
    if not own or own.count < _FEWEST_VALUES or _is_like_the_nearest(name, own, references):
        return None
    seen = [r.numbers[name] for r in references if name in r.numbers]
    if sum(span.count for span in seen) < _FEWEST_VALUES:
        return None
    is_counter = moves_on([*seen, own])
    if not _is_rescaled(own, seen, is_counter) and (
        is_counter or not (_is_far_off(own, seen) or _is_converted(own, seen))
    ):
        return None
    before = _range(min(s.low for s in seen), max(s.high for s in seen), seen)
    return (
        f'The column "{name}" is far outside anything seen in {profile.span}: mostly '
        f"{_range(own.low, own.high, [own])}, against {before}. Is it in other units?"
    )


def moves_on(spans: Sequence[Numbers]) -> bool:
    """Returns whether a column is a counter, like an id. The last span is the one under review."""
    *earlier, own = spans
    if own.are_sorted and all(span.are_sorted or span.count < 20 for span in earlier[-3:]):
        return True
    if all(s.are_whole and s.distinct == s.count > max(20, s.width / 3) for s in spans[-2:]):
        return True
    steps = [later.low > before.high for before, later in pairwise(spans[-4:])]
    return len(steps) > 1 and all(steps)


def _is_like_the_nearest(name: str, own: Numbers, references: Sequence[Profile]) -> bool:
    """A shortcut: a span like the nearest one passes every rule, so the rest can be skipped."""
    last = references[-1].numbers.get(name) if references else None
    if not (last and last.low <= own.median <= last.high):
        return False
    if own.nonzero < _FEWEST_VALUES:
        return True
    factor = own.magnitudes[1] / last.magnitudes[1] if last.nonzero else 0
    return 1 / _LEAST_FACTOR < factor < _LEAST_FACTOR


def _is_rescaled(own: Numbers, seen: Sequence[Numbers], is_counter: bool) -> bool:
    """Returns whether small, typical and large values, and the spread, all grew or all shrank."""
    seen = [span for span in seen if span.nonzero]
    nonzero = sum(span.nonzero for span in seen)
    if min(own.nonzero, nonzero) < _FEWEST_VALUES:
        return False
    varies = any(span.width for span in seen)
    if not varies and len(seen) < _FEWEST_VALUES:
        return False
    has_few_values = max(span.distinct for span in seen) < _FEWEST_VALUES
    least = math.log(_LEAST_FACTOR_OF_FEW_VALUES if has_few_values else _LEAST_FACTOR)
    # The median of a few values from a heavy tail moves far by chance.
    deviation = max(math.log(s.magnitudes[2] / s.magnitudes[0]) for s in (own, seen[-1])) / 2.56
    least = max(least, 5 * deviation * math.sqrt(1 / own.nonzero + 1 / nonzero))

    def spread(span: Numbers) -> float:
        """Returns the width, adjusted for counters, whose width grows with the rows, and for
        columns of mostly zeros, whose percentiles miss the other values."""
        width = max(span.width, span.magnitudes[1] if span.nonzero < span.count / 2 else 0)
        return width / span.count if is_counter else width

    spreads = [spread(span) for span in seen if spread(span)] if own.width else []
    for direction in (1, -1):
        small, typical, large = (
            min(direction * math.log(own.magnitudes[i] / span.magnitudes[i]) for span in seen)
            for i in range(3)
        )
        has_spread = all(direction * math.log(spread(own) / other) > 1 for other in spreads)
        # A column that has come to rest near 0, as rain does in a dry month, has kept its units.
        is_at_rest = varies and not own.width and direction < 0
        if has_spread and not is_at_rest and min(typical, large) > least and small > math.log(2):
            return True
    return False


def _is_far_off(own: Numbers, seen: Sequence[Numbers]) -> bool:
    """Returns whether the median is many widths away from the range that was seen."""
    low, high = min(span.low for span in seen), max(span.high for span in seen)
    if not any(span.high > span.low for span in seen):
        return False
    nearest = min(max(own.median, low), high)
    distance = abs(own.median - nearest)
    # Few spans show little of the seasons. A step that is small beside the value is time passing.
    widths = 3 + 8 / len(seen)
    is_large = distance > max(abs(nearest), abs(own.median)) / 3
    return is_large and distance > widths * (high - low) and distance > own.width / 2


def _is_converted(own: Numbers, seen: Sequence[Numbers]) -> bool:
    """Returns whether the column has moved to just where a change of units would take it."""
    last = seen[-1]
    if min(own.distinct, last.distinct) < 10 or not (own.width and last.width):
        return False
    medians = [span.median for span in seen]
    if min(medians) <= own.median <= max(medians):
        return False
    if own.low <= last.high and last.low <= own.high:
        return False
    leap = abs(own.median - last.median)
    for factor, offset in _FAHRENHEIT if leap > 1.25 * last.width else ():
        for span in filter(lambda span: span.width, seen):
            misfit = abs((own.median - offset) / factor - span.median)
            is_stretched = abs(math.log(own.width / span.width / factor)) < math.log(1.55)
            if is_stretched and misfit < min(0.75 * span.width, leap / 4):
                return True
    # A plain factor, such as pounds for kilograms, is told from a season only in a steady column.
    is_steady = max(medians) - min(medians) < last.width / 4
    is_long = len(seen) > 2 or last.count > 1_000
    if not (is_steady and is_long and own.median * last.median > 0):
        return False
    factor, stretch = own.median / last.median, own.width / last.width
    return abs(math.log(factor)) > math.log(1.5) and abs(math.log(stretch / factor)) < 0.2


def _range(low: float, high: float, spans: Sequence[Numbers]) -> str:
    if low == high:
        low, high = min(s.quantiles[0] for s in spans), max(s.quantiles[-1] for s in spans)
    return f"{low:,.6g} to {high:,.6g}" if low < high else f"{low:,.6g}"
