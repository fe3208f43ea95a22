"""Detects a span that has unusually many duplicate rows, or is a copy of another span."""

import math
from collections.abc import Iterable, Sequence

from pipeline.data.validation.profiles import Profile, highest_usual

_LEAST_RISE = 1.25
_FEWEST_DISTINCT_ROWS = 20


def duplicates_fault(profile: Profile, references: Sequence[Profile]) -> str | None:
    own, others = profile.repeats, [reference.repeats for reference in references]
    # Rows meet by chance more often in a larger span, at most in proportion to its size.
    expected = highest_usual(o.extra_copies * max(own.rows / o.rows, 1) for o in others)
    largest = max(other.rows for other in others)
    expected += own.rows / largest**2
    chance = 5 * math.sqrt((expected + 1 / own.distinct) / own.distinct)
    has_jumped = 1 + own.extra_copies > _LEAST_RISE * (1 + expected) + chance
    # Where rows always repeat, a second copy of everything shows only in this way.
    is_multiplied = own.distinct >= _FEWEST_DISTINCT_ROWS and own.common_factor > highest_usual(
        other.common_factor for other in others
    )
    if not (has_jumped or is_multiplied):
        return None
    usual = highest_usual(1 - other.distinct / other.rows for other in others)
    return (
        f"Duplicates are {1 - own.distinct / own.rows:.0%} of {profile.span}; {usual:.0%} is usual."
    )


def copy_fault(profile: Profile, others: Iterable[Profile]) -> str | None:
    if profile.repeats.distinct >= _FEWEST_DISTINCT_ROWS:
        for other in others:
            if other.repeats == profile.repeats:
                return f"There are only duplicates in {profile.span}: a copy of {other.span}."
    return None
