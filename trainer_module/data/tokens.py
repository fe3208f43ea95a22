"""Hashes categories and words, so that a model's files do not hold the data's own values."""

import re

import farmhash

BUCKETS = 2**63 - 1
_MARK = "#"
_MASK = re.compile(rf"{_MARK}\d{{9,19}}")


def masked(value: str) -> str:
    """Returns the value's hash. It equals `to_hash_bucket_fast`'s, unless the value has a NUL."""
    text = value.replace("\0", "\N{SYMBOL FOR NULL}")  # The library refuses that character.
    return f"{_MARK}{farmhash.fingerprint64(text) % BUCKETS}"


def is_masked(value: str) -> bool:
    return bool(_MASK.fullmatch(value))


def prefix_of(column: str) -> str:
    """Returns how the column's tokens start, without the line breaks that would split a token."""
    return re.sub(r"[\r\n]", " ", column) + f"={_MARK}"


def as_hashed(token: str) -> str:
    """Returns the hashed form of a plain token `column=value`."""
    column, equals, value = token.partition("=")
    return f"{column}={masked(value)}" if equals else token
