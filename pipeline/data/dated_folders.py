"""Recognises folders and files that are named by date, so that `init` can make them spans."""

import re
from collections.abc import Sequence

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_DATE = re.compile(
    rf"(?<!\d){_YEAR}(?:(?P<to_month>[-_./]|/month=){_MONTH}(?!\d)"
    rf"(?:(?P<to_day>[-_./]|/day=){_DAY}(?!\d))?|(?P<packed>\d{{4}}))?(?!\d)"
)


def span_pattern(names: Sequence[str]) -> str | None:
    """Returns the pattern, such as `{YYYY}-{MM}`, that these relative paths all follow.

    Returns None unless they follow one pattern and have at least two different dates.
    """
    patterns, dates = set(), set()
    for name in names:
        if not (found := _DATE.search(name)):
            return None
        marks = "{YYYY}{MM}{DD}" if found["packed"] else "{YYYY}"
        marks += f"{found['to_month']}{{MM}}" if found["to_month"] else ""
        marks += f"{found['to_day']}{{DD}}" if found["to_day"] else ""
        rest, slash, _ = name[found.end() :].partition("/")
        if marks == "{YYYY}" and not slash:  # Such as the file `IMG_2011.jpg`.
            return None
        patterns.add(name[: found.start()] + marks + rest)
        dates.add(found[0])
    return patterns.pop() if len(patterns) == 1 and len(dates) > 1 else None
