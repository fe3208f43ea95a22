"""The ExampleGen stage, which reads the input files and writes each split as Parquet."""

import dataclasses
import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import apache_beam as beam
from tfx.types.standard_artifacts import Examples, Model

from headrace_common import atomic
from headrace_common.errors import DataError, counted
from headrace_common.locations import portable
from headrace_common.progress import watcher
from pipeline.components.beam.pipelines import PIECES_A_THREAD, data_pipeline
from pipeline.components.cached_stage import LIVE, CachedStage, StageOutput, prefixed
from pipeline.components.stage import LIVE_MODEL, Outcome
from pipeline.data.examples import parts, refusals
from pipeline.data.examples.copy_groups import find_copies
from pipeline.data.examples.labels import notes_on_unlabelled, summarise_label
from pipeline.data.examples.overlap import without_overlap
from pipeline.data.examples.part_writer import PartSpec, in_batches, require_unchanged, write_parts
from pipeline.data.examples.parts import BAD_ROWS_FILE, UNSPLIT, Part
from pipeline.data.examples.periods import borders_of, described, periods_of
from pipeline.data.examples.sections import divided_as_before, keep_sections
from pipeline.data.files import InputFile, matches_of
from pipeline.data.kinds import source_of, survey
from pipeline.data.remarks import Remarks
from pipeline.data.source import FileGroup, Source
from pipeline.data.splits import Borders
from pipeline.data.survey import Survey
from pipeline.evaluation.gate.thresholds import Thresholds
from pipeline.registry import versions
from pipeline.workspace.code_digests import own_code
from pipeline.workspace.records.input_files import (
    INPUTS_FILE,
    path_on_record,
    read_inputs,
    write_inputs,
)
from pipeline.workspace.records.origins import ORIGINS_FOLDER
from pipeline.workspace.records.part_folders import discard, is_whole
from pipeline.workspace.records.privacy import protect
from pipeline.workspace.records.root import LAYOUT_FILE
from pipeline.workspace.records.spans import SPANS_FILE, Span, SpanList
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.digests import value_digest
from trainer_module.data.dataset import SPLITS, Dataset, Shard
from trainer_module.tasks.registry import BUILT_IN

_BYTES_A_PIECE = 2**23
_NOT_INGREDIENTS = {"path", "files", "sources", "window", "validation_sets", "known_in_advance"}
_NOT_INGREDIENTS |= {"query", "database", "query_folder", "spans", "freeze_spans"}
"""The `data` settings that only locate the rows, or change none. The key has the files' digests."""


