"""Runs a query, for one span if it has span marks, and lists the spans.

sqlglot is slow to import, so it is imported inside the functions.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from datetime import UTC, datetime, timedelta

from headrace_common.durations import DAY, length_of
from headrace_common.errors import SettingError
from pipeline.data.sql.connection import Batches, Connection, QueryError
from pipeline.data.tables.values.cells import as_text, plain
from pipeline.workspace.config.data import Data

Span = Mapping[str, str]
"""Maps each span mark, such as YYYY, to its digits."""


def run_query(connection: Connection, query: str, span: Span | None = None) -> Batches:
    from pipeline.data.sql.marks import filled
    from pipeline.data.sql.syntax import without_ending

    query = without_ending(query, connection.dialect)
    return connection.batches(filled(query, span, connection.dialect) if span else query)


def spans_latest_first(connection: Connection, data: Data) -> list[Span]:
    from pipeline.data.sql.marks import marks_in

    marks = marks_in(data.query or "", connection.dialect)
    if not marks:
        if data.spans:
            raise SettingError(
                "data.spans", "needs {SPAN}, or {YYYY}, {MM} and {DD}, in the query."
            )
        return []
    if data.spans:
        found = set(_listed(connection, data.spans, marks))
    elif data.span_count and "SPAN" not in marks:
        found = _last_periods(marks, data.span_count)
    elif isinstance(data.window, str) and "SPAN" not in marks:
        # These are enough periods to cover the duration. `spans_in_window` drops the others.
        shortest = {1: 365, 2: 28}.get(len(marks), 1) * DAY
        found = _last_periods(marks, int(length_of(data.window) / shortest) + 4)
    else:
        raise SettingError("data.spans", "is required, with a query that lists the spans.")
    if not found:
        raise SettingError("data.spans", "its query returns no rows, so there is no span to read.")
    ordered = sorted(found, key=lambda digits: list(map(int, digits)), reverse=True)
    return [dict(zip(marks, digits, strict=True)) for digits in ordered]


def _listed(connection: Connection, query: str, marks: list[str]) -> Iterator[tuple[str, ...]]:
    try:
        with closing(run_query(connection, query)) as batches:
            names = {n for rows in batches for n in as_text(plain(rows[0])).drop_null().to_pylist()}
    except QueryError as error:
        raise SettingError("data.spans", error.problem) from None
    for name in names:
        numbers = re.findall(r"[0-9]+", name)
        if len(numbers) < len(marks) or not name[0].isdigit():
            problem = f'its query returns "{name}", which does not have the form {"-".join(marks)}.'
            raise SettingError("data.spans", problem)
        pairs = zip(marks, numbers, strict=False)
        yield tuple(number if mark == "SPAN" else number.zfill(2) for mark, number in pairs)


def _last_periods(marks: list[str], count: int) -> set[tuple[str, ...]]:
    """Returns the last `count` days, months or years that have ended, in UTC."""
    today, found = datetime.now(UTC).date(), set[tuple[str, ...]]()
    day = today
    while len(found) <= count and day.year > 1900:
        found.add(tuple(day.isoformat().split("-")[: len(marks)]))
        day -= timedelta(days=1)
    return found - {tuple(today.isoformat().split("-")[: len(marks)])}
