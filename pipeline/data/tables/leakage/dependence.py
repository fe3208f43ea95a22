"""Finds out whether rows depend on each other, and which split then keeps the score honest.

Rows are dependent if those that share a value, or are neighbours in time, have labels that are more
alike than the other columns explain. A model can score well on such rows by memorising their
relatives. That is harmless if the shared value is a category, such as a shop, which new rows will
have too. It is harmful for an entity, such as a customer. So each such column is classed as an
entity, as a category, or as a case that the user must decide.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.data.tables.leakage.associations import (
    Associations,
    centred,
    codes_of,
    likeness,
    numbers_of,
)
from pipeline.data.tables.leakage.lifetimes import ends_with_an_event, happens_only_once

_ID = r"(id|uuid|guid|key|ref|serial|no|nr|num|number|code|name|hash)"
# Words for a person, or for what stands for one, such as an account or a device.
_PERSON = (
    r"(customer|cust|client|user|account|acct|patient|member|subscriber|subject|participant|person"
    r"|household|student|employee|driver|device|session|visitor|player|borrower|respondent|speaker"
    r"|author|individual|e ?mail|mrn|ssn|msisdn|iban|imei|vin)"
)
_NAMES_A_PERSON = re.compile(rf"(.* )?{_PERSON}(?P<id> ?{_ID})?")
_NAMES_AN_ID = re.compile(r"(.* )?(id|uuid|guid|key|ref|serial)|id .*")
_TIME = r"(date|datetime|time|timestamp|ts|ds|dt|t|day|week|month|year|period|step|epoch)"
_NAMES_A_TIME = re.compile(rf"(.* )?{_TIME}( (index|idx|no|num|number|id))?")
_NAMES_THE_EVENT = re.compile(
    rf"((event|order|transaction|sale|trip|visit|record|created|placed) ?)?({_TIME}|at|on)?"
)

# These are shares of the label's variance that related rows have in common.
_SOME, _MUCH, _ALL = 0.02, 0.25, 0.9
_FEWEST_ROWS = 50
_FEWEST_NAMED_GROUPS, _FEWEST_GROUPS, _MANY_GROUPS = 5, 20, 50
_SMALL_GROUP, _MOST_DISTINCT = 15, 0.9
_FEWEST_MOMENTS, _LONGEST_CYCLE = 6, 60
_NEIGHBOURS = (4, 32)
_FOLDS = 5
_FEWEST_COLUMNS, _MOST_COLUMNS, _FEWEST_VALUES = 3, 30, 20
_FEWEST_ROWS_FOR_COPIES, _ROWS_TRIED, _NEAREST = 400, 300, 30


class Dependence(NamedTuple):
    """A column along which rows are dependent, and the `data.split` key that handles it."""

    rule: Literal["by", "time"]
    column: str
    evidence: str
    """A clause that says what the rows show."""
    doubt: str = ""
    """Empty if the data settles the split. Otherwise, advice on which setting to choose."""


class _Entity(NamedTuple):
    found: Dependence
    groups: np.ndarray
    is_a_person: bool
    has_one_label: bool


def dependence_in(
    found: Associations,
    others: Mapping[str, pa.Array],
    texts: Collection[str],
    is_test_given: bool,
    may_use_time: bool,
) -> Dependence | None:
    """Returns the dependence that should decide the split, or None if there is none.

    `others` are the columns that the model does not see, and `texts` names those with free text.
    Duplicate rows must have been removed.
    """
    if len(found.label) < _FEWEST_ROWS:
        return None
    columns = {**found.features, **others}
    groups = filter(None, (_entity(n, values, found) for n, values in sorted(columns.items())))
    entities = [own for own in groups if own.has_one_label or not is_test_given]
    # Equal texts are bound to have like labels. They are kept together, as copies of a row are.
    repeats = [own for own in entities if own.found.doubt and own.found.column in texts]
    repeated = repeats[0].found._replace(doubt="") if repeats and not is_test_given else None
    # A split by the household also keeps its customers apart, so the largest groups come first.
    entity = min(
        (own for own in entities if not (own.found.doubt and own.found.column in texts)),
        key=lambda own: (bool(own.found.doubt), not own.is_a_person, own.groups.max()),
        default=None,
    )
    if entity and entity.has_one_label:
        return entity.found
    times = list(_times(columns, found, entity)) if may_use_time else []
    if not times:
        if not (entity or is_test_given) and (ended := _lifetimes(columns, found, may_use_time)):
            return ended
        if entity or is_test_given or not _has_near_copies(found):
            return entity.found if entity else repeated
        return Dependence(
            "by",
            "",
            "many rows are near copies of each other and have the same label",
            "List in data.split.by the columns that tell which rows belong together. If new rows "
            "will have such relatives too, set data.split.by to [].",
        )
    time = max(times)[1]
    if not (entity and entity.is_a_person):
        return time
    return _choice_between(entity.found, time)


def agreed(of_labels: Iterable[Dependence | None]) -> Dependence | None:
    """Returns the dependence that should decide the split, given that of each label."""
    found = sorted(filter(None, of_labels), key=lambda own: (bool(own.doubt), own.rule))
    settled = [own for own in found if not own.doubt]
    if settled and settled[0].rule != settled[-1].rule:
        return _choice_between(settled[0], settled[-1])
    columns = {own.column for own in settled}
    # Near copies name no column. The split that another label settles explains them.
    unsettled = [own for own in found if own.column and own.column not in columns]
    return next(iter(unsettled or found), None)


def _choice_between(entity: Dependence, time: Dependence) -> Dependence:
    return time._replace(
        evidence=f"{entity.evidence}, and {time.evidence}",
        doubt=f'To score the model on new values of "{entity.column}", set data.split.by to it. '
        f'To score it on later rows of the same ones, set data.split.time to "{time.column}".',
    )


def names_an_entity(name: str) -> bool:
    return bool(_NAMES_A_PERSON.fullmatch(_words(name)) or _NAMES_AN_ID.fullmatch(_words(name)))


def _entity(name: str, values: pa.Array, found: Associations) -> _Entity | None:
    if pa.types.is_timestamp(values.type) or values.null_count > len(values) / 2:
        return None
    groups, is_missing = codes_of(values), values.is_null().to_numpy(zero_copy_only=False)
    groups[is_missing] = groups.max() + 1 + np.arange(values.null_count)
    count = len(np.unique(groups[~is_missing]))
    person, is_named = _NAMES_A_PERSON.fullmatch(_words(name)), names_an_entity(name)
    if count < (_FEWEST_NAMED_GROUPS if person and person["id"] else _FEWEST_GROUPS):
        return None
    in_label = likeness(groups, found.label)
    if not is_named and (not in_label.reaches(_MUCH) or _is_smooth(values, groups, found.label)):
        return None
    if not (
        in_label.reaches(_SOME)
        or likeness(groups, found.residuals(groups % _FOLDS, [name])).reaches(_SOME)
    ):
        return None
    has_one_label = in_label.share >= _ALL
    are_small = count >= _MANY_GROUPS and len(values) - values.null_count <= _SMALL_GROUP * count
    is_entity, doubt = bool(person), ""
    if is_named:
        is_entity = is_entity or has_one_label or are_small or _has_traits(name, groups, found)
    elif has_one_label or not _is_measured(values):
        is_entity = _has_traits(name, groups, found) or (are_small and name not in found.features)
    # Groups of equal size suggest an entity, because a category's values are seldom equally common.
    are_alike = has_one_label or np.unique(groups[~is_missing], return_counts=True)[1].std() < 0.5
    if not (is_entity or (are_alike and are_small and not _is_measured(values))):
        return None
    if not is_entity:
        doubt = (
            f'If new rows will have other values there, set data.split.by to "{name}". '
            "If they will have the same ones, set data.split.by to []."
        )
    how = "have the same label" if has_one_label else "have labels that are alike"
    evidence = f'rows that share a value of "{name}" {how}'
    return _Entity(Dependence("by", name, evidence, doubt), groups, bool(person), has_one_label)


def _lifetimes(
    columns: Mapping[str, pa.Array], found: Associations, may_use_time: bool
) -> Dependence | None:
    """Finds an entity whose rows end with the predicted event, as a customer's do with churn.

    Its labels are not alike, but a later row still gives away that the earlier ones had no event.
    """
    if found.classes is None:
        return None
    labels = [pa.array(found.classes)]
    times = {
        name: may_use_time and _may_be_time(name, values)
        for name, values in sorted(columns.items())
        if pa.types.is_timestamp(values.type) or _NAMES_A_TIME.fullmatch(_words(name))
        if not values.null_count
    }
    for name, ids in sorted(columns.items()):
        is_id = names_an_entity(name) or pa.types.is_string(ids.type)
        if not is_id or ids.null_count or len(ids.unique()) > _MOST_DISTINCT * len(ids):
            continue
        evidence = f'the rows of each "{name}" end with the event that is predicted'
        for time, can_split in times.items():
            if ends_with_an_event(ids, columns[time], labels):
                by_time = Dependence("time", time, evidence)
                return by_time if can_split else Dependence("by", name, evidence)
        if happens_only_once(ids, found.classes):
            return Dependence("by", name, f'no value of "{name}" has the predicted event twice')
    return None


def _is_measured(values: pa.Array) -> bool:
    numbers = numbers_of(values)
    return numbers is not None and bool(np.nan_to_num(numbers % 1).any())


def _is_smooth(values: pa.Array, groups: np.ndarray, label: np.ndarray) -> bool:
    """Returns whether close numbers have similar labels, as a quantity's do and an id's do not."""
    if (numbers := numbers_of(values)) is None:
        return False
    _, firsts = np.unique(numbers, return_index=True)
    sizes = np.maximum(np.bincount(groups), 1)
    means = np.stack([np.bincount(groups, own) / sizes for own in label.T], axis=1)[groups[firsts]]
    return bool((means[1:] * means[:-1]).sum() > 0.4 * np.square(means).sum())


def _has_traits(name: str, groups: np.ndarray, found: Associations) -> bool:
    """Returns whether most other features are alike within a group, which lets a model spot it."""
    others = [values for other, values in found.features.items() if other != name][:50]
    traits = sum(likeness(groups, centred(values)).reaches(0.5) for values in others)
    return traits >= max(len(others) * 2 / 3, 2)


def _times(
    columns: Mapping[str, pa.Array], found: Associations, entity: _Entity | None
) -> Iterator[tuple[tuple[bool, float], Dependence]]:
    """Yields each time column along which labels are alike, after a rank for choosing the best."""
    for name, values in columns.items():
        times = numbers_of(values)
        if times is None or values.null_count > len(values) / 20:
            continue
        is_plain = _may_be_time(name, values)
        if not is_plain and (times := _with_months_and_days(name, times, columns)) is None:
            continue
        # Rows of one moment are mixed, because a file may have them sorted by the label.
        mixed = np.random.default_rng(0).permutation(len(times))
        order = mixed[np.argsort(times[mixed], kind="stable")]
        ranks = np.argsort(order)
        left = found.residuals(ranks * _FOLDS // len(ranks), [name])
        if entity:  # One entity's rows, if adjacent in time, would pass for an effect of time.
            order = order[np.isin(order, np.unique(entity.groups, return_index=True)[1])]
            order = order if _are_neighbours(entity.groups, ranks) else np.argsort(ranks)
        is_the_event = _is_in_order(times) or bool(_NAMES_THE_EVENT.fullmatch(_words(name)))
        is_the_event &= is_plain
        # The label may truly follow a date of birth, but only as a smooth trend.
        share = _persistence(left[order] if is_the_event else _without_trend(found.label[order]))
        share *= is_the_event or bool(share and _persistence(_without_trend(left[order])))
        share = share or _persistence_in_series(name, times, left, columns)
        if found.classes is not None:  # A pattern in tiny residuals cannot change the score.
            share *= share * np.square(left).sum() >= _SOME * np.square(found.label).sum()
        if share:
            evidence = f'rows that are neighbours in "{name}" have labels that are alike'
            doubt = _doubt_about_time(name, values, ranks, found)
            yield (is_the_event, share), Dependence("time", name, evidence, doubt)


def _with_months_and_days(
    name: str, years: np.ndarray, columns: Mapping[str, pa.Array]
) -> np.ndarray | None:
    """Combines columns such as `sale_year`, `sale_month` and `sale_day` into one number."""
    if not re.search(r"\byear\b", words := _words(name)):
        return None
    by_words = {_words(other): numbers_of(values) for other, values in columns.items()}
    months, days = (by_words.get(words.replace("year", part)) for part in ("month", "day"))
    return None if months is None else 372 * years + 31 * months + (0 if days is None else days)


def _persistence_in_series(
    name: str, times: np.ndarray, left: np.ndarray, columns: Mapping[str, pa.Array]
) -> float:
    """Returns `_persistence` within each series of a panel, such as each shop's own sales."""
    moments, shares = np.unique(times, return_inverse=True)[1], [0.0]
    if moments.max() >= len(times) / 2:
        return 0.0
    left = _less_means(left, moments)
    for other, values in columns.items():
        if other == name or not 1 < len(values.unique()) <= len(values) / _FEWEST_MOMENTS:
            continue
        series = codes_of(values)
        if len(np.unique(series * len(times) + moments)) < 0.9 * len(times):
            continue
        shares.append(_persistence(_less_means(left, series)[np.lexsort([moments, series])]))
    return max(shares)


