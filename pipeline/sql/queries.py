"""A query's text: its span marks, which become bound values, and the files that it names."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

from pipeline.config.data import Data
from pipeline.inputs.files import SPAN_DIGITS, SPAN_MARK
from pipeline.sql.connection import Batches, Connection, QueryError, Value
from pipeline.tables.cells import as_text, plain
from trainer_module.errors import SettingError

Span = Mapping[str, str]
"""The digits of each mark."""

_MARK = SPAN_MARK.pattern.replace("(", "(?:")
_TOKEN = re.compile(
    r"(?P<comment>--[^\n]*|/\*.*?\*/)|\"[^\"]*\""
    r"|(?:\bdate\s*)?'(?P<text>(?:[^']|'')*)'"
    rf"|(?P<bare>{_MARK}(?:-{_MARK})*)",
    re.DOTALL | re.IGNORECASE,
)


def run_query(connection: Connection, query: str, span: Span | None = None) -> Batches:
    values: dict[str, Value] = {}

    def bound(token: re.Match[str]) -> str:
        marked = token["bare"] or (token["text"] or "").replace("''", "'")
        if not span or not SPAN_MARK.search(marked):
            # Line numbers in the database's messages stay those of the user's text.
            return " " + "\n" * token[0].count("\n") if _is_remark(token) else token[0]
        name = f"span_{len(values)}"
        values[name] = _value(SPAN_MARK.sub(lambda m: span[m[1]], marked), bool(token["bare"]))
        return connection.placeholder(name, values[name])

    return connection.batches(_TOKEN.sub(bound, query).rstrip("; \t\r\n"), values)


def marks_in(query: str) -> list[str]:
    used = " ".join(token["bare"] or token["text"] or "" for token in _TOKEN.finditer(query))
    return [mark for mark in SPAN_DIGITS if f"{{{mark}}}" in used]


def texts_in(query: str) -> list[str]:
    """All that DuckDB could take for the name of a file."""
    quoted = (token["text"] or token[0].strip('"') for token in _TOKEN.finditer(query))
    return [text for text in (*quoted, *re.findall(r"[\w.]+", query)) if re.search(r"[.*]", text)]


def spans_latest_first(connection: Connection, data: Data) -> list[Span]:
    marks = marks_in(data.query or "")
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
    else:
        raise SettingError("data.spans", "is required, with a query that lists the spans.")
    if not found:
        raise SettingError("data.spans", "it gives no span.")
    ordered = sorted(found, key=lambda digits: list(map(int, digits)), reverse=True)
    return [dict(zip(marks, digits, strict=True)) for digits in ordered]


def _is_remark(token: re.Match[str]) -> bool:
    return bool(token["comment"]) and not token[0].startswith("/*+")


def _value(text: str, is_bare: bool) -> Value:
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return date.fromisoformat(text)
    return int(text) if is_bare and text.isdigit() else text


def _listed(connection: Connection, query: str, marks: list[str]) -> Iterator[tuple[str, ...]]:
    try:
        with closing(run_query(connection, query)) as batches:
            names = {n for rows in batches for n in as_text(plain(rows[0])).drop_null().to_pylist()}
    except QueryError as error:
        raise SettingError("data.spans", error.problem) from None
    for name in names:
        numbers = re.findall(r"\d+", name)
        if len(numbers) < len(marks) or not name[0].isdigit():
            raise SettingError("data.spans", f'it gives "{name}", which is no {"-".join(marks)}.')
        pairs = zip(marks, numbers, strict=False)
        yield tuple(number if mark == "SPAN" else number.zfill(2) for mark, number in pairs)


def _last_periods(marks: list[str], count: int) -> set[tuple[str, ...]]:
    """Those that have ended, in UTC."""
    today, found = datetime.now(UTC).date(), set[tuple[str, ...]]()
    day = today
    while len(found) <= count and day.year > 1900:
        found.add(tuple(day.isoformat().split("-")[: len(marks)]))
        day -= timedelta(days=1)
    return found - {tuple(today.isoformat().split("-")[: len(marks)])}
