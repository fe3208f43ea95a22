"""Parses quantities that are not plain numbers: 12.5 kg, times of day, and durations."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.workspace.records.layout import Clock

_FEWEST_VALUES = 11
"""A column with fewer distinct values than this is better read as a category."""
_WITH_A_SUFFIX = (
    r"^[-+]?(?:\d{1,3}(?:[\pZ']\d{3})+(?:[.,]\d+)?|[\d.,]*\d)"
    r"(?P<space>[ \x{a0}]?)(?P<suffix>[\pL°][\pL°/²³]{0,9})$"
)
_CLOCK = (
    r"(?i)^(?P<sign>-?)(?:(?P<days>\d+)(?: days?,? \+?|\.|d ))?(?P<first>\d+):(?P<second>[0-5]\d)"
    r"(?::(?P<third>[0-5]\d))?(?:[.,](?P<fraction>\d+))?(?:[ \x{202f}]?(?P<half>[ap])\.?m\.?)?"
    r"(?:Z|[-+]\d\d(?::?\d\d)?)?$"
)
_UNITS = {
    "w|weeks?": 7 * 86_400,
    "d|days?": 86_400,
    "h|hrs?|hours?": 3_600,
    "m|mins?|minutes?": 60,
    "s|secs?|seconds?": 1,
    "ms": 0.001,
}
_IN_UNITS = "(?i)^P?{}$".format(
    "".join(rf"T?(?:(?P<u{n}>\d+(?:\.\d+)?) ?(?:{unit}),? ?)?" for n, unit in enumerate(_UNITS))
)
_NO_DURATION = r"^\D*$|^P[^T]*M|^P\d+[HS]|^T?\d+[A-Z]$"
"""In ISO 8601, an M before the T is a month. Digits and one capital are a code."""


def notation_of(texts: pa.Array, is_number: bool = False) -> dict[str, Any]:
    """Returns the `suffix` or `clock` field for a `ColumnLayout`, if nine in ten texts have one."""
    if not pc.match_substring_regex(texts[:200], r"^[-+P]?T?[\d.,']+[:\pL°\pZ]").true_count:
        return {}
    if not is_number and len(texts.unique()) < _FEWEST_VALUES:
        return {}
    if len(suffixes := suffixes_in(texts)) == 1:
        return {"suffix": next(iter(suffixes))}
    if parse_seconds(texts, "h:mm").null_count > len(texts) / 10:
        return {}
    # Race times leave out the hours, as in 59:10 beside 1:02:03. Times of day leave out seconds.
    is_race = all(
        pc.match_substring_regex(texts, pattern).true_count
        for pattern in (r"^(?:2[5-9]|[3-5]\d):\d\d$", r"^\d+:\d\d:\d\d")
    )
    return {"clock": "m:ss" if is_race else "h:mm"}


def suffixes_in(texts: pa.Array) -> dict[str, int]:
    """Counts the units after the numbers, if nine in ten have one. Codes such as 12A have none."""
    found = pc.extract_regex(texts, _WITH_A_SUFFIX).drop_null()
    if len(found) < 0.9 * len(texts) or pc.match_substring_regex(texts, r"^0\d").true_count:
        return {}
    is_code = pc.match_substring_regex(texts, r"^\d+[A-Z]+$")
    if is_code.true_count == len(found):
        return {}
    counts = found.field("suffix").value_counts().to_pylist()
    return {entry["values"]: entry["counts"] for entry in counts}


def without_suffix(texts: pa.Array, suffix: str | None) -> pa.Array:
    if not suffix:
        return texts
    return pc.replace_substring_regex(texts, rf"(\d)[ \x{{a0}}]?\Q{suffix}\E$", r"\1")


def parse_seconds(texts: pa.Array, clock: Clock) -> pa.Array:
    """Returns seconds, with null for each text that is neither a time of day nor a duration."""
    encoded = texts.dictionary_encode()
    distinct = encoded.dictionary
    seconds = pc.coalesce(_on_a_clock(distinct, clock), _in_units(distinct))
    return seconds.take(encoded.indices)


def _on_a_clock(texts: pa.Array, clock: Clock) -> pa.Array:
    found = pc.extract_regex(texts, _CLOCK)
    days, first, second, third = (_part(found, n) for n in ("days", "first", "second", "third"))
    fraction, half, sign = (_text(found, name) for name in ("fraction", "half", "sign"))
    fraction = pc.binary_join_element_wise("0.", fraction, "0", "").cast(pa.float64()).to_numpy()
    half, sign = pc.utf8_lower(half).to_numpy(False), np.where(sign.to_numpy(False) == "-", -1, 1)
    first = first + 12 * ((half == "p") & (first < 12)) - 12 * ((half == "a") & (first == 12))
    has_no_hours = np.isnan(third) & (half == "") & ((clock == "m:ss") | (fraction > 0))
    minutes = 60 * first + second
    seconds = np.where(has_no_hours, minutes, 60 * minutes + np.nan_to_num(third)) + fraction
    # Python writes an hour back as "-1 day, 23:00:00".
    seconds = np.where(np.isnan(days), sign * seconds, sign * 86_400 * days + seconds)
    return pa.array(seconds, mask=np.isnan(seconds))


def _in_units(texts: pa.Array) -> pa.Array:
    found = pc.extract_regex(texts, _IN_UNITS)
    parts = [np.nan_to_num(_part(found, f"u{n}")) for n in range(len(_UNITS))]
    is_other = pc.or_(found.is_null(), pc.match_substring_regex(texts, _NO_DURATION))
    return pa.array(np.dot(list(_UNITS.values()), parts), mask=is_other.to_numpy(False))


def _text(found: pa.Array, name: str) -> pa.Array:
    return pc.struct_field(found, name).fill_null("")


def _part(found: pa.Array, name: str) -> np.ndarray:
    """Returns one group of the matches as numbers, with NaN where it is absent."""
    digits = _text(found, name)
    return pc.if_else(pc.equal(digits, ""), None, digits).cast(pa.float64()).to_numpy(False)
