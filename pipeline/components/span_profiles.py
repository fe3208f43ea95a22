"""Profiles each span of the examples for ExampleValidator, and tells which spans are new."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from headrace_common import atomic
from pipeline.components.stage import Stage
from pipeline.components.statistics_gen import kept_accumulators
from pipeline.data.validation import profiles
from pipeline.data.validation.masks import unmasked_profiles
from pipeline.data.validation.partial_statistics import PartialStatistics
from pipeline.data.validation.profiles import Profile, profile_of, profile_of_statistics
from pipeline.data.validation.row_hashes import WITHHELD, checksum, count_sorted_repeats, row_hashes
from pipeline.data.validation.statistics import Statistics, statistics_of
from pipeline.registry import versions
from pipeline.registry.versions import Version
from pipeline.workspace.code_digests import own_code
from pipeline.workspace.records.input_files import INPUTS_FILE, read_inputs, unchanged_spans
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.part_folders import is_whole, seal
from pipeline.workspace.records.root import LAYOUT_FILE
from pipeline.workspace.records.spans import SPANS_FILE, Span, SpanKey, SpanList
from trainer_module.data.dataset import GAP, Dataset, Shard, joined, row_groups

_PROFILE_FILE = "profile.json"
_MOST_ROWS_IN_MEMORY = 30_000
_MOST_BYTES_ON_RECORD = 200_000


@dataclass
class SpanHistory:
    """The profiles of the spans, grouped by whether the live model was trained on them."""

    new: list[Profile] = field(default_factory=list)
    """Spans that are new or changed. One that has grown is here twice: its added rows, then all."""
    known: list[Profile] = field(default_factory=list)
    """Spans that the live model's data had too, with the same rows."""
    former: list[Profile] = field(default_factory=list)
    """Spans of the live model's data that have since changed or gone, as its record has them."""

    @cached_property
    def is_all_new(self) -> bool:
        return not (self.known or self._grown)

    def stands_alone(self, span: Span) -> bool:
        """Returns whether this span is checked against the schema by itself.

        Files without span marks are not if all are new, because they may be partitioned by any
        column. Of a span that has grown, only the added rows are checked.
        """
        if span.key in self._grown:
            return span.is_addition
        return span.is_marked or not self.is_all_new

    @cached_property
    def _grown(self) -> set[SpanKey]:
        return {profile.span.key for profile in self.new if profile.span.is_addition}

    def for_the_record(self) -> list[Profile]:
        """Returns the profiles to store for later runs to compare with.

        These are the latest that fit the size limit, and at least one of each series.
        """
        current = [p for p in (*self.known, *self.new) if not p.span.is_addition]
        keys = {profile.span.key for profile in current}
        former = [profile for profile in self.former if profile.span.key not in keys]
        kept, series, size = [], set(), 0
        for profile in [*sorted(current, key=lambda p: p.span.position, reverse=True), *former]:
            size += len(profile.model_dump_json()) if size <= _MOST_BYTES_ON_RECORD else 0
            if size <= _MOST_BYTES_ON_RECORD or profile.span.series not in series:
                kept.append(profile)
                series.add(profile.span.series)
        return kept


