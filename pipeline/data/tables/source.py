"""`TableSource`, which reads tables from files."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from headrace_common.errors import MOST_PROBLEMS, DataError, SettingError, counted, listing
from pipeline.data import splits
from pipeline.data.classes import are_labelled, class_counts, rarest_classes, require_few_classes
from pipeline.data.files import (
    NOT_DATA,
    SPAN_MARK,
    InputFile,
    data_patterns,
    files_at,
    input_files,
    matching_files,
)
from pipeline.data.floors import floor_lines
from pipeline.data.small_sets import placements
from pipeline.data.source import Chunk, FileGroup, Precedent, Source
from pipeline.data.survey import Survey, UnknownColumnsError
from pipeline.data.tables.as_frame import lay_out_as_frame
from pipeline.data.tables.as_written import lay_out_as_written
from pipeline.data.tables.file_groups import grouped, read_together
from pipeline.data.tables.formats.opening import open_input
from pipeline.data.tables.formats.partitions import partitioned, values_in
from pipeline.data.tables.formats.raw import TableFile
from pipeline.data.tables.label_columns import is_tagged, refusal_of
from pipeline.data.tables.layouts import lay_out, training_spellings, typed_sample
from pipeline.data.tables.leakage_review import LeakageReview
from pipeline.data.tables.module_columns import raw_column_of
from pipeline.data.tables.reader import read, require_alike
from pipeline.data.tables.row_keys import numbered, row_keys
from pipeline.data.tables.sample import Sample, first_texts, sample_of
from pipeline.data.tables.spellings import spellings_in
from pipeline.data.tables.values.offsets import with_offsets
from pipeline.workspace.config.columns import unknown_column
from pipeline.workspace.config.data import Data, MediaOptions, Split
from pipeline.workspace.records.category_spelling import respelled
from pipeline.workspace.records.layout import ColumnLayout, Layout
from pipeline.workspace.storage.digests import settled_stamp
from trainer_module.data.dataset import ColumnType, joined
from trainer_module.task_settings import Needs

_last_survey: list[tuple[object, Survey]] = []
"""The latest survey with its cache key. A run's ExampleGen reuses the one that its check made."""


