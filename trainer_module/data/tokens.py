"""The form in which a model and its version keep a category or a word: as a hash, not as itself."""

import re

import farmhash

BUCKETS = 2**63 - 1
_MARK = "#"
_MASK = re.compile(rf"{_MARK}\d{{9,19}}")


def masked(value: str) -> str:
    """TensorFlow's `to_hash_bucket_fast` gives the same number, unless the value has a NUL."""
    text = value.replace("\0", "\N{SYMBOL FOR NULL}")  # The library refuses that character.
    return f"{_MARK}{farmhash.fingerprint64(text) % BUCKETS}"


def is_masked(value: str) -> bool:
    return bool(_MASK.fullmatch(value))


def prefix_of(column: str) -> str:
    """What each of the column's tokens starts with. A vocabulary has one token to a line."""
    return re.sub(r"[\r\n]", " ", column) + f"={_MARK}"


def as_hashed(token: str) -> str:
    """A token `column=value`, which a vocabulary may hold as it is, in its hashed form."""
    column, equals, value = token.partition("=")
    return f"{column}={masked(value)}" if equals else token