class ExampleGen(CachedStage):
    """Converts each group of input files into a cached part, and links the parts as examples.

    Only the files without a part are read, so a new file costs no more than its own rows.
    """

    inputs: ClassVar = {LIVE_MODEL: Model}
    outputs: ClassVar = {"examples": Examples}
    identifying_files = ("examples/Split-", "examples/dataset.json")

    @cached_property
    def source(self) -> Source:
        return super().source.captured(self.root.parts, self.memo)

    @cached_property
    def survey(self) -> Survey:
        live, schema = self.live.layout if self.live else None, self.config.validation.schema_file
        found = survey(self.source, self.root, live, schema, self.options.accept_data)
        return self.source.settle(found)

    @cached_property
    def digests(self) -> dict[Path, str]:
        return self.source.fingerprints(self.survey, self.memo)

    def execute(self) -> Outcome:
        protect(self.root, self._data_files())
        if self.options.last_stage == "Pusher":
            self.survey.require_no_doubts()
            self._require_planned_refit()
        return super().execute()

    def ingredients(self) -> dict[str, Any]:
        data = self.config.data.model_dump(mode="json", exclude=_NOT_INGREDIENTS)
        files = [[self._identity(file), file.span] for file in self.survey.files]
        return {
            "the input files": value_digest(files),
            **prefixed("data", data | {"window": self.config.data.time_window}),
            "the columns' types": value_digest(self._how_to_read()),
            "the ignored columns that are used": self._used_ignored,
            LIVE: self._ignored_but_needed_by_live,
            **own_code(__file__),
        }

    def make(self, outputs: dict[str, Path]) -> StageOutput:
        layout, folder = self.survey.layout, outputs["examples"]
        data = self.config.data.model_copy(update={"split": layout.split})
        atomic.remove_drafts(self.root.parts)
        files = [
            own
            for file in self.survey.files
            for own in divided_as_before(file, self._sections_folder(file), self.memo)
        ]
        specs = [
            self._spec(group) for group in self.source.groups(files, self._files_of_live_model())
        ]
        read, reused = self._parts(specs)
        notes = self.survey.notes + self._notes_on_rows(specs, read)
        borders, parts_used = None, [spec.folder.name for spec in specs]
        parts_used += self._keep_sections(specs)
        if time := layout.split.time:
            unsplit = {s.folder: part for s, part in zip(specs, read, strict=True)}
            borders = borders_of(unsplit, data, layout.by_name[time].zone)
            specs = [self._split_by_time(*pair, borders) for pair in zip(specs, read, strict=True)]
            read, _ = self._parts(specs)
            notes.insert(0, described(periods_of(read), layout.by_name[time].type == "datetime"))
        train_keys = self.live.folder / versions.TRAIN_KEYS_FILE if self.live else None
        copies = find_copies(specs, self.live.layout if self.live else None, train_keys)
        if copies.moved:
            specs = [copies.applied_to(spec) for spec in specs]
            read, _ = self._parts(specs)
            layout = layout.model_copy(update={"moved": copies.moved})
        written, left_out = without_overlap(
            list(zip(specs, read, strict=True)),
            self.source.identifying_columns(layout),
            copies.in_test_files,
        )
        specs, read = [spec for spec, _ in written], [part for _, part in written]
        notes += copies.notes + left_out
        parts_used = list(dict.fromkeys([*parts_used, *(spec.folder.name for spec in specs)]))
        shards = self._link_shards(specs, read, folder)
        refusals.require_rows_in_every_split(shards, data, layout)
        label = summarise_label(
            layout,
            [
                (self.source.where(o.files) if len(o.files) > 1 else str(o.file.path), p)
                for o, p in zip(specs, read, strict=True)
            ],
        )
        dataset = Dataset(
            columns=[c.as_column() for c in layout.columns if c.name not in self._withheld],
            label=label,
            shards=shards,
            largest=parts.larger_shapes(part.largest for part in read),
        )
        dataset.write(folder / "dataset.json")
        layout.write(folder / LAYOUT_FILE)
        notes += self.source.review(folder, dataset)
        self.root.remember_layout(layout)

        if reused:
            total = len(self.survey.files)
            watcher().noted(f"Read {total - reused} of {total} files; the rest were cached.")
        write_inputs(folder / INPUTS_FILE, self.survey.inputs(self.digests))
        SpanList(spans=self._spans(specs, read)).write(folder / SPANS_FILE)
        summary = " · ".join(f"{dataset.rows(split):,} {split}" for split in dataset.splits)
        test_files = sorted(self.digests[f.path] for f in self.survey.files if f.split == "test")
        lineage = self.source.lineage()
        details = {
            **lineage,
            "test_files": test_files and value_digest(test_files),
            "time_starts": borders and (borders.eval, borders.test),
            "periods": periods_of(read),
            "parts": [*parts_used, *lineage.get("parts", ())],
        }
        return StageOutput(
            f"{summary}, from {self.source.where(self.survey.files)}", notes, details
        )

    def artifact_properties(self, folder: Path) -> dict[str, dict[str, Any]]:
        split_names = json.dumps(Dataset.of_examples(folder / "examples").splits)
        formats = {"payload_format": "FORMAT_PARQUET", "file_format": "FILE_FORMAT_PARQUET"}
        return {"examples": {"split_names": split_names, **formats}}

    def _how_to_read(self) -> dict[str, Any]:
        return self.survey.layout.model_dump(mode="json", exclude={"telling"})

    def _data_files(self) -> list[Path]:
        """Lists the input files. A query is not surveyed: that would write to an unready root."""
        if not self.config.data.query:
            return self.survey.paths
        return [path for _, own in source_of(self.config).patterns() for path in matches_of(own)]

    def _require_planned_refit(self) -> None:
        """Refuses data that needs a split by time, if the compiled pipeline has no Refitter."""
        time, config = self.survey.layout.split.time, self.config
        if (
            time
            and not (config.data.split.time or self.options.refit)
            and config.train.refit is None
        ):
            raise DataError(
                f'The label follows "{time}", so a split by hash would give too good a score. Set '
                f'data.split.time to "{time}", or data.split.by to [] to split row by row.'
            )

    @cached_property
    def _ignored(self) -> set[str]:
        """The ignored columns of a table. Those of images are small, and are always kept."""
        layout = self.survey.layout
        columns = layout.columns if self.source.has_plain_columns else []
        return {column.name for column in columns if column.role == "ignored"}

    @cached_property
    def _used_ignored(self) -> list[str]:
        """The ignored columns that a setting names, or all of them if the user's code runs."""
        config, split = self.config, self.survey.layout.split
        if config.components or config.task.type not in BUILT_IN:
            return sorted(self._ignored)
        named = {*config.logged_fields, *config.gate.groups, config.gate.baseline}
        named |= {name for columns in Thresholds.of(config.task).slices for name in columns}
        return sorted(self._ignored & {*named, *split.by, split.time})

    @cached_property
    def _ignored_but_needed_by_live(self) -> list[str]:
        """The gate needs these to score the live model, and to recognise its training rows."""
        if not (live := self.live and self.live.layout):
            return []
        needed = {column.name for column in live.columns if column.role == "feature"}
        if live.key_columns != self.survey.layout.key_columns:
            needed |= set(live.key_columns)
        return sorted(self._ignored & needed - set(self._used_ignored))

    @cached_property
    def _withheld(self) -> list[str]:
        """The ignored columns that nothing needs. They are left out of the examples."""
        return sorted(self._ignored - {*self._used_ignored, *self._ignored_but_needed_by_live})

    def _files_of_live_model(self) -> set[Path]:
        if not (self.live and self.live.record):
            return set()
        before = {(i.path, i.sha256) for i in read_inputs(self.live.folder / versions.INPUTS_FILE)}
        return {path for path, own in self.digests.items() if (path_on_record(path), own) in before}

    def _identity(self, file: InputFile) -> list[Any]:
        content = [[portable(path), self.digests[path]] for path in file.paths]
        return [
            content,
            file.source,
            file.split,
            file.facts,
            *([file.section] if file.section else []),
        ]

    def _spec(self, group: FileGroup) -> PartSpec:
        given, tolerates = self.survey.given_splits, self.config.data.max_bad_rows > 0
        key = [list(map(self._identity, group)), given, tolerates, self._reading_key]
        digests = {path: self.digests[path] for file in group for path in file.paths}
        folder = self.root.parts / value_digest(key)
        return PartSpec(
            self.source,
            group,
            digests,
            self.survey.layout,
            folder,
            given,
            tolerates,
            self._withheld,
        )

    def _sections_folder(self, file: InputFile) -> Path:
        whole = dataclasses.replace(file, section=None)
        return self.root.parts / value_digest(
            ["sections", self._identity(whole), self._reading_key]
        )

    def _keep_sections(self, specs: Sequence[PartSpec]) -> list[str]:
        """Stores where each large file was divided, and returns the names of those records.

        Call it after reading: only then is it certain that the file did not change meanwhile.
        """
        divided = defaultdict(list)
        for file in (spec.file for spec in specs):
            if file.section:
                divided[self._sections_folder(file)].append(file.section)
        for folder, sections in divided.items():
            keep_sections(sorted(set(sections)), folder, self.memo)
        return [folder.name for folder in divided]

    @cached_property
    def _reading_key(self) -> str:
        return value_digest([self._how_to_read(), self._withheld, own_code(__file__)])

    def _split_by_time(self, spec: PartSpec, part: Part, borders: Borders) -> PartSpec:
        if UNSPLIT not in part.periods:
            return spec
        borders = borders.as_seen_from(*part.periods[UNSPLIT])
        folder = self.root.parts / value_digest([spec.folder.name, borders])
        return dataclasses.replace(spec, folder=folder, unsplit=spec.folder, borders=borders)

    def _parts(self, specs: Sequence[PartSpec]) -> tuple[list[Part], int]:
        """Writes the missing parts. Returns all parts, and the number of files that were cached."""
        lacking = [spec for spec in specs if not is_whole(spec.folder, self.memo)]
        if lacking:
            size = sum(path.stat().st_size for o in lacking for path in o.digests if path.exists())
            work = in_batches(lacking)
            pieces = min(PIECES_A_THREAD * len(work), max(size // _BYTES_A_PIECE, len(work)))
            with data_pipeline(self.config.beam, pieces if work[1:] else 1) as pipeline:
                _ = pipeline | beam.Create(work) | beam.Map(write_parts)
            for spec in lacking:
                mirror.fetch(spec.folder, prune=True)
            _discard_if_files_changed(
                [spec for spec in lacking if spec.file.section and not spec.unsplit]
            )
        cached = len(self.survey.files) - len(
            {(f.path, f.source, f.split) for o in lacking for f in o.files}
        )
        return [parts.read_part(spec.folder) for spec in specs], cached

    def _notes_on_rows(self, specs: Sequence[PartSpec], read: Sequence[Part]) -> list[str]:
        notes = []
        if bad := refusals.count_tolerated_bad_rows(read, self.source):
            kept = self.root.bad_rows(self.run)
            lists = (spec.folder / BAD_ROWS_FILE for spec in specs)
            with atomic.writing_file(kept) as draft, draft.open("wb") as file:
                for listed in filter(Path.exists, lists):
                    with listed.open("rb") as rows:
                        shutil.copyfileobj(rows, file)
            notes.append(f"Left out {counted(bad, 'bad row')}, kept with the reasons in {kept}.")
        notes += notes_on_unlabelled(self.survey.layout, read)
        remarks = Remarks()
        for part in read:
            remarks.add(part.remarks)
        notes += [line for line in remarks.lines() if line not in self.survey.notes]
        if not any(part.rows for part in read):
            raise DataError(f"No usable row is left in {self.source.where(self.survey.files)}.")
        return notes

    def _link_shards(
        self, specs: Sequence[PartSpec], read: Sequence[Part], folder: Path
    ) -> list[Shard]:
        spans = {spec.file.span for spec in specs if spec.file.span and not spec.file.split}
        newest = (
            max(spans, key=lambda span: [int(n) for n in span.split("-")]) if len(spans) > 1 else ""
        )
        shards = []
        for index, (spec, part) in enumerate(zip(specs, read, strict=True)):
            for split, rows in sorted(part.rows.items()):
                file = _shard_file(split, index)
                parts.link_or_copy(spec.folder / f"{split}.parquet", folder / file)
                if (origins := spec.folder / ORIGINS_FOLDER / f"{split}.parquet").exists():
                    parts.link_or_copy(origins, folder / ORIGINS_FOLDER / file)
                is_newest = spec.file.span == newest and split in SPLITS
                shards.append(
                    Shard(
                        split=split,
                        source=spec.file.source,
                        file=file,
                        rows=rows,
                        span=spec.file.span,
                        is_newest_span=is_newest,
                    )
                )
        return shards

    def _spans(self, specs: Sequence[PartSpec], read: Sequence[Part]) -> list[Span]:
        spans: dict[tuple[str, str | None, str], Span] = {}
        for index, (spec, part) in enumerate(zip(specs, read, strict=True)):
            file = spec.file
            if part.rows and (file.span or self.source.files_are_spans):
                name = file.span or path_on_record(file.path)
                empty = Span(
                    name=name,
                    is_marked=bool(file.span),
                    source=file.source,
                    split=file.split,
                    files=len(spec.files),
                )
                span = spans.setdefault((file.source, file.split, name), empty)
                span.shards.extend(_shard_file(split, index) for split in part.rows)
        return sorted(spans.values(), key=lambda span: span.position)


def _discard_if_files_changed(specs: Sequence[PartSpec]) -> None:
    try:
        require_unchanged({path: own for spec in specs for path, own in spec.digests.items()})
    except DataError:
        for spec in specs:
            discard(spec.folder)
        raise


def _shard_file(split: str, index: int) -> str:
    return f"Split-{split}/data-{index:05d}.parquet"
