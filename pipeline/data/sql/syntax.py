"""Parses a query with sqlglot. Edits go into the user's own text, which is never regenerated."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokens import Token, TokenType

from pipeline.data.sql.connection import QueryError

QUOTED = (
    TokenType.STRING,
    TokenType.BYTE_STRING,
    TokenType.HEREDOC_STRING,
    TokenType.IDENTIFIER,
    TokenType.NATIONAL_STRING,
    TokenType.RAW_STRING,
    TokenType.UNICODE_STRING,
)

# It warns of syntax that it does not know, which is for the database to judge.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class Edit(NamedTuple):
    """Replaces `query[start:end]`."""

    start: int
    end: int
    text: str


def tokens_of(query: str, dialect: str) -> list[Token]:
    """Returns the tokens, without comments. A token's `end` is the index of its last character."""
    # SQLite lets the end of the text close a comment.
    for ending in ("", "*/") if dialect == "sqlite" else ("",):
        try:
            return sqlglot.tokenize(query + ending, dialect)
        except SqlglotError as error:
            cause = error.__cause__ or error
    raise QueryError(f"a quote or a comment is not closed ({cause}).")


def tree_of(query: str, dialect: str) -> exp.Expr | None:
    """Returns the syntax tree, or None if sqlglot cannot parse it. The database still may."""
    try:
        return sqlglot.parse_one(query, dialect)
    except (SqlglotError, RecursionError):
        return None


def edited(query: str, edits: Iterable[Edit]) -> str:
    """Applies the edits, keeping line numbers the same so that the database's messages fit."""
    for start, end, text in sorted(edits, reverse=True):
        lost_lines = query.count("\n", start, end) - text.count("\n")
        query = query[:start] + text + "\n" * lost_lines + query[end:]
    return query


def without_ending(query: str, dialect: str) -> str:
    """Strips trailing semicolons and comments, so that the query can be used as a subquery."""
    ends = [t.end + 1 for t in tokens_of(query, dialect) if t.token_type != TokenType.SEMICOLON]
    if not ends:
        raise QueryError("it must be one SELECT.")
    return query[: ends[-1]]


def quoted_name(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql("duckdb")


def quoted_text(text: str) -> str:
    return exp.Literal.string(text).sql("duckdb")