class TableSource(Source):
    """Tables in CSV, JSON, Parquet, Excel or TFRecord files."""

    kind = "table"
    has_plain_columns = True
    row_group_size = 65_536
    skipped_names = NOT_DATA
    bad_row_advice = (
        "Correct the file, state a type in data.types, or name a missing value in data.missing."
    )
    files_are_spans = True
    splits_by_rule_alone = True

    def survey(self, precedent: Precedent) -> Survey:
        _require_table_settings(self.data, self.needs)
        files, notes = self.find_files()
        stamps = [settled_stamp(file.path) for file in files]
        key = (self, precedent, files, notes, stamps)
        if not (all(stamps) and _last_survey and _last_survey[0][0] == key):
            _last_survey[:] = [(key, self._survey(precedent, files, list(notes)))]
        return _last_survey[0][1]

    def _survey(self, precedent: Precedent, files: list[InputFile], notes: list[str]) -> Survey:
        data, live = self.data, precedent.live
        tables = list(map(self.open, files))
        require_alike(tables)
        names = list(dict.fromkeys(name for table in tables for name in table.names))
        if (key := self.needs.label_key) and not data.label:
            data = data.model_copy(update={"label": raw_column_of(key, names) or ""})
        unknown = _unknown_columns(data, names, self.where(files), live)
        if names and (problems := list(islice(unknown, MOST_PROBLEMS + 1))):
            raise UnknownColumnsError(problems, names)
        listed = () if self.needs.label_key else data.labels
        sample = sample_with_rows(tables, self.where(files), self.needs.as_written, listed)
        unused = _partitions_to_ignore(data, files, live)
        data = data.model_copy(update={"ignore": (*data.ignore, *unused)})

        split, doubts = _split_as_before(data, precedent.latest, names), []
        review, layout_notes = self._laid_out(data, split, sample, precedent)
        if not (split.is_stated or split.by) and (found := review.dependence()):
            if found.doubt:
                doubts.append(f"The score may be too good, because {found.evidence}. {found.doubt}")
            else:
                column = found.column if found.rule == "time" else (found.column,)
                split = split.model_copy(update={found.rule: column})
                review, layout_notes = self._laid_out(data, split, sample, precedent)
        doubts += review.doubts_about_leaks(live)
        layout = review.layout.model_copy(update={"telling": review.telling_columns()})
        # What is ambiguous in the first file is asked about now, and not in the middle of a run.
        spellings_in(tables[0], first_texts(tables[0]), layout.columns)

        notes += [*_notes_on_split(layout), *layout_notes]
        notes += [
            f'The folders "{name}=…" are not used as a feature. To use them, add "{name}" to '
            "data.types."
            for name in unused
        ]
        notes += {k: v for table in tables[::-1] for k, v in table.assumptions.items()}.values()
        rows = respelled(review.rows, layout.spellings)
        has_classes = len(data.labels) == 1 and layout.label.type != "number"
        classes = sorted(class_counts(rows[layout.label.name], layout)) if has_classes else []
        whole = Survey(files, layout, rows, classes, notes, sample.is_whole, doubts=doubts)
        return replace(whole, is_representative=not self.needs.label_key)

    def _laid_out(
        self, data: Data, split: Split, sample: Sample, precedent: Precedent
    ) -> tuple[LeakageReview, list[str]]:
        """Lays the sample out for this split. Returns its leakage review, and notes to show."""
        live, latest, is_found = precedent.live, precedent.latest, split != data.split
        data, known = data.model_copy(update={"split": split}), live.by_name if live else {}
        stated = self.stated_types(sample, known) | dict(precedent.curated_types)
        if self._has_tags(data, sample, precedent):
            stated[data.labels[0]] = "categories"
        lay = lay_out_as_frame if self.needs.as_frame else lay_out
        lay = lay_out_as_written if self.needs.as_written else lay
        layout, notes = lay(sample, data, known, stated, self.needs)
        least = Needs(least_label=self.needs.least_label, label=bool(data.label))
        layout = layout.model_copy(update={"split": split, "needs": least})
        if not any(column.role == "feature" for column in layout.columns):
            raise DataError(
                "No column is left to learn from, besides identifiers and ignored ones."
            )
        rows = typed_sample(sample, layout)
        if layout.label.tags:
            require_few_classes(layout.label, class_counts(rows[layout.label.name], layout))
        layout = with_offsets(layout, rows if self.needs.offsets else None, self.needs.inputs)
        earlier = latest if latest and not latest.split.by else None
        keys = splits.key_columns(layout, rows, earlier.key_columns if earlier else [])
        if earlier and earlier.key_columns == keys:
            numbers_copies = earlier.numbers_copies
        else:
            numbers_copies = splits.are_equal_by_chance(rows.select(keys))
        decided = {
            "key_columns": keys,
            "numbers_copies": numbers_copies and not (split.by or split.time),
            "is_split_found": is_found,
            "spellings": training_spellings(layout, rows, live.spellings if live else {}),
        }
        layout = layout.model_copy(update=decided)
        layout = layout.model_copy(update={"placed": layout.placed_as(latest)})
        return LeakageReview(
            data, layout, sample, rows, self.needs.named, self.needs.mentioned
        ), notes

    def _has_tags(self, data: Data, sample: Sample, precedent: Precedent) -> bool:
        if len(data.labels) != 1 or self.needs.label_key:
            return False
        decided = {**precedent.label_types, **precedent.curated_types}
        has_tags = is_tagged(data, sample.evidence(data.labels[0]), decided)
        if has_tags and (self.needs.as_written or self.needs.as_frame):
            raise refusal_of("tags")
        return has_tags

    def settle(self, found: Survey) -> Survey:
        layout, placed = found.layout, found.layout.placed
        if placed is None and (found.is_whole or layout.split.by):
            files = [file for file in found.files if not file.split]
            is_sample = len(files) == len(found.files) or not found.is_whole
            batches = [found.sample] if is_sample else [c.rows for c in self.read(files, layout)]
            rows = joined(batches) if batches else found.sample[:0]
            keys = row_keys(rows, layout.key_columns)
            is_labelled = are_labelled(rows, layout)
            placed = placements(
                (numbered(keys) if layout.numbers_copies else keys)[is_labelled],
                rarest_classes(rows.filter(is_labelled), layout) if found.is_whole else None,
                layout.split,
                found.given_splits,
            )
        return replace(found, layout=layout.model_copy(update={"placed": placed or {}}))

    def find_files(self) -> tuple[list[InputFile], list[str]]:
        """Returns the files, and what the user should know about them."""

        patterns = {key: pattern for key, pattern, _ in data_patterns(self.data)}

        def find(pattern: str, key: str, is_span: bool) -> list[InputFile]:
            if is_span:
                found = partitioned(files_at(pattern), patterns[key])
                return [file for file in found if self.open(file).has_rows]
            return partitioned(matching_files(pattern, key), pattern)

        return input_files(self.data, find)

    def open(self, file: InputFile) -> TableFile:
        return open_input(file, self.data.read_options)

    def stated_types(
        self, sample: Sample, known: Mapping[str, ColumnLayout]
    ) -> dict[str, ColumnType]:
        """Returns the types that the data declares, as a database does. Files declare none."""
        return {}

    def groups(self, files: Sequence[InputFile], known: Collection[Path]) -> list[FileGroup]:
        return grouped(files, known, lambda file: self.open(file).sections())

    def read(self, files: Sequence[InputFile], layout: Layout) -> Iterator[Chunk]:
        if files[0].section:
            return read(self.open(files[0]), layout, section=files[0].section)
        return read_together(list(map(self.open, files)), layout)

    def describe(self, found: Survey, task: str) -> str:
        features = counted(len(found.dataset().features()), "column")
        origin = f"from {features} of {self.where(found.files)}"
        if self.data.label_order:
            names = listing(f'"{name}"' for name in self.data.labels)
            return f"predicts {names} {origin}"
        goal = f"one of {len(found.classes)} classes" if found.classes else "a number"
        if found.layout.label.tags:
            goal = f"any of {counted(len(found.classes), 'tag')}"
        goal = f", {goal}," if found.is_representative else ""
        return f'predicts "{self.needs.label_key or self.data.label}"{goal} {origin}'

    def comments(self, found: Survey) -> tuple[dict[str, str], list[str]]:
        groups: dict[str, list[str]] = {}
        for column in found.layout.columns:
            if column.role in ("feature", "identifier"):
                group = column.type if column.role == "feature" else "left out as identifiers"
                groups.setdefault(group, []).append(column.name)
        classes = listing(found.classes)
        goal = f"classes: {classes}" if classes else "a number, so this is regression"
        label, tags = found.dataset().label, None
        if label.several:
            goal = listing(
                f"{own.name}: {'/'.join(own.classes) or 'a number'}" for own in label.each
            )
        elif label.has_tags:
            goal, tags = f"tags: {classes}", found.sample[label.name]
        return {"label": goal}, [
            "",
            "# The columns are read as follows. data.types and data.ignore change that.",
            *(f"#   {group}: {listing(names, most=12)}" for group, names in groups.items()),
            "",
            "# train:",
            "#   steps: 2000           # by default, until the eval split stops improving",
            *floor_lines(label, tags),
            "#   slices: [some_column]",
        ]


