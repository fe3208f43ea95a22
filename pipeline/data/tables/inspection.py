"""Shows a table as the pipeline reads it, for `headrace inspect`."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError, counted
from headrace_common.progress import watcher
from pipeline.data import bad_rows
from pipeline.data.bad_rows import BadRow
from pipeline.data.remarks import Remarks
from pipeline.data.tables.formats.raw import TableFile, unnamed
from pipeline.data.tables.label_columns import is_tagged, tag_column
from pipeline.data.tables.layouts import infer_column, notes_on_years, with_spellings
from pipeline.data.tables.reader import read, require_alike
from pipeline.data.tables.source import TableSource, sample_with_rows
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.layout import ColumnLayout, Layout


class Inspection:
    """A table's typed rows and their summary. Without a `layout`, it infers one with no label."""

    def __init__(
        self, files: Sequence[TableFile], data: Data, layout: Layout | None = None
    ) -> None:
        self._files = files
        self._allowed_share = data.max_bad_rows
        self.layout = layout or self._inferred_layout(data)

    def batches(self) -> Iterator[pa.RecordBatch]:
        good = bad = 0
        examples: list[BadRow] = []
        remarks = Remarks()
        for chunk in (chunk for file in self._files for chunk in read(file, self.layout)):
            remarks.add(chunk.remarks)
            good, bad = good + len(chunk.rows), bad + len(chunk.bad_rows)
            examples = [*examples, *chunk.bad_rows][: bad_rows.SHOWN]
            if bad and not self._allowed_share:
                break
            yield chunk.rows
        if bad > self._allowed_share * (good + bad):
            raise DataError(f"{bad_rows.describe(examples, bad)}\n{TableSource.bad_row_advice}")
        for line in [*notes_on_years(self.layout.columns, self.layout.options), *remarks.lines()]:
            watcher().noted(line)
        if bad:
            watcher().noted(f"Left out {counted(bad, 'bad row')}.")

    def summary(self) -> dict[str, Any]:
        columns = self.layout.columns
        missing = dict.fromkeys(self.layout.by_name, 0)
        totals = {column.name: 0.0 for column in columns if column.type == "number"}
        distinct = {
            c.name: pa.array([], pa.string()) for c in columns if c.type == "category" or c.tags
        }
        count = 0
        for rows in self.batches():
            count += len(rows)
            for name in missing:
                missing[name] += rows[name].null_count
            for name in totals:
                totals[name] += pc.sum(rows[name], min_count=0).as_py()
            for name, seen in distinct.items():
                values = rows[name].flatten() if pa.types.is_list(rows[name].type) else rows[name]
                distinct[name] = pa.concat_arrays([seen, values.drop_null()]).unique()

        described: dict[str, dict[str, Any]] = {}
        for column in columns:
            name, present = column.name, count - missing[column.name]
            described[name] = {
                "type": "tags" if column.tags else column.type,
                "missing": missing[name],
            }
            if name in totals:
                described[name]["mean"] = totals[name] / present if present else None
            if name in distinct:
                described[name]["distinct"] = len(distinct[name])
        return {"rows": count, "columns": described}

    def _inferred_layout(self, data: Data) -> Layout:
        require_alike(self._files)
        where = ", ".join(file.path.name for file in self._files[:3])
        listed = [*data.labels, *(name for name, kind in data.types.items() if kind == "tags")]
        sample = sample_with_rows(self._files, where, labels=listed)
        columns = []
        for index, name in enumerate(sample.columns):
            kind = data.types.get(name)
            if kind == "tags" or (
                name == data.label and is_tagged(data, sample.evidence(name), {})
            ):
                columns.append(tag_column(name, sample.evidence(name), data, None))
            elif kind:
                columns.append(ColumnLayout(name=name, type=kind, is_declared=True))
            elif name not in data.ignore and (
                column := infer_column(name, sample, data.read_options)
            ):
                columns.append(column)
            elif name != unnamed(index):
                columns.append(ColumnLayout(name=name, type="category", role="ignored"))
        options = data.read_options
        return Layout(columns=with_spellings(columns, sample, options, ()), options=options)
