"""Fills in a query's span marks, such as `{YYYY}`. Only digits are inserted, so no SQL can be.

A whole date needs care. Where it is compared with a column, it is written as a quoted string, which
every database converts to the column's type: a date, a timestamp or text. Anywhere else it is a
DATE. Days or months that the query adds to it are added here, because SQLite has no dates, and
would take `'2031-05-01' + 1` for 2032.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date

from dateutil.relativedelta import relativedelta
from sqlglot import exp
from sqlglot.tokens import Token, TokenType

from pipeline.data.files import SPAN_DIGITS, SPAN_MARK
from pipeline.data.sql.connection import QueryError
from pipeline.data.sql.syntax import QUOTED, Edit, edited, tokens_of, tree_of

_MARK = rf"\{{(?:{'|'.join(SPAN_DIGITS)})\}}"
_DATE = re.compile(r"\{YYYY\}-(?:\{MM\}|\d\d)-(?:\{DD\}|\d\d)(?!\w)")
_JOINED_MARKS = re.compile(rf"{_MARK}(?:-{_MARK})+")
_STEP = re.compile(
    r"([-+]) (?:(\d{1,6})|interval (-?\d{1,6}) +(day|week|month|year)s?)", re.IGNORECASE
)
_BINDS_TIGHTER = ("*", "/", "//", "%", "^", "::", "||")
_PLACES_OF_TEXT = (
    exp.Predicate,
    exp.Cast,
    exp.Concat,
    exp.DPipe,
    exp.Replace,
    exp.StrToDate,
    exp.StrToTime,
    exp.Substring,
)
_KEEPS_A_DATE = (exp.Paren, exp.Date, exp.Datetime, exp.TsOrDsToDate)


@dataclass(frozen=True)
class _Period:
    """A date, or another text such as `{YYYY}-{MM}`, that stands at `query[start:end]`."""

    start: int
    end: int
    text: str
    with_steps: Edit
    """The edit that replaces it, and any days or months added to it, by one quoted string."""
    is_date: bool = False


def marks_in(query: str, dialect: str) -> list[str]:
    """Returns the span marks that the query uses outside its comments."""
    used = set[str]()
    for token in tokens_of(query, dialect):
        if token.token_type in QUOTED:
            used.update(SPAN_MARK.findall(query, token.start, token.end + 1))
        elif mark := SPAN_MARK.match(query, token.start):
            used.add(mark[1])
    return [mark for mark in SPAN_DIGITS if mark in used]


def filled(query: str, span: Mapping[str, str], dialect: str) -> str:
    """Returns the query for one span. `span` maps each mark to its digits."""
    found = list(_places(query, span, dialect))
    edits = [place for place in found if isinstance(place, Edit)]
    periods = {f"headrace mark {n}": p for n, p in enumerate(found) if isinstance(p, _Period)}
    # To see what surrounds each period, the query is parsed with a name in its place.
    named = (period.with_steps._replace(text=f"'{name}'") for name, period in periods.items())
    tree = tree_of(edited(query, [*edits, *named]), dialect) if periods else None
    nodes = {node.name: node for node in tree.find_all(exp.Literal)} if tree else {}
    for name, period in periods.items():
        if dialect == "sqlite":
            _refuse_as_a_number(nodes.get(name))
            edits.append(period.with_steps)
        elif period.is_date and not isinstance(_user_of(nodes.get(name)), _PLACES_OF_TEXT):
            edits.append(Edit(period.start, period.end, f"(date '{period.text}')"))
        else:
            edits.append(period.with_steps)
    return edited(query, edits)


def _places(query: str, span: Mapping[str, str], dialect: str) -> Iterator[Edit | _Period]:
    def digits(text: str) -> str:
        return SPAN_MARK.sub(lambda mark: span[mark[1]], text)

    tokens, done = tokens_of(query, dialect), 0
    for index, token in enumerate(tokens):
        start, end, before = token.start, token.end + 1, tokens[index - 1]
        is_quoted = token.token_type in QUOTED
        if start < done or not (
            SPAN_MARK.search(query, start, end) if is_quoted else SPAN_MARK.match(query, start)
        ):
            continue
        marked = None
        if not is_quoted:
            joined = _DATE.match(query, start) or _JOINED_MARKS.match(query, start)
            if joined and not query[:start].endswith("_"):
                marked, end = joined[0], joined.end()
            else:
                end = query.index("}", start) + 1
        elif token.token_type == TokenType.STRING and _DATE.fullmatch(token.text):
            marked = token.text
            if before.token_type == TokenType.DATE and dialect == "sqlite":
                start, before = before.start, tokens[index - 2]
            elif re.fullmatch(r"date\w*|timestamp\w*|zone", before.text, re.IGNORECASE):
                marked = None  # The query gives it a type.
        done = end
        if marked and _DATE.fullmatch(marked):
            after = [] if before.text in ("+", "-", *_BINDS_TIGHTER) else tokens[index:]
            steps = _with_steps(start, end, digits(marked), [t for t in after if t.start >= end])
            yield _Period(start, end, digits(marked), steps, is_date=True)
        elif marked:
            yield _Period(start, end, digits(marked), Edit(start, end, f"'{digits(marked)}'"))
        elif token.token_type == TokenType.STRING and token.text.startswith("{YYYY}-"):
            text = digits(query[start:end])
            yield _Period(start, end, text, Edit(start, end, text))
        else:
            yield Edit(start, end, digits(query[start:end]))


def _with_steps(start: int, end: int, text: str, after: list[Token]) -> Edit:
    """Returns an edit that folds each following `+ 1` or `- interval '2 months'` into the date."""
    try:
        day = date.fromisoformat(text)
        while step := _first_step(after):
            count, offset = step
            day, end, after = day + offset, after[count - 1].end + 1, after[count:]
    except (ValueError, OverflowError):
        raise QueryError(f"for one span it has {text}, which gives no date.") from None
    return Edit(start, end, f"'{day}'")


def _first_step(tokens: list[Token]) -> tuple[int, relativedelta] | None:
    """Parses a leading `+ 1` or interval. Returns its number of tokens, and what it adds."""
    for count in range(2, min(len(tokens), 4) + 1):
        step = _STEP.fullmatch(" ".join(token.text for token in tokens[:count]))
        if step and not any(token.text in _BINDS_TIGHTER for token in tokens[count : count + 1]):
            sign, days, number, unit = step.groups()
            amount = int(days or number) * (-1 if sign == "-" else 1)
            return count, relativedelta(**{f"{(unit or 'day').lower()}s": amount})
    return None


def _user_of(node: exp.Expr | None, through: tuple[type, ...] = (exp.Paren,)) -> exp.Expr | None:
    """Returns the operator or function that takes this value."""
    while node and isinstance(node.parent, through):
        node = node.parent
    return node.parent if node else None


def _refuse_as_a_number(node: exp.Expr | None) -> None:
    user = _user_of(node, _KEEPS_A_DATE)
    is_cast = isinstance(user, exp.Cast) and user.to.is_type(*exp.DataType.TEMPORAL_TYPES)
    if is_cast or isinstance(user, exp.Add | exp.Sub):
        raise QueryError(
            "SQLite has no dates, and would take the span's date for the number of its year here. "
            "Write {YYYY}-{MM}-{DD} + 1, or use its functions: date({YYYY}-{MM}-{DD}, '+1 day')."
        )