def _split_as_before(data: Data, latest: Layout | None, names: Collection[str]) -> Split:
    """Returns the split that an earlier run found in the data, unless the config states one."""
    if data.split.is_stated or not (latest and latest.is_split_found):
        return data.split
    by, time = latest.split.by, latest.split.time
    if not {*by, *filter(None, [time])} <= set(names) or (
        time and (data.files or data.split.folds)
    ):
        return data.split
    return data.split.model_copy(update={"time": time} if time else {"by": by})


def _notes_on_split(layout: Layout) -> Iterator[str]:
    other = "To split row by row instead, set data.split.by to []."
    if layout.is_split_found and (time := layout.split.time):
        yield f'The label follows "{time}", so the latest rows are the test split. {other}'
    elif layout.is_split_found:
        yield (
            f'Rows that share a value of "{layout.split.by[0]}" are alike, so they stay in one '
            f"split, and the model is scored on values that it has not seen. {other}"
        )


def _partitions_to_ignore(data: Data, files: Sequence[InputFile], live: Layout | None) -> list[str]:
    """Returns the partition columns that are not features: those that mark the span, and those that
    the live model's callers do not send."""
    folders = (values_in(Path(pattern, "file")) for _, pattern, _ in data_patterns(data))
    spans = {name for some in folders for name, v in some.items() if SPAN_MARK.search(v or "")}
    is_used = {c.name: c.role != "ignored" for c in live.columns} if live else {}
    return [
        name
        for name in values_in(files[0].path)
        if name in (files[0].facts or ())
        if not is_used.get(name, not (live or name in spans))
        if name not in (*data.types, *data.ignore, *data.labels, data.weight)
    ]


def _require_table_settings(data: Data, needs: Needs) -> None:
    if data.format not in ("auto", "table"):
        raise SettingError("data.format", "this task reads tables. Set task.type.")
    if not (data.label or needs.label_key):
        raise SettingError("data.label", "is required.")
    for name in sorted(data.model_fields_set & set(MediaOptions.model_fields)):
        raise SettingError(f"data.{name}", "applies to images, but this task reads tables.")


def sample_with_rows(
    tables: Sequence[TableFile], where: str, keeps_lists: bool = False, labels: Collection[str] = ()
) -> Sample:
    tables = [table for table in tables if table.names]
    if not tables:
        raise DataError(f"There is no data in {where}.")
    sample = sample_of(tables, keeps_lists, labels)
    if not sample.rows:
        malformed = (
            row for table in tables for batch in table.batches() for row in batch.malformed
        )
        raise DataError(str(next(malformed, f"There is only a header in {where}, and no rows.")))
    return sample


def _unknown_columns(
    data: Data, names: list[str], where: str, live: Layout | None
) -> Iterator[SettingError]:
    named = [*(("data.label", name) for name in data.labels), ("data.weight", data.weight)]
    named += [("data.split.time", data.split.time), *(("data.split.by", n) for n in data.split.by)]
    # Ignoring a column that the live model knows is how one accepts that it is gone.
    known = live.by_name if live else {}
    named += [("data.ignore", name) for name in data.ignore if name not in known]
    named += [("data.known_in_advance", name) for name in data.known_in_advance]
    named += [(f"data.types.{name}", name) for name in data.types if name not in known]
    for key, name in named:
        if name is None or name in names:
            continue
        if key == "data.label" and {part.strip() for part in name.split(",")} <= set(names):
            advice = f"Several labels are written in brackets, as [{name}]."
            yield SettingError(key, f'there is no column "{name}". {advice}')
        else:
            yield unknown_column(key, name, names, where)
    for name in (name for name in data.labels if name in (*data.ignore, data.weight)):
        yield SettingError("data.label", f'"{name}" cannot also be ignored or be the weight.')