def _less_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.stack([np.bincount(groups, column) for column in values.T], axis=1)
    return values - sums[groups] / np.bincount(groups)[groups, None]


def _may_be_time(name: str, values: pa.Array) -> bool:
    """Returns whether a column could be the rows' time.

    A small number counts only if the rows are sorted by it, which rules out a car's model year.
    """
    times, moments = numbers_of(values), len(values.unique())
    if times is None or moments < _FEWEST_MOMENTS or pa.types.is_timestamp(values.type):
        return moments >= _FEWEST_MOMENTS
    if not _NAMES_A_TIME.fullmatch(_words(name)):
        return False
    is_stamp = np.nanmin(times) >= 19_000_101  # A date in eight digits, or epoch seconds.
    steps = np.sign(np.nan_to_num(np.diff(times)))
    is_sorted = abs(steps.sum()) == abs(steps).sum()
    return bool(is_stamp or is_sorted or (moments > _LONGEST_CYCLE and _is_in_order(times)))


def _is_in_order(times: np.ndarray) -> bool:
    """Returns whether the times mostly run one way, even if they restart for each shop."""
    steps = np.sign(np.nan_to_num(np.diff(times)))
    return bool(abs(steps.sum()) >= 0.6 * abs(steps).sum())


def _are_neighbours(groups: np.ndarray, ranks: np.ndarray) -> bool:
    return likeness(groups, (ranks - ranks.mean())[:, None]).reaches(0.5)


