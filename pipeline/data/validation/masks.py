"""Replaces a table's rare values by their hashes in the files that a version stores.

A value that few rows have may name a person. Later data can still be compared with it, because the
same value gives the same hash.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from tensorflow_metadata.proto.v0 import schema_pb2

from pipeline.data.validation.profiles import Profile
from pipeline.data.validation.statistics import Statistics
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.stages import StageRecord
from trainer_module.data.tokens import is_masked, masked

_FEW_CATEGORIES = 40
_QUOTED = re.compile(r'"(.*?)"(?=[ ,.;:)]|$)', re.DOTALL)
_FINDINGS = {"accepted", "warnings"}


def mask_rare_values(
    statistics: Statistics, schema: schema_pb2.Schema, layout: Layout, is_curated: bool
) -> None:
    """Masks the statistics and the schema in place. A curated schema is left as it was written."""
    masks = {}
    for name in statistics.columns:
        distinct = statistics.columns[name].string_stats.unique
        counts = statistics.category_counts(name)
        masks[name] = _masks(name, counts, distinct, statistics.present(name), layout)
    _replace(statistics, None if is_curated else schema, masks)


def masked_profile(profile: Profile, layout: Layout) -> Profile:
    masks = {
        name: _masks(name, own.counts, len(own.counts), own.count, layout)
        for name, own in profile.categories.items()
    }
    return _replaced(profile, masks)


def masked_record(record: StageRecord, names: Collection[str]) -> StageRecord:
    """Returns the record with quoted values removed from its messages, except for `names`."""

    def masked_all(sentences: Iterable[str]) -> list[str]:
        return [_QUOTED.sub(lambda q: q[0] if q[1] in names else '"…"', own) for own in sentences]

    findings = {key: masked_all(record.details[key]) for key in _FINDINGS & record.details.keys()}
    update = {"notes": masked_all(record.notes), "details": record.details | findings}
    return record.model_copy(update=update)


def unmask(
    statistics: Statistics, schema: schema_pb2.Schema | None, today: Iterable[Statistics]
) -> None:
    """Restores, in place, the masked values that also occur in today's data."""
    values: dict[str, dict[str, str]] = {name: {} for name in statistics.columns}
    for own in today:
        for name in values.keys() & own.columns.keys():
            values[name] |= {masked(value): value for value in own.category_counts(name)}
    _replace(statistics, schema, values)


def unmasked_profiles(profiles: Iterable[Profile], today: Iterable[Profile]) -> list[Profile]:
    values: dict[str, dict[str, str]] = {}
    for name, own in (pair for profile in today for pair in profile.categories.items()):
        values.setdefault(name, {}).update((masked(value), value) for value in own.counts)
    return [_replaced(profile, values) for profile in profiles]


def _masks(
    name: str, counts: Mapping[str, float], distinct: int, rows: int, layout: Layout
) -> dict[str, str]:
    column = layout.by_name.get(name)
    if column is None or column.role == "label":
        return {}
    # Among many categories, the counts come from a sketch, which may be too high.
    fewest = 5 if distinct <= _FEW_CATEGORIES else max(50, rows / 500)
    is_private = column.type == "text" or name in layout.split.by
    rare = (value for value, count in counts.items() if is_private or count < fewest)
    return {value: masked(value) for value in rare if not is_masked(value)}


def _replace(
    statistics: Statistics,
    schema: schema_pb2.Schema | None,
    by_column: Mapping[str, dict[str, str]],
) -> None:
    for name, others in by_column.items():
        for entry, field in _named_entries(statistics.columns[name]) if others else ():
            setattr(entry, field, others.get(getattr(entry, field), getattr(entry, field)))
    for feature in schema.feature if schema else ():
        if (others := by_column.get(feature.name, {})) and (listed := feature.string_domain.value):
            listed[:] = [others.get(value, value) for value in listed]


def _named_entries(column: Any) -> Iterator[tuple[Any, str]]:
    yield from ((entry, "value") for entry in column.string_stats.top_values)
    yield from ((entry, "label") for entry in column.string_stats.rank_histogram.buckets)


def _replaced(profile: Profile, by_column: Mapping[str, dict[str, str]]) -> Profile:
    categories = {
        name: own.model_copy(
            update={"counts": {by_column.get(name, {}).get(v, v): n for v, n in own.counts.items()}}
        )
        for name, own in profile.categories.items()
    }
    return profile.model_copy(update={"categories": categories})
