"""`QuerySource`, which reads a table from a SQL query."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace_common.base_models import Record
from headrace_common.errors import DataError
from pipeline.data.files import InputFile, describe
from pipeline.data.source import Precedent
from pipeline.data.span_windows import spans_in_window
from pipeline.data.sql.connection import Connection
from pipeline.data.sql.databases import connect
from pipeline.data.sql.queries import Span, run_query, spans_latest_first
from pipeline.data.sql.snapshots import SNAPSHOT_FILE, keep_snapshot, text_columns, texts_of
from pipeline.data.survey import Survey
from pipeline.data.tables.formats.raw import RawBatch, TableFile
from pipeline.data.tables.sample import Sample
from pipeline.data.tables.source import TableSource
from pipeline.data.tables.values import cells, inference
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.config.database import file_of
from pipeline.workspace.records.layout import ColumnLayout
from pipeline.workspace.records.part_folders import discard, is_whole, seal
from pipeline.workspace.storage.digests import DigestMemo, value_digest
from trainer_module.data.dataset import ColumnType

_PREVIEW_ROWS = 50_000
_INDEX_FILE = "spans.json"


class _Index(Record):
    folders: dict[str, str] = {}
    """For `data.freeze_spans`: the snapshot folder of each span that a later span has followed."""


class _Preview(TableFile):
    has_types = True

    def __init__(self, batches: list[pa.RecordBatch], is_whole: bool, options: ReadOptions) -> None:
        super().__init__(Path("the query"), options)
        self._batches, self.is_whole = [rows for rows in batches if len(rows)], is_whole
        self.names = self.checked_names(batches[-1].schema.names)
        self.texts = set.intersection(*map(texts_of, self._batches or batches))

    def batches(self) -> Iterator[RawBatch]:
        first = 1
        for rows in self._batches:
            places = list(range(first, first := first + len(rows)))
            yield RawBatch(rows.rename_columns(self.names), places.copy)


@dataclass(frozen=True)
class QuerySource(TableSource):
    """The result of `data.query`.

    A run calls `captured` and reads the snapshots. `check` and `init` read only the first rows.
    """

    snapshots: tuple[InputFile, ...] = ()
    parts: tuple[str, ...] = ()
    empty_spans: tuple[str, ...] = ()

    def captured(self, parts: Path, memo: DigestMemo) -> Self:
        query = self.data.query or ""
        with connect(self.data.database, self.data.query_folder, self.data) as connection:
            if spans := spans_latest_first(connection, self.data):
                return self._with_spans(connection, spans, parts, memo)
            file = keep_snapshot(run_query(connection, query), None, parts, memo)
        return replace(self, snapshots=(InputFile(file),), parts=(file.parent.name,))

    def lineage(self) -> dict[str, object]:
        return {"query": self.data.query, "parts": list(self.parts)}

    def patterns(self) -> list[tuple[str, str]]:
        from pipeline.data.sql.file_references import texts_in

        file, folder = file_of(self.data.database), self.data.query_folder
        named = [f"{folder}/{text}" for text in texts_in(self.data.query or "")] if folder else []
        files = [("data.query", path) for path in named if Path(path).suffix[1:].isalnum()]
        return [*files, *([("data.database", file)] if file else [])]

    def survey(self, precedent: Precedent) -> Survey:
        found = super().survey(precedent)
        if self.snapshots or self._preview.is_whole:
            return found
        return replace(found, is_whole=False, is_representative=False)

    def find_files(self) -> tuple[list[InputFile], list[str]]:
        notes = [f"The span {span} has no data, so it is not used." for span in self.empty_spans]
        return list(self.snapshots) or [InputFile(self._preview.path)], notes

    def open(self, file: InputFile) -> TableFile:
        table = super().open(file) if self.snapshots else self._preview
        table.decimal_hint = "."
        return table

    def stated_types(
        self, sample: Sample, known: Mapping[str, ColumnLayout]
    ) -> dict[str, ColumnType]:
        """Keeps the database's text columns as categories or text, even if they hold digits.

        SQLite and files store dates, times and booleans as text, so there those types are inferred.
        """
        texts = [set(text_columns(file.path)) for file in self.snapshots] or [self._preview.texts]
        has_few_types = (self.data.database or "sqlite:").startswith("sqlite:")
        stated: dict[str, ColumnType] = {}
        for name in set.intersection(*texts).intersection(sample.columns):
            values = cells.as_text(sample.evidence(name)).drop_null()
            kind = inference.infer_type(values, self.data.missing)
            is_clock = kind == "number" and pc.match_substring(values, ":").true_count > 0
            is_flag = kind == "boolean" and (name not in known or known[name].read_as == kind)
            if kind and not (has_few_types and (kind == "datetime" or is_clock or is_flag)):
                kind = known[name].type if name in known else kind  # type: ignore[assignment]
                stated[name] = "text" if kind == "text" else "category"
        return stated

    def where(self, files: Sequence[InputFile]) -> str:
        return f"the query, for {describe(list(files))}" if files[0].span else "the query"

    def _with_spans(
        self, connection: Connection, spans: list[Span], parts: Path, memo: DigestMemo
    ) -> Self:
        query, by_name = self.data.query or "", {"-".join(span.values()): span for span in spans}
        index = parts / value_digest([self.data.database, self.data.query_folder, query])
        is_frozen = self.data.freeze_spans and is_whole(index, memo)
        known = _Index.read(index / _INDEX_FILE).folders if is_frozen else {}
        files, empty, used = list[InputFile](), [], [index.name]
        for name in spans_in_window(list(by_name), self.data):
            if len(files) == self.data.span_count:
                break
            if name in known and is_whole(parts / known[name], memo):
                path = parts / known[name] / SNAPSHOT_FILE
            else:
                path = keep_snapshot(run_query(connection, query, by_name[name]), name, parts, memo)
            if not pq.read_metadata(path).num_rows:
                empty.append(name)
                continue
            if files:  # The newest span may still grow, so the next run asks for it again.
                known[name] = path.parent.name
            files.append(InputFile(path, span=name))
            used.append(path.parent.name)
        if not files:
            raise DataError("The query gives no rows for any span.")
        discard(index)
        _Index(folders=known).write(index / _INDEX_FILE)
        seal(index)
        return replace(
            self, snapshots=tuple(files[::-1]), parts=tuple(used), empty_spans=tuple(empty)
        )

    @cached_property
    def _preview(self) -> _Preview:
        batches, count = [], 0
        with connect(self.data.database, self.data.query_folder, self.data) as connection:
            spans = spans_latest_first(connection, self.data)
            for span in spans or [{}]:
                with closing(run_query(connection, self.data.query or "", span)) as result:
                    for rows in result:
                        # A query may give all the rows that have no label yet first.
                        labels = [name for name in self.data.labels if name in rows.schema.names]
                        kept = (rows[name].is_valid() for name in labels)
                        batches.append(rows.filter(reduce(pc.and_, kept)) if labels else rows)
                        if (count := count + len(batches[-1])) > _PREVIEW_ROWS:
                            break
                if count:
                    break
        return _Preview(batches, not spans and count <= _PREVIEW_ROWS, self.data.read_options)
