"""Measures drift: how far each column's distribution has moved, and how far chance moves it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from headrace_common.base_models import Record
from headrace_common.errors import listing
from pipeline.data.validation.profiles import Profile
from pipeline.data.validation.statistics import Statistics
from trainer_module.data.dataset import Column
from trainer_module.data.tokens import is_masked
from trainer_module.metrics.charts import Chart, Series

_FALSE_ALARM_RATE = 0.001
_COMMON = 50


class Drift(Record):
    column: str
    measure: str
    distance: float
    """From 0 to 1."""
    chance: float
    """The distance that two samples of these sizes from one distribution almost never exceed."""
    picture: Chart | None = None

    def exceeds(self, threshold: float) -> bool:
        return self.distance > self.chance + threshold


def drifts(columns: Sequence[Column], earlier: Statistics, now: Statistics) -> Iterator[Drift]:
    """Yields the drift of each number, boolean and category.

    Datetimes always move on and texts never recur, so neither is measured.
    """
    for column in columns:
        name = column.name
        kinds = {
            s.columns[name].WhichOneof("stats") if name in s.columns else "" for s in (earlier, now)
        }
        if len(kinds) > 1 or not column.is_plain:
            continue
        if not (earlier.present(name) and now.present(name)):
            continue
        variance = 1 / earlier.present(name) + 1 / now.present(name)
        chance = math.sqrt(variance * math.log(2 / _FALSE_ALARM_RATE) / 2)
        if column.type in ("number", "boolean"):
            distance = largest_gap(earlier.quantiles(name), now.quantiles(name))
            yield Drift(column=name, measure="Kolmogorov-Smirnov", distance=distance, chance=chance)
        elif column.type == "category":
            before, after = _shares(earlier, now, name)
            pooled = np.average([before, after], 0, [earlier.present(name), now.present(name)])
            # Every category adds its own noise to the sum.
            chance += float(np.sqrt(pooled * (1 - pooled) * variance).sum() / 2)
            distance = float(abs(before - after).sum() / 2)
            yield Drift(column=name, measure="total variation", distance=distance, chance=chance)


def tag_drift(name: str, earlier: Sequence[Profile], now: Sequence[Profile]) -> Drift | None:
    """Returns the largest change in a tag's share of the rows, if both sides have counted tags."""
    sides = [[p.categories[name] for p in own if name in p.categories] for own in (earlier, now)]
    if not all(own and all(counted.are_tags for counted in own) for own in sides):
        return None
    rows = [sum(counted.count for counted in own) for own in sides]
    before, after = (sum((Counter(c.counts) for c in own), Counter[str]()) for own in sides)
    gaps = [abs(before[tag] / rows[0] - after[tag] / rows[1]) for tag in before | after] or [0]
    variance = 1 / rows[0] + 1 / rows[1]
    chance = math.sqrt(variance * math.log(2 * len(gaps) / _FALSE_ALARM_RATE) / 2)
    return Drift(column=name, measure="L-infinity", distance=max(gaps), chance=chance)


def then_and_now(name: str, earlier: Statistics, now: Statistics) -> Chart:
    """Returns a chart of one column's distribution in both sets of statistics."""
    if earlier.columns[name].HasField("num_stats"):
        return quantile_chart(name, earlier.quantiles(name), now.quantiles(name))
    counts = {"then": earlier.category_counts(name), "now": now.category_counts(name)}
    shares = {
        when: {c: n / sum(own.values()) for c, n in own.items()} for when, own in counts.items()
    }
    together = Counter(shares["then"]) + Counter(shares["now"])
    # A version stores this chart, so it shows no rare value, which might name a person.
    rows = Counter(counts["then"]) + Counter(counts["now"])
    shown = [c for c, _ in together.most_common() if rows[c] >= _COMMON and not is_masked(c)][:8]
    series = [Series(name=when, y=[own.get(c, 0) for c in shown]) for when, own in shares.items()]
    return Chart(title=name, kind="bars", series=series, names=shown, x_label="Share of rows")


def quantile_chart(name: str, then: list[float], now: list[float]) -> Chart:
    """Returns a chart of two cumulative distributions, without maxima, which may be outliers."""
    series = [
        Series(name=when, x=edges[:-1], y=(np.arange(1, len(edges)) / len(edges)).tolist())
        for when, edges in (("then", then), ("now", now))
    ]
    return Chart(title=name, series=series, x_label=name, y_label="Share of rows up to this value")


def was_seen(drift: Drift, threshold: float, profile: Profile, seen: Sequence[Profile]) -> bool:
    """Returns whether a span that went live was like this one, as last July is like this one."""
    name = drift.column
    return any(_distance(name, profile, other) <= drift.chance + threshold for other in seen)


def describe(found: Sequence[Drift], where: str, version: int) -> str:
    """Returns one line about all the drifted columns, with the largest drift first."""
    origin = f"from the training data of version {version}{where and f' in {where}'}"
    first, *others = sorted(found, key=lambda drift: -drift.distance)
    if not others:
        distance = f"{first.measure} distance {first.distance:.2f}"
        return f'The column "{first.column}" shows drift {origin}: {distance}.'
    columns = (f'"{drift.column}" {drift.distance:.2f}' for drift in (first, *others))
    return f"{len(found)} columns show drift {origin}: {listing(columns, most=8)}."


def _distance(name: str, first: Profile, second: Profile) -> float:
    if of_tags := tag_drift(name, [first], [second]):
        return of_tags.distance
    if name in first.numbers and name in second.numbers:
        return largest_gap(*(p.numbers[name].quantiles[1:] for p in (first, second)))
    if name in first.categories and name in second.categories:
        ours, theirs = first.categories[name], second.categories[name]
        shared = ours.counts.keys() & theirs.counts.keys()
        return 1 - sum(
            min(ours.counts[v] / ours.count, theirs.counts[v] / theirs.count) for v in shared
        )
    return math.inf


def largest_gap(first: list[float], second: list[float]) -> float:
    """Returns the Kolmogorov-Smirnov distance between two lists of quantiles."""
    points = np.concatenate([first, second])
    below = [np.searchsorted(edges, points, side="right") / len(edges) for edges in (first, second)]
    return float(abs(below[0] - below[1]).max())


def _shares(earlier: Statistics, now: Statistics, name: str) -> np.ndarray:
    """Returns a row for each side: the share of each counted category, then of all the rest."""
    counts = [statistics.category_counts(name) for statistics in (earlier, now)]
    categories = list(counts[0].keys() | counts[1].keys())
    shares = np.array([[own.get(category, 0) for category in categories] for own in counts])
    shares = shares / [[earlier.present(name)], [now.present(name)]]
    return np.column_stack([shares, np.maximum(1 - shares.sum(axis=1), 0)])