def _persistence(in_order: np.ndarray) -> float:
    """Returns the share of variance that neighbours have in common, or 0 if it may be chance."""
    found = (likeness(np.arange(len(in_order)) // size, in_order) for size in _NEIGHBOURS)
    return max((own.share for own in found if own.reaches(_SOME)), default=0.0)


def _without_trend(in_order: np.ndarray) -> np.ndarray:
    curves = np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, len(in_order)), 6)
    return in_order - curves @ np.linalg.lstsq(curves, in_order)[0]


def _doubt_about_time(name: str, values: pa.Array, ranks: np.ndarray, found: Associations) -> str:
    choices = f'set data.split.time to "{name}", or data.split.by to [] to split row by row.'
    if values.null_count:
        return (
            f"Some rows have no time. Fill it in or allow them in data.max_bad_rows, and {choices}"
        )
    if len(values.unique()) < _FEWEST_MOMENTS:
        return "Give data.split.time a column with the whole date, or set data.split.by to []."
    if found.classes is None:
        return ""
    latest = found.classes[ranks >= 0.8 * len(ranks)]
    is_learned = np.isin(latest, found.classes[ranks < 0.7 * len(ranks)])
    if len(np.unique(latest)) > 1 and is_learned.mean() > 0.9:
        return ""
    return f"The latest rows have other classes than the earlier ones. Either {choices}"


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _has_near_copies(found: Associations) -> bool:
    """Returns whether rows are near copies of each other, though no column groups them.

    Such rows lie in tight clusters with one label each, while labels a little farther off are
    unrelated. A model scores well on them by recognising the cluster.
    """
    columns = (numbers_of(found.features[name]) for name in found.alone)
    varied = [own for own in columns if own is not None and len(np.unique(own)) > _FEWEST_VALUES]
    if len(varied) < _FEWEST_COLUMNS or len(found.label) < _FEWEST_ROWS_FOR_COPIES:
        return False
    if found.classes is not None and len(found.label) < 4 * _NEAREST * (found.classes.max() + 1):
        return False  # So small a class is itself such a cluster.
    if max(found.alone.values()) > 0.5:
        return False  # The clusters are the values of a category, such as the towns of houses.
    # Ranks, so that a long tail does not make the other rows look close.
    ranks = np.column_stack([np.searchsorted(np.sort(own), own) for own in varied[:_MOST_COLUMNS]])
    points = (ranks / len(ranks)).astype(np.float32)
    tried = np.random.default_rng(0).choice(len(points), _ROWS_TRIED, replace=False)
    while points.shape[1] >= _FEWEST_COLUMNS:
        nearest, distances = _nearest_rows(points, tried)
        differences = np.square(found.label[tried, None] - found.label[nearest]).mean(axis=(0, 2))
        first, last = differences[[0, -1]] / (2 * np.square(found.label).mean() or 1)
        if_spread_evenly = _NEAREST ** (-1 / points.shape[1])
        is_tight = np.median(distances[:, 0] - 0.6 * if_spread_evenly * distances[:, -1]) < 0
        if is_tight and last > 0.7 and first < last / 3:
            return True
        # Some columns change from one of an entity's rows to the next, and hide its cluster.
        spreads = np.median(abs(points[tried, None] - points[nearest[:, :3]]), axis=(0, 1))
        points = points[:, np.argsort(spreads)[: len(spreads) * 3 // 4]]
    return False


def _nearest_rows(points: np.ndarray, tried: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the nearest other rows of each `tried` row, in order, and their distances."""
    ranking = np.square(points).sum(axis=1) - 2 * points[tried] @ points.T
    ranking[np.arange(len(tried)), tried] = np.inf
    nearest = np.argpartition(ranking, _NEAREST, axis=1)[:, :_NEAREST]
    distances = np.linalg.norm(points[tried, None] - points[nearest], axis=2)
    return np.take_along_axis(nearest, distances.argsort(axis=1), axis=1), np.sort(distances)
