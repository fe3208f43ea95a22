"""The categories that a model was trained on, in the spelling that it knows them by."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.records.category_spelling import UnicodeForm, comparable, form_counts, in_form
from pipeline.records.layout import Layout
from pipeline.registry.versions import STATISTICS_FILE, Version
from pipeline.validation.statistics import Statistics

_VOCABULARY_FILE = Path("assets", "tokens")
"""The tabular task's, with a line `column=value` for each category and word."""


class KnownCategories:
    def __init__(self, layout: Layout, values: Mapping[str, Sequence[str]]) -> None:
        """`values` has each column's categories or words, the commonest first."""
        self.values = values
        self._texts = {column.name for column in layout.columns if column.type == "text"}

    @classmethod
    def read(cls, model: Path, statistics: Path, layout: Layout) -> Self:
        """The statistics list a column's commonest thousand, and a vocabulary may list more."""
        names = [name for name in layout.spelled_columns if name != layout.label.name]
        if not names:
            return cls(layout, {})
        train, vocabulary = Statistics.read(statistics), model / _VOCABULARY_FILE
        lines = vocabulary.read_bytes().decode(errors="replace") if vocabulary.exists() else ""
        tokens = defaultdict(list)
        for line in lines.split("\n"):
            tokens[line.partition("=")[0]].append(line)
        values = {}
        for name in names:
            own = (t for t in tokens[name.partition("=")[0]] if t.startswith(f"{name}="))
            listed = [token.removeprefix(f"{name}=") for token in own]
            listed += train.category_counts(name) if name in train.columns else ()
            values[name] = list(dict.fromkeys(filter(None, listed)))
        return cls(layout, values)

    @classmethod
    def of(cls, version: Version) -> Self:
        return cls.read(
            version.folder, version.folder / STATISTICS_FILE, version.layout or Layout()
        )

    def respelled(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """A value that the model knows stays. Another takes the model's spelling, if it has one."""
        columns = [
            self._respelled(name, values) if name in self.values else values
            for name, values in zip(rows.schema.names, rows.columns, strict=True)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=rows.schema)

    def _respelled(self, name: str, values: pa.Array) -> pa.Array:
        if name in self._texts:
            return in_form(values, form) if (form := self._forms[name]) else values
        unseen = pa.array(set(values.unique().to_pylist()) - self._sets[name], pa.string())
        if not len(unseen):
            return values
        known = pa.array(map(self._by_key[name].get, comparable(unseen).to_pylist()), pa.string())
        return pc.coalesce(known.take(pc.index_in(values, unseen)), values)

    @cached_property
    def _sets(self) -> dict[str, set[str | None]]:
        return {name: {*values, None} for name, values in self.values.items()}

    @cached_property
    def _by_key(self) -> dict[str, dict[str, str]]:
        by_key = {}
        for name, values in self.values.items():
            keys = comparable(pa.array(values, pa.string())).to_pylist()
            by_key[name] = dict(zip(reversed(keys), reversed(values), strict=True))
        return by_key

    @cached_property
    def _forms(self) -> dict[str, UnicodeForm | None]:
        """None for a text column that the model knows in both forms, or in neither."""
        forms = {}
        for name in self._texts & self.values.keys():
            counts = form_counts(pa.array(self.values[name], pa.string()))
            shown = [form for form, count in counts.items() if count]
            forms[name] = shown[0] if len(shown) == 1 else None
        return forms
