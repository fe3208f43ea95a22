"""Finds calendar columns, such as a month or a week, whose values change with every span."""

import re
from collections.abc import Sequence

from pipeline.data.validation.profiles import Categories, Numbers, Profile
from trainer_module.data.dataset import Column
from trainer_module.data.tokens import is_masked

# English, German, French, Spanish, Portuguese, Italian and Dutch.
_UNITS = re.compile(
    r"year|yr|season|quarter|qtr|month|mnth|mon|week|wk|(week|work|working|holi)?day|weekend|dow|doy"
    r"|dayof(week|month|year)|weekofyear|hour|hr|jahr|jahreszeit|quartal|monat|woche|kw|(wochen)?tag"
    r"|stunde|ann[ée]e|saison|trimestre|mois|semaine|jour|heure|a[ñn]o|estaci[óo]n|m[eê]s|semana"
    r"|d[ií]a|hora|anno|stagione|mese|settimana|giorno|jaar|seizoen|kwartaal|maand|(week)?dag"
)
_DATE_LIKE = re.compile(
    r"(fy ?)?(19|20)\d\d([-/ _.]?[qwmh]?\d\d?){0,2}|([qh]\d|\d\d?)[-/ _.](19|20)\d\d|q[1-4]|w\d\d?"
    r"|(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)([- ]\d{2,4})?|spring|summer|autumn|fall|winter"
    r"|mon|tue|wed|thu|fri|sat|sun|(mon|tues|wednes|thurs|fri|satur|sun)day"
)
_CYCLES = {(1, 12), (0, 11), (0, 23), (1, 24), (1, 31), (1, 52), (1, 53), (1, 365), (1, 366)}
_RANGES = ((0, 366), (1900, 2100), (190001, 210053), (19000101, 21001231))


def calendar_columns(columns: Sequence[Column], profiles: Sequence[Profile]) -> set[str]:
    """Returns the names of the calendar features. The last profile is the span under review."""
    found = set()
    for name in (column.name for column in columns if column.role == "feature"):
        if (own := profiles[-1].numbers.get(name)) and not _could_be_calendar(own):
            continue
        numbers = [p.numbers[name] for p in profiles if name in p.numbers]
        categories = [p.categories[name] for p in profiles if name in p.categories]
        if (numbers and _are_calendar_numbers(name, numbers)) or (
            categories and _are_calendar_words(name, categories)
        ):
            found.add(name)
    return found


def _is_named_for_time(name: str) -> bool:
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    words = [word for word in words if word not in ("name", "number", "num", "no", "id", "index")]
    is_rate = bool({"per", "last", "next", "prev", "this", "pro", "par", "por"} & set(words))
    return bool(words and not is_rate and _UNITS.fullmatch(words[-1]))


def _could_be_calendar(span: Numbers) -> bool:
    """Rules out most columns from one span, which saves looking at the others."""
    least, most = span.quantiles[0], span.quantiles[-1]
    return (span.are_whole and _is_in_range(least, most)) or (least >= -1 and most <= 1)


def _is_in_range(least: float, most: float) -> bool:
    return any(low <= least and most <= high for low, high in _RANGES)


def _are_calendar_numbers(name: str, spans: Sequence[Numbers]) -> bool:
    least, most = min(s.quantiles[0] for s in spans), max(s.quantiles[-1] for s in spans)
    if not (_is_in_range(least, most) and all(span.are_whole for span in spans)):
        # The sine of the month is not a whole number, but is as constant as the month.
        return (
            least >= -1
            and most <= 1
            and _are_constant_within_spans([span.distinct for span in spans])
        )
    # A cycle's values are about equally common, which those of a count or a rating are not.
    is_cycle = (least, most) in _CYCLES and any(
        s.distinct == most - least + 1 and s.commonest_count < 2 * s.count / s.distinct
        for s in spans
    )
    return (
        _is_named_for_time(name)
        or is_cycle
        or _are_constant_within_spans([s.distinct for s in spans])
    )


def _are_constant_within_spans(distinct: Sequence[int]) -> bool:
    """Returns whether each span has one value, or two where the period changes within it."""
    return len(distinct) > 1 and max(distinct) <= 2 and 1 in distinct[:-1]


def _are_calendar_words(name: str, spans: Sequence[Categories]) -> bool:
    values = {value for span in spans for value in span.counts if not is_masked(value)}
    if values and all(_DATE_LIKE.fullmatch(value.lower()) for value in values):
        return True
    if _is_named_for_time(name):
        return True
    # A column that had only ever one value, and now has another, may have been renamed.
    earlier = {value for span in spans[:-1] for value in span.counts}
    return len(earlier) > 1 and _are_constant_within_spans([len(span.counts) for span in spans])
