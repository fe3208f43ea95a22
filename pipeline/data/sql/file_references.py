"""Finds the files that a DuckDB query reads, and what it does with their columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import PurePosixPath

from sqlglot import exp
from sqlglot.tokens import Token, TokenType

from pipeline.data.sql.syntax import QUOTED, quoted_text, tokens_of, tree_of

_SUFFIX = re.compile(r"\.(?:(csv|tsv)|(json|jsonl|ndjson)|(xlsx))(?:\.(?:gz|zst))?$", re.IGNORECASE)
_READER = re.compile(r"read_(csv|json|ndjson)(?:_auto)?", re.IGNORECASE)
_DEPTHS = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}
_USES_UNNAMED_COLUMNS = (
    exp.Columns,
    exp.Distinct,
    exp.Pivot,
    exp.PositionalColumn,
    exp.SetOperation,
    exp.Summarize,
)
_ORDERS = (exp.Between, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Max, exp.Min, exp.Ordered)
_TAKES_TEXT = re.compile(
    r"(try_)?strptime|str_?to_?(date|time)|replace|translate|regexp\w+|i?like|[lr]?trim|substring"
    r"|left|right|split\w*|length|lower|upper|(starts|ends)_?with"
)


@dataclass(frozen=True)
class FileReference:
    """A file's name, or a call such as `read_csv(…)`, that stands at `query[start:end]`."""

    start: int
    end: int
    format: str
    """One of csv, json, ndjson and xlsx."""
    arguments: str
    """The SQL text of the arguments to DuckDB's `read_<format>`."""
    pattern: str | None
    """The path or glob, unless the query gives a list or options."""
    alias: str | None = None
    """The name that DuckDB would give the table, if the query gives none."""
    words: frozenset[str] = frozenset()
    """The options and the columns that the call names, in lower case."""


@dataclass(frozen=True)
class ColumnUses:
    """The columns that a query computes with, and does not just return, by lower-case name."""

    named: frozenset[str] | None = None
    """All such columns, or None if the query may use any, as UNION and ORDER BY 2 do."""
    as_text: frozenset[str] = frozenset()
    """The columns that it passes to a string function, for example to parse them itself."""
    cast: frozenset[str] = frozenset()
    ordered: frozenset[str] = frozenset()
    """The columns whose order it relies on, as `<` and `max` do."""

    def computes_with(self, name: str) -> bool:
        return self.named is None or name.lower() in self.named


def references_in(query: str) -> tuple[list[FileReference], ColumnUses]:
    tokens = tokens_of(query, "duckdb")
    tree = tree_of(query, "duckdb")
    names = _names(tree) if tree else _names_after_from(tokens)
    found = list(_calls(query, tokens))
    for start, end, name, has_alias in names:
        if suffix := _SUFFIX.search(name):
            kind = "csv" if suffix[1] else "json" if suffix[2] else "xlsx"
            is_glob = re.search(r"[*?\[]", name)
            stem = name if is_glob else PurePosixPath(name).name.lstrip(".").partition(".")[0]
            alias = None if has_alias else stem
            found.append(FileReference(start, end, kind, quoted_text(name), name, alias))
    return found, _uses(tree) if tree else ColumnUses()


def texts_in(query: str) -> list[str]:
    """Returns every string in the query that DuckDB could take for the name of a file."""
    quoted = (token.text for token in tokens_of(query, "duckdb") if token.token_type in QUOTED)
    return [text for text in (*quoted, *re.findall(r"[\w.]+", query)) if re.search(r"[.*]", text)]


def _names(tree: exp.Expr) -> Iterator[tuple[int, int, str, bool]]:
    """Yields each table's start and end in the query, its name, and whether it has an alias."""
    for table in tree.find_all(exp.Table):
        parts = table.parts
        if parts and all(isinstance(p, exp.Identifier) and "start" in p.meta for p in parts):
            name = ".".join(part.name for part in parts)
            yield parts[0].meta["start"], parts[-1].meta["end"] + 1, name, bool(table.alias)


def _names_after_from(tokens: list[Token]) -> Iterator[tuple[int, int, str, bool]]:
    """Does what `_names` does from tokens alone, for a query that sqlglot cannot parse."""
    for before, token in pairwise(tokens):
        if before.token_type in (TokenType.FROM, TokenType.JOIN) and token.token_type in QUOTED:
            yield token.start, token.end + 1, token.text, True


def _calls(query: str, tokens: list[Token]) -> Iterator[FileReference]:
    for index, (token, after) in enumerate(pairwise(tokens)):
        if not ((reader := _READER.fullmatch(token.text)) and after.text == "("):
            continue
        depths = list(accumulate(_DEPTHS.get(t.token_type, 0) for t in tokens[index + 1 :]))
        if 0 not in depths or not (inner := tokens[index + 2 : index + 1 + depths.index(0)]):
            continue
        yield FileReference(
            token.start,
            tokens[index + 2 + len(inner)].end + 1,
            reader[1].lower(),
            query[inner[0].start : inner[-1].end + 1],
            inner[0].text if len(inner) == 1 and inner[0].token_type in QUOTED else None,
            words=frozenset(part.text.lower() for part in inner),
        )


def _uses(tree: exp.Expr) -> ColumnUses:
    named, as_text, cast, ordered = (set[str]() for _ in range(4))
    for identifier in tree.find_all(exp.Identifier):
        name, column = identifier.name.lower(), identifier.parent
        user = column.parent if isinstance(column, exp.Column) else column
        if user is not tree or not isinstance(tree, exp.Select):
            named.add(name)
        if isinstance(user, exp.Cast):
            cast.add(name)
        elif isinstance(user, _ORDERS):
            ordered.add(name)
        elif user and user.this is column and _TAKES_TEXT.fullmatch(user.key):
            as_text.add(name)
        elif isinstance(user, exp.Anonymous) and _TAKES_TEXT.fullmatch(user.name.lower()):
            as_text.update([name] if user.expressions[0] is column else [])
    is_open = any(map(_uses_unnamed_columns, tree.walk()))
    return ColumnUses(
        None if is_open else frozenset(named),
        frozenset(as_text),
        frozenset(cast),
        frozenset(ordered),
    )


def _uses_unnamed_columns(node: exp.Expr) -> bool:
    is_sorted_by = isinstance(node.parent, exp.Ordered | exp.Group)
    return (
        isinstance(node, _USES_UNNAMED_COLUMNS)
        or (is_sorted_by and (node.is_int or node.name.lower() in ("all", "*")))
        or (isinstance(node, exp.Group) and bool(node.args.get("all")))
        or (isinstance(node, exp.Join) and node.method == "NATURAL")
        or (isinstance(node, exp.TableAlias) and bool(node.columns))
    )
