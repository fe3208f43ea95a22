"""The categories that a model was trained on, and the respelling of new rows to match them."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.values.cells import MISSING_TEXT
from pipeline.data.validation.statistics import MOST_LISTED, Statistics
from pipeline.registry.versions import STATISTICS_FILE, Version
from pipeline.workspace.records.category_spelling import (
    CategorySpelling,
    UnicodeForm,
    comparable,
    form_counts,
    in_form,
)
from pipeline.workspace.records.layout import Layout
from trainer_module.data.tokens import is_masked, masked

_VOCABULARY_FILE = Path("assets", "tokens")
"""The tabular task's vocabulary: a line `column=value` for each category or word, or its hash."""

_MOST_LOST_ZEROS = 8
_BOOLEANS = (("true", "false"), ("yes", "no"), ("y", "n"), ("t", "f"), ("1", "0"), ("on", "off"))
_WORDS_FOR_NULL = {"None", "none", "NONE", "NA"}
"""Words that can be categories here, but that a caller's pandas or YAML turns into a null."""


class KnownCategories:
    def __init__(
        self, layout: Layout, values: Mapping[str, Sequence[str]], full: Collection[str] = ()
    ) -> None:
        """`values` lists each column's categories or words, or their hashes, the commonest first.

        `full` names the columns that had no missing value in training.
        """
        self.values = {n: [v for v in own if not is_masked(v)] for n, own in values.items()}
        """The values that the version stores in plain text, and not as hashes."""
        self._masks = {name: set(filter(is_masked, own)) for name, own in values.items()}
        self._texts = {column.name for column in layout.columns if column.type == "text"}
        self._verbatim = {column.name for column in layout.columns if column.is_verbatim}
        self._labels = {column.name for column in layout.columns if column.role == "label"}
        self._spellings, self._full = layout.spellings, set(full)
        words = {name: _WORDS_FOR_NULL.intersection(values[name]) for name in full}
        self._for_null = {name: own.pop() for name, own in words.items() if len(own) == 1}

    @classmethod
    def read(cls, model: Path, statistics: Path, layout: Layout) -> Self:
        """Reads the model's vocabulary, and the statistics, which list the commonest thousand."""
        columns = layout.by_name
        names = [name for name in layout.spelled_columns if columns[name].role != "label"]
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
        full = [name for name in names if name in train.columns and not train.missing_share(name)]
        return cls(layout, values, full)

    @classmethod
    def of(cls, version: Version) -> Self:
        return cls.read(
            version.folder, version.folder / STATISTICS_FILE, version.layout or Layout()
        )

    def expect_rows_of(self, layout: Layout) -> None:
        """Prepares `respelled` for rows that were read by another layout.

        That may have trimmed a column which this model takes as written, and made its "?" missing.
        """
        cleaned = self._verbatim - {column.name for column in layout.columns if column.is_verbatim}
        self._verbatim -= cleaned
        for name in (cleaned - self._texts) & self._full:
            if marks := [value for value in self.values[name] if value.strip() in MISSING_TEXT]:
                self._for_null[name] = marks[0]

    def knows(self, name: str, value: str) -> bool:
        return value in self._sets[name] or masked(value) in self._masks[name]

    def are_known(self, name: str, values: pa.Array) -> np.ndarray:
        known = [
            value for value in values.drop_null().unique().to_pylist() if self.knows(name, value)
        ]
        return pc.is_in(values, pa.array(known, pa.string())).to_numpy(zero_copy_only=False)

    def count(self, name: str) -> int:
        return len(self._masks[name].union(map(masked, self.values[name])))

    def respelled(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Replaces each unknown value by the known value that it stands for, if exactly one fits.

        That restores lost leading zeros, a changed case, and a word that came as a boolean or a
        null.
        """
        columns = [
            self._respelled(name, values) if name in self.values else values
            for name, values in zip(rows.schema.names, rows.columns, strict=True)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=rows.schema)

    def _respelled(self, name: str, values: pa.Array) -> pa.Array:
        if name in self._texts:
            form = None if name in self._verbatim else self._forms[name]
            return in_form(values, form) if form else values
        if name in self._for_null:
            values = values.fill_null(self._for_null[name])
        distinct = values.drop_null().unique().to_pylist()
        if name in self._verbatim and self.count(name) >= MOST_LISTED:
            # A team's own model may know a value that is not listed.
            distinct = [value for value in distinct if value in _BOOLEANS[0]]
        unseen = pa.array([value for value in distinct if not self.knows(name, value)], pa.string())
        if not len(unseen):
            return values
        spelled = self._spellings.get(name, CategorySpelling()).applied_to(unseen)
        keys = comparable(pc.utf8_trim_whitespace(unseen))
        pairs = zip(spelled.to_pylist(), keys.to_pylist(), strict=True)
        known = pa.array((self._only_reading(name, *pair) for pair in pairs), pa.string())
        return pc.coalesce(known.take(pc.index_in(values, unseen)), values)

    def _only_reading(self, name: str, spelled: str, key: str) -> str | None:
        """Returns the one known value that fits. Against hashes, it tries the likely spellings."""
        if key in self._by_key[name]:
            return self._by_key[name][key]
        if self.knows(name, spelled):
            return spelled
        found = set(self._by_loose_key[name].get(bare := _loose(key), ()))
        if self._masks[name]:
            tried = {spelled.lower(), spelled.upper(), spelled.title(), spelled.capitalize()}
            if bare[:1].isdigit():
                tried = tried.union("0" * count + bare for count in range(_MOST_LOST_ZEROS))
            found |= {value for value in tried if masked(value) in self._masks[name]}
        found = found or self._booleans_like(name, bare)
        return found.pop() if len(found) == 1 else None

    def _booleans_like(self, name: str, word: str) -> set[str]:
        """Returns the known values that mean the same: "Yes" for JSON's true, or "True" for 1.

        For the label, any word for yes or no stands for any other.
        """
        known = self._by_loose_key[name]
        pairs = _BOOLEANS if word in _BOOLEANS[0] or name in self._labels else _BOOLEANS[:1]
        sides = [pair.index(word) for pair in _BOOLEANS if word in pair]
        fitting = (pair for pair in pairs if known.keys() >= set(pair))
        return {value for pair in fitting for side in sides for value in known[pair[side]]}

    @cached_property
    def _sets(self) -> dict[str, set[str]]:
        return {name: set(values) for name, values in self.values.items()}

    @cached_property
    def _by_key(self) -> dict[str, dict[str, str]]:
        by_key = {}
        for name, values in self.values.items():
            keys = comparable(pc.utf8_trim_whitespace(pa.array(values, pa.string()))).to_pylist()
            by_key[name] = dict(zip(reversed(keys), reversed(values), strict=True))
        return by_key

    @cached_property
    def _by_loose_key(self) -> dict[str, dict[str, list[str]]]:
        found: dict[str, dict[str, list[str]]] = {name: {} for name in self.values}
        for name, by_key in self._by_key.items():
            for key, value in by_key.items():
                found[name].setdefault(_loose(key), []).append(value)
        return found

    @cached_property
    def _forms(self) -> dict[str, UnicodeForm | None]:
        """Each text column's Unicode form. None if the model knows both forms, or neither."""
        forms: dict[str, UnicodeForm | None] = {}
        for name in self._texts & self.values.keys():
            counts = form_counts(pa.array(self.values[name], pa.string()))
            shown = [form for form, count in counts.items() if count]
            forms[name] = shown[0] if len(shown) == 1 else None
            if name in self._spellings:
                forms[name] = self._spellings[name].form
        return forms


def _loose(key: str) -> str:
    return re.sub(r"^0+(?=\d+(\.\d+)?$)", "", key.casefold())