class SpanProfiles:
    """Computes the spans' profiles. Each is cached under `parts/`, so a span is read once."""

    def __init__(self, stage: Stage, dataset: Dataset) -> None:
        self._stage = stage
        self._dataset = dataset
        self._examples = stage.paths["examples"]
        self._shards = {shard.file: shard for shard in dataset.shards}
        self._skipped_rows: dict[SpanKey, dict[str, int]] = {}
        self.spans = SpanList.read(self._examples / SPANS_FILE).spans
        self.parts: list[str] = []
        # To find duplicates, a table's row is compared with its id, but an image without its name.
        is_table = all(column.is_plain for column in dataset.features())
        self._columns = [
            c.name for c in (dataset.columns if is_table else dataset.validated_columns)
        ]
        self._layout = Layout.read(self._examples / LAYOUT_FILE)
        self._columns += [WITHHELD] * (len(self._layout.columns) > len(dataset.columns))
        columns = [column.model_dump() for column in dataset.columns]
        self._cache_key = [columns, own_code(profiles.__file__)]

    def history(self, live: Version | None, changed_columns: Collection[str]) -> SpanHistory:
        if not (live and live.record):
            return SpanHistory(new=list(map(self._profile, self.spans)))
        inputs = list(read_inputs(live.folder / versions.INPUTS_FILE))
        unchanged = unchanged_spans(inputs, read_inputs(self._examples / INPUTS_FILE))
        recorded = live.record.stages["ExampleValidator"].details.get("spans")
        former = {p.span.key: p for p in map(Profile.model_validate, recorded or ())}
        history = SpanHistory()
        for profile in map(self._profile, self.spans):
            key = profile.span.key
            earlier = former.get(key)
            # A file that was only saved again has other bytes, and the same rows.
            if key in unchanged or (earlier and earlier.repeats == profile.repeats):
                history.known.append(profile)
                former.pop(key, None)
                continue
            if earlier and (addition := self._addition(profile, earlier)):
                history.new.append(addition)
            history.new.append(profile)
        history.former = list(former.values())
        sources = {file.source for file in inputs if file.source}
        if recorded is None and not history.known and len(sources) == 1:
            history.former = [_profile_of_training(live, sources.pop())]
        former_profiles = unmasked_profiles(history.former, [*history.known, *history.new])
        history.former = [profile.without(changed_columns) for profile in former_profiles]
        return history

    def shards_of(self, span: Span) -> list[Shard]:
        """Returns a span's shards in the order of the splits: oldest first, in a split by time."""
        order = self._splits
        return sorted((self._shards[f] for f in span.shards), key=lambda s: order.index(s.split))

    def statistics(self, span: Span) -> Statistics:
        """Returns a span's statistics, from StatisticsGen's parts if they cover just its rows."""
        combiner = PartialStatistics()
        kept = [self._statistics_parts.get(file) for file in span.shards]
        folders = [self._stage.root.parts / name for name in kept if name]
        is_kept = all(kept) and all(is_whole(folder, self._stage.memo) for folder in folders)
        if is_kept and not span.is_addition:
            return Statistics(combiner.statistics(map(kept_accumulators, folders)))
        names = [column.name for column in self._dataset.validated_columns if column.is_plain]
        if sum(shard.rows for shard in self.shards_of(span)) <= _MOST_ROWS_IN_MEMORY:
            return statistics_of(joined([rows.select(names) for rows in self._batches(span)]))
        total = combiner.accumulate(rows.select(names) for rows in self._batches(span))
        return Statistics(combiner.statistics([total]))

    @cached_property
    def _splits(self) -> list[str]:
        return self._dataset.splits

    @cached_property
    def _statistics_parts(self) -> dict[str, str]:
        return self._stage.record_of("statistics").details.get("shards", {})

    def _profile(self, span: Span) -> Profile:
        shards = self.shards_of(span)
        folder = self._stage.part_folder(shards, self._cache_key)
        self.parts.append(folder.name)
        if not is_whole(folder, self._stage.memo):
            atomic.remove_folder(folder)
            with atomic.writing_folder(folder) as draft:
                self._measure(span, sum(s.rows for s in shards)).write(draft / _PROFILE_FILE)
            seal(folder)
        split_rows = dict.fromkeys((shard.split for shard in shards), 0)
        for shard in shards:
            split_rows[shard.split] += shard.rows
        facts = {"span": span, "split_rows": split_rows}
        return Profile.read(folder / _PROFILE_FILE).model_copy(update=facts)

    def _measure(self, span: Span, rows: int) -> Profile:
        return profile_of(span, self._batches(span), rows, self._dataset.validated_columns)

    def _addition(self, profile: Profile, earlier: Profile) -> Profile | None:
        """Profiles the rows appended to a span. Returns None unless its earlier rows are intact."""
        if profile.rows <= earlier.rows:
            return None
        skipped = earlier.split_rows
        if self._layout.split.time and not profile.span.split:
            # The splits' borders have moved on, and the earlier rows are the oldest.
            order = ("train", "eval", GAP, "test")
            ends = np.cumsum([0, *(profile.split_rows.get(split, 0) for split in order)])
            skipped = dict(zip(order, np.diff(ends.clip(max=earlier.rows)).tolist(), strict=True))
        first = (row_hashes(rows[:count]) for rows, count in self._cut(profile.span, skipped))
        if checksum(first) != earlier.repeats.checksum:
            return None
        self._skipped_rows[profile.span.key] = skipped
        span = profile.span.model_copy(update={"is_addition": True})
        return self._measure(span, profile.rows - earlier.rows)

    def _batches(self, span: Span) -> Iterator[pa.RecordBatch]:
        skipped = self._skipped_rows[span.key] if span.is_addition else {}
        return (rows[count:] for rows, count in self._cut(span, skipped) if count < len(rows))

    def _cut(self, span: Span, skipped: dict[str, int]) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Yields each batch, with how many of its rows are among the skipped start of its split."""
        left = dict(skipped)
        for shard in self.shards_of(span):
            for group in row_groups(self._examples, [shard]):
                count = min(left.get(shard.split, 0), group.rows)
                left[shard.split] = left.get(shard.split, 0) - count
                yield group.load(self._columns), count


def _profile_of_training(live: Version, source: str) -> Profile:
    """Profiles a version's training data. Repeated keys give a bound on its duplicate rows."""
    keys = np.load(live.folder / versions.TRAIN_KEYS_FILE, mmap_mode="r")
    span = Span(name="", is_marked=False, source=source)
    statistics = Statistics.read(live.folder / versions.STATISTICS_FILE)
    return profile_of_statistics(span, statistics, count_sorted_repeats(keys))
