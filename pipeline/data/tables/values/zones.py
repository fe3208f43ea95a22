"""Reads times in the time zone that training used, whether or not they come with an offset.

A time with an offset becomes UTC. A time without one is taken to be in training's zone.
"""

import zoneinfo
from collections import defaultdict
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.values import dates
from trainer_module.data.nulls import nulled

WORDS = SEVERAL, UNSTATED, DATES_ALONE = "several", "unstated", "dates"
"""What a layout stores in place of a zone, if training had several zones, none, or only dates."""

_OFFSET = r"(?i)(:\d\d(?:\.\d+)?(?: ?[ap]m)?) ?(?:Z|(?:UTC)?[-+]\d\d(?::?\d\d)?|UTC)$"
_HOUR = 3_600_000
_MOST_MOMENTS = 200


def zone_of(cells: pa.Array, day_first: bool | None) -> str | None:
    """Returns a column's zone: a name, an offset like -06:00, one of `WORDS`, or None for UTC."""
    if cells.type != pa.string():
        zone = getattr(cells.type, "tz", "")
        return _without_zone(cells) if zone is None else None if zone in ("UTC", "") else zone
    texts = cells.unique().drop_null()
    times, offsets = dates.parse_dates(texts, day_first), _offsets(texts, day_first)
    if (is_stated := offsets.is_valid()).true_count == 0:
        return _without_zone(times)
    if len(distinct := offsets.drop_null().unique()) == 1:
        minutes = distinct[0].value // 60_000
        return (
            "{}{:02}:{:02}".format("+-"[minutes < 0], *divmod(abs(minutes), 60))
            if minutes
            else None
        )
    zone = _zone_that_fits(times.filter(is_stated), offsets.drop_null())
    return zone or (SEVERAL if is_stated.true_count == len(times.drop_null()) else None)


def on_the_same_clock(
    cells: pa.Array, times: pa.Array, zone: str, day_first: bool | None
) -> tuple[pa.Array, pa.Array]:
    """Adjusts `times`, which are the parsed `cells`, to training's `zone`.

    Returns the adjusted times, and a mask of those whose zone is ambiguous.
    """
    offsets, sure = _offsets(cells, day_first), pa.repeat(False, len(times))
    is_bare = pc.and_(offsets.is_null(), times.is_valid())
    if zone == SEVERAL:
        return times, is_bare
    if zone == UNSTATED:
        return times, pc.not_equal(offsets.cast(pa.int64()), 0).fill_null(False)
    if zone == DATES_ALONE:
        return pc.coalesce(pc.add(times, offsets), times), sure
    if is_bare.true_count:
        times = pc.if_else(is_bare, pc.subtract(times, _offsets_in(_named(zone), times)), times)
    return times, sure


def clock_of(zone: str | None) -> tzinfo:
    """Returns the zone in which a column's days and months begin, given its layout's `zone`."""
    return UTC if zone is None or zone in WORDS else _named(zone)


def in_local_time(times: pa.Array, zone: str | None) -> pa.Array:
    """Returns what the clock of a layout's `zone` shows at these times."""
    clock = clock_of(zone)
    return times if clock is UTC else pc.add(times, _offsets_in(clock, times, are_utc=True))


def doubt_about(zone: str | None) -> str:
    """Returns the end of the message that refuses a time whose zone is ambiguous."""
    if zone == SEVERAL:
        return "has no offset, and training had times of several zones; add it, as in +02:00"
    return (
        "has an offset, and training's times had none; leave it out if they were local times, "
        "or give the time in UTC if they were in UTC"
    )


def _without_zone(times: pa.Array) -> str:
    has_hours = pc.not_equal(times.cast(pa.timestamp("ms")), times.cast(pa.date32(), safe=False))
    return UNSTATED if has_hours.true_count else DATES_ALONE


def _offsets(cells: pa.Array, day_first: bool | None) -> pa.Array:
    """Returns each cell's offset from UTC, or null if it states none."""
    if zone := getattr(cells.type, "tz", None):
        return _offsets_in(_named(zone), cells, are_utc=True)
    if (
        cells.type != pa.string()
        or not (stated := pc.match_substring_regex(cells, _OFFSET)).true_count
    ):
        return pa.nulls(len(cells), pa.duration("ms"))
    texts = nulled(cells, pc.invert(stated))
    clocks = dates.parse_dates(pc.replace_substring_regex(texts, _OFFSET, r"\1"), day_first)
    return pc.subtract(clocks, dates.parse_dates(texts, day_first))


def _offsets_in(zone: tzinfo, times: pa.Array, are_utc: bool = False) -> pa.Array:
    """Returns the zone's offset at each time. Clocks change on the hour, so it looks up hours."""
    ends = np.array(["0001-01-03", "9999-12-29"], "datetime64[h]").astype(np.int64)
    hours = (times.cast(pa.int64()).fill_null(0).to_numpy() // _HOUR).clip(*ends)
    hours, places = np.unique(hours, return_inverse=True)
    moments = hours.astype("datetime64[h]").tolist()
    local = (
        m.replace(tzinfo=UTC).astimezone(zone) if are_utc else m.replace(tzinfo=zone)
        for m in moments
    )
    return pa.array([moment.utcoffset() for moment in local], pa.duration("ms")).take(places)


def _named(zone: str) -> tzinfo:
    if zone[0] in "+-":
        return datetime.strptime(zone, "%z").tzinfo or UTC
    return zoneinfo.ZoneInfo(zone)


def _zone_that_fits(times: pa.Array, offsets: pa.Array) -> str | None:
    """Finds a zone whose daylight saving rules explain the offsets, to apply to later times."""
    order = pc.sort_indices(times).to_numpy()
    order = order[:: len(order) // _MOST_MOMENTS + 1]
    moments = [moment.replace(tzinfo=UTC) for moment in times.take(order).to_pylist()]
    shown = offsets.take(order).to_pylist()
    if len(set(shown)) != 2 or not 1 < moments[0].year <= moments[-1].year < 9_000:
        return None
    later = [moments[-1] + timedelta(weeks=count) for count in range(104)]
    by_future = defaultdict(list)
    for zone in map(zoneinfo.ZoneInfo, sorted(zoneinfo.available_timezones())):
        if all(
            m.astimezone(zone).utcoffset() == own for m, own in zip(moments, shown, strict=True)
        ):
            by_future[tuple(m.astimezone(zone).utcoffset() for m in later)].append(zone.key)
    return max(by_future.values(), key=len, default=[None])[0]
