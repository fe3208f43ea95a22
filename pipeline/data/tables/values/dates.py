"""Parses dates and times as people write them. Times with an offset become UTC."""

import contextlib
import itertools

import pyarrow as pa
import pyarrow.compute as pc

from trainer_module.data.dataset import ARROW_TYPES

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_ZONE = r"(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?"
_TIME = rf"(?P<time>(?:(?:T|,? +)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?{_ZONE})?)"
_YEAR_FIRST = r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
_ALWAYS_DAY_FIRST = r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})"
_DAY_FIRST = r"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/](?P<year>\d{4}|\d\d)"
_MONTH_FIRST = r"(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/](?P<year>\d{4}|\d\d)"
_WITH_NAMES = (
    rf"(?P<day>\d\d?)[- ](?P<month>{_MONTH})[- ](?P<year>\d{{4}}|\d\d)",
    rf"(?P<month>{_MONTH}) (?P<day>\d\d?),? (?P<year>\d{{4}})",
)
_MORE_FORMS = (
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    r"(?P<day>\d\d?)\. (?P<month>\d\d?)\. (?P<year>\d{4})",
    rf"{_WEEKDAY}(?P<day>\d\d?)(?:st|nd|rd|th|\.)? (?P<month>{_MONTH}),? (?P<year>\d{{4}})",
    rf"{_WEEKDAY}(?P<month>{_MONTH}) (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{{4}})",
    r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
)
_MONTH_ALONE = r"^((?:19|20)\d\d)[-/M](\d\d)$"
_QUARTERS = (r"^(?P<year>(?:19|20)\d\d)[- ]?Q{}$", r"^Q{}[- /](?P<year>(?:19|20)\d\d)$")
USUAL_LAST_YEAR = 2068
"""The latest year that two digits mean by default, as in POSIX."""


def parse_dates(
    texts: pa.Array, day_first: bool | None, last_year: int | None = None, for_keys: bool = False
) -> pa.Array:
    """Returns timestamps, with null for a text that is not a date or needs an unknown order.

    `for_keys` limits it to a fixed set of formats, because row keys must never change.
    """
    with contextlib.suppress(pa.ArrowInvalid):
        return texts.cast(ARROW_TYPES["datetime"])
    encoded = texts.dictionary_encode()
    distinct = encoded.dictionary if for_keys else with_first_days(encoded.dictionary)
    patterns = [_YEAR_FIRST, _ALWAYS_DAY_FIRST, *_WITH_NAMES]
    patterns += [] if day_first is None else [_DAY_FIRST if day_first else _MONTH_FIRST]
    parsed = pa.nulls(len(distinct), ARROW_TYPES["datetime"])
    for pattern in (*patterns, *(() if for_keys else _MORE_FORMS)):
        if parsed.null_count:
            parsed = pc.coalesce(parsed, _parse_as(distinct, pattern, last_year))
    return parsed.take(encoded.indices)


def in_the_calendar(times: pa.Array) -> pa.Array:
    """Replaces times outside the years 1 to 9999 by null. Databases store "infinity" there."""
    per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[times.type.unit]
    seconds = pc.divide(times.cast(pa.int64()), per_second)
    is_outside = pc.or_(pc.less(seconds, -62_135_596_800), pc.greater(seconds, 253_402_300_799))
    return pc.if_else(is_outside, None, times) if is_outside.true_count else times


def with_first_days(texts: pa.Array) -> pa.Array:
    """Replaces each month, such as 2024-03, or quarter, such as 2024Q1, by its first day."""
    if (pc.min(pc.binary_length(texts)).as_py() or 8) > 7:
        return texts
    texts = pc.replace_substring_regex(texts, _MONTH_ALONE, r"\1-\2-01")
    for quarter, pattern in itertools.product(range(4), _QUARTERS):
        first_day = rf"\1-{3 * quarter + 1:02}-01"
        texts = pc.replace_substring_regex(texts, pattern.format(quarter + 1), first_day)
    return texts


def two_digit_years(texts: pa.Array) -> list[int]:
    """Returns the years that the texts write with two digits, in their default centuries."""
    usual, later = (
        pc.coalesce(*(parse_dates(texts, order, last) for order in (True, False)))
        for last in (USUAL_LAST_YEAR, USUAL_LAST_YEAR + 400)
    )
    return sorted(pc.year(usual.filter(pc.not_equal(usual, later))).unique().to_pylist())


def day_first_of(texts: pa.Array) -> bool | None:
    """Returns whether more texts are dates with the day first, or None if it is a tie."""
    day_first, month_first = (_parse_as(texts, p).null_count for p in (_DAY_FIRST, _MONTH_FIRST))
    return None if day_first == month_first else day_first < month_first


def first_needing_order(texts: pa.Array) -> str | None:
    needing = texts.filter(pc.match_substring_regex(texts, f"(?i)^{_DAY_FIRST}{_TIME}$"))
    return next(iter(needing[:1].to_pylist()), None)


def _parse_as(texts: pa.Array, pattern: str, last_year: int | None = None) -> pa.Array:
    found = pc.extract_regex(texts, f"(?i)^{pattern}{_TIME}$")
    if found.null_count == len(found):
        return pa.nulls(len(found), ARROW_TYPES["datetime"])
    year, month, day, time = (pc.struct_field(found, n) for n in ("year", "month", "day", "time"))
    named = pc.index_in(pc.utf8_lower(pc.utf8_slice_codeunits(month, 0, 3)), pa.array(_MONTHS))
    month = pc.coalesce(pc.add(named, 1).cast(pa.string()), month)
    century = [str((last_year or USUAL_LAST_YEAR) - back) for back in range(100)]
    short = pc.index_in(year, pa.array([whole[2:] for whole in century]))
    year = pc.coalesce(pa.array(century).take(short), year)
    day = pc.utf8_lpad(day, 2, "0")
    iso = pc.binary_join_element_wise(year, pc.utf8_lpad(month, 2, "0"), day, "-")
    date = pc.strptime(iso, "%Y-%m-%d", "ms", error_is_null=True)
    # strptime rolls 30 February over into March.
    date = pc.if_else(pc.equal(pc.day(date), day.cast(pa.int64())), date, None)
    return pc.add(date, _time_of_day(time))


def _time_of_day(texts: pa.Array) -> pa.Array:
    found = pc.extract_regex(
        pc.utf8_lower(texts),
        r"(?:(?P<h>\d+):(?P<m>\d+):?(?P<s>[\d.]*) ?(?P<half>[ap]m)? ?(?:z|utc)?"
        r"(?:(?P<sign>[-+])(?P<oh>\d\d):?(?P<om>\d*))?)?$",
    )
    hour, minute, second, offset_hours, offset_minutes = (
        pc.utf8_lpad(pc.struct_field(found, name), 1, "0").cast(pa.float64()).to_numpy(False)
        for name in ("h", "m", "s", "oh", "om")
    )
    half, sign = (pc.struct_field(found, name).to_numpy(False) for name in ("half", "sign"))
    hour = hour + 12 * ((half == "pm") & (hour < 12)) - 12 * ((half == "am") & (hour == 12))
    offset = (60 * offset_hours + offset_minutes) * (1 - 2 * (sign == "-"))
    milliseconds = (1000 * (60 * (60 * hour + minute - offset) + second)).round()
    is_valid = (hour <= 24) & (minute < 60) & (second <= 60)
    return pa.array(milliseconds, mask=~is_valid).cast(pa.int64()).cast(pa.duration("ms"))
