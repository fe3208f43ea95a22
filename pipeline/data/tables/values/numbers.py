"""Parses numbers as people write them: 1,234.5, 1.234,5, $12, 12% and (12)."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_UNIT = r"(?:\p{Sc}|%|\b(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR)\b)"
_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"
_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_PLAIN_FRACTION = re.compile(r"-?[0-9]{1,20}\.[0-9]+")
_ONE_GROUP = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_LARGEST = 3e38  # Models compute in float32.


def parse_numbers(texts: pa.Array, decimal: str) -> pa.Array:
    """Returns float64 values, with null for every text that is not a finite number."""
    if decimal == ".":
        try:
            return finite(texts.cast(pa.float64()))
        except pa.ArrowInvalid:
            pass
    encoded = texts.dictionary_encode()
    bare = _without_decoration(encoded.dictionary)
    bare = pc.if_else(pc.match_substring_regex(bare, _pattern(decimal)), bare, None)
    digits = pc.replace_substring_regex(bare, rf"[^-\deE{decimal}]", "")
    return finite(pc.replace_substring(digits, ",", ".").cast(pa.float64())).take(encoded.indices)


def finite(numbers: pa.Array) -> pa.Array:
    return pc.if_else(pc.less(pc.abs(numbers), _LARGEST), numbers, None)


def are_codes(texts: pa.Array) -> pa.Array:
    """Marks the texts that would lose digits as numbers: 02134, or any with over 15 digits."""
    return pc.match_substring_regex(texts, r"^(?:0\d+|[-+]?\d{16,})$")


def look_like_codes(texts: pa.Array) -> pa.Array:
    """Marks what `are_codes` does, and also 038.9 or a long id that ends in .00.

    The two are separate because row keys depend on `are_codes`, which therefore cannot change.
    """
    others = pc.match_substring_regex(texts, r"^0\d+\.\d+$|^[-+]?\d{16,}[.,]0+$")
    return pc.or_(are_codes(texts), others)


def units_in(texts: pa.Array) -> list[str]:
    marked = texts.filter(pc.match_substring_regex(texts, r"[^-\d.,]"))
    found = pc.extract_regex(marked, f"(?P<unit>{_UNIT})").drop_null()
    return sorted({_SIGNS.get(unit, unit) for unit in found.field("unit").unique().to_pylist()})


def decimal_mark_of(texts: pa.Array) -> str | None:
    """Returns the decimal mark under which more texts are numbers, or None if it is a tie."""
    marked = texts.filter(pc.match_substring_regex(texts, "[.,]"))
    # Of a column in which no value has a comma, a few values say as much as all.
    if not pc.match_substring(marked, ",").true_count:
        marked = marked[:200]
        some = marked.to_pylist()
        if all(map(_PLAIN_FRACTION.fullmatch, some)):  # The usual case, without Arrow's patterns.
            return None if all(map(_ONE_GROUP.fullmatch, some)) else "."
    with_point, with_comma = (parse_numbers(marked, mark).null_count for mark in ".,")
    return None if with_point == with_comma else "." if with_point < with_comma else ","


def first_ambiguous(texts: pa.Array) -> str | None:
    """Returns the first text, such as 1,234, whose value depends on the decimal mark."""
    texts = texts.filter(pc.match_substring(texts, ","))
    differs = pc.not_equal(parse_numbers(texts, "."), parse_numbers(texts, ","))
    return next(iter(texts.filter(differs)[:1].to_pylist()), None)


def first_grouped_by_points(texts: pa.Array, is_likely: bool) -> str | None:
    """Returns a text whose point may group thousands, such as 1.200 in a column that has 950.

    A writer that pads to three decimals would have written 950.000.
    """
    texts = _without_decoration(texts)
    pointed = texts.filter(pc.match_substring(texts, "."))
    is_grouped = pc.match_substring_regex(pointed, r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
    if not len(pointed) or is_grouped.false_count:
        return None
    has_whole = pc.match_substring_regex(texts, r"^[-+]?[1-9]\d{0,2}$").true_count
    is_padded = pc.ends_with(pointed, "0").true_count
    is_in_doubt = (has_whole or is_padded) if is_likely else has_whole and is_padded
    return pointed[0].as_py() if is_in_doubt else None


def _without_decoration(texts: pa.Array) -> pa.Array:
    for pattern, replacement in (
        (r"^\((.*)\)$", r"-\1"),
        (r"\x{2212}", "-"),
        (rf"^([-+]?){_UNIT}{_SPACE}?", r"\1"),
        (rf"{_SPACE}?{_UNIT}$", ""),
    ):
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _pattern(decimal: str) -> str:
    grouping = rf"(?:[{',' if decimal == '.' else '.'}'\x{{2019}}]|{_SPACE})"
    grouped = rf"[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+|[1-9]\d?(?:{grouping}\d\d)+{grouping}\d{{3}}"
    return rf"^[-+]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?$"
