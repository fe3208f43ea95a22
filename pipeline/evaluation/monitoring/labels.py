"""Reads the labels that arrive after the predictions, and looks them up by id."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from headrace_common.errors import DataError, counted, listing, suggestion
from pipeline.data.row_ids import ROUNDED, are_rounded, in_one_spelling, row_ids
from pipeline.data.tables.formats.raw import TableFile
from pipeline.data.tables.reader import read
from pipeline.data.tables.sample import first_texts
from pipeline.data.tables.values.cells import as_text_with_zone
from pipeline.data.tables.values.tag_inference import spelling_of
from pipeline.data.validation.broken_input import misspellings
from pipeline.evaluation.monitoring.alerts import FEWEST_LABELS
from pipeline.evaluation.monitoring.time_column import TimeColumn
from pipeline.registry.known_categories import KnownCategories
from pipeline.workspace.records.category_spelling import respelled
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data.dataset import ARROW_TYPES, Label


def id_keys(ids: pa.Array) -> np.ndarray:
    """Returns a 64-bit hash of each id. Different spellings of one id get the same hash."""
    texts = in_one_spelling(ids.fill_null(""))
    return hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)


class _Given(NamedTuple):
    keys: np.ndarray
    values: pa.Array
    times: np.ndarray


class Labels:
    """The labels by the hash of their id. If an id has several values of a label, the last counts.

    With several labels, each value is a struct, in which those that have not arrived are null.
    With `outcomes`, it is a struct of those columns, from which a label can be made. `times` has
    the value of the `time` column that came with each label, or NaN.
    """

    def __init__(
        self,
        files: Sequence[TableFile],
        id_columns: Sequence[str],
        layout: Layout,
        label: Label,
        outcomes: Sequence[str] = (),
        time: TimeColumn | None = None,
    ) -> None:
        self._id_columns, self._layout, self._label, self._time = id_columns, layout, label, time
        self.unreadable = 0
        self.notes: list[str] = []
        files = [file for file in files if file.names]
        names = list(outcomes or [own.name for own in label.each])
        for file in files:
            absent = [name for name in names if name not in file.names]
            is_enough = label.several and len(absent) < len(names)
            for name in (*id_columns, *(() if is_enough else absent)):
                if name not in file.names:
                    hint = suggestion(name, file.names)
                    raise DataError(f'{file.path} has no column "{name}". {hint}')
        given = {name for file in files for name in file.names}
        lacking = [name for name in names if name not in given]
        for wrong, name in misspellings(given - {*id_columns, *layout.by_name}, lacking).items():
            self.notes.append(f'The labels lack "{name}". Is their "{wrong}" a misspelling of it?')
        if outcomes:
            parts = [self._read(files, outcomes)]
        else:  # Each label is read apart, so that one unreadable cell does not cost the others.
            parts = [self._matched(self._read(files, [own.name]), own) for own in label.each]
        self._keys = np.unique(np.concatenate([part.keys for part in parts]))
        self.times, self.repeated, columns = np.full(len(self._keys), np.nan), 0, []
        for part in parts:
            places, last = np.searchsorted(self._keys, part.keys), np.full(len(self._keys), -1)
            np.maximum.at(last, places, np.arange(len(places)))
            np.fmin.at(self.times, places, part.times)
            columns.append(part.values.take(pa.array(last, mask=last < 0)))
            self.repeated = max(self.repeated, len(places) - int((last >= 0).sum()))
        self.values = pa.StructArray.from_arrays(columns, names) if label.several else columns[0]
        self.given = len(self._keys) + self.repeated

    def _read(self, files: Sequence[TableFile], names: Sequence[str]) -> _Given:
        """Reads the rows that have an id and a value in one of these columns."""
        layout, time = self._layout, self._time
        columns = [layout.by_name[name].model_copy(update={"role": "label"}) for name in names]
        if self._label.several and columns[0].spelled_as:  # Yes may then stand for 1, too.
            as_flag = {"spelled_as": "boolean", "boolean_words": columns[0].no_and_yes}
            columns = [columns[0].model_copy(update=as_flag)]
        spellings = {name: own for name, own in layout.spellings.items() if name in names}
        kind = pa.struct({column.name: ARROW_TYPES[column.type] for column in columns})
        keys, values, times = [np.zeros(0, np.uint64)], [pa.array([], kind)], [np.zeros(0)]
        for file in (file for file in files if names[0] in file.names):
            written = [_with_tags_as_in(file, own, self._label.classes) for own in columns]
            for chunk in read(file, layout.model_copy(update={"columns": written})):
                for name in (n for n in self._id_columns if are_rounded(chunk.raw[n]).true_count):
                    raise DataError(f'The column "{name}" of the labels {ROUNDED}')
                ids = row_ids({name: chunk.raw[name] for name in self._id_columns})
                own = respelled(chunk.rows, spellings)
                is_known = reduce(pc.or_, (column.is_valid() for column in own.columns))
                is_whole = pc.and_(ids.is_valid(), is_known)
                keys.append(id_keys(ids.filter(is_whole)))
                values.append(own.filter(is_whole).to_struct_array())
                if time and time.name in chunk.raw.schema.names:
                    times.append(
                        time.read(as_text_with_zone(chunk.raw[time.name].filter(is_whole)))
                    )
                else:
                    times.append(np.full(is_whole.true_count, np.nan))
                self.unreadable += len(chunk.bad_rows)
        return _Given(np.concatenate(keys), pa.concat_arrays(values), np.concatenate(times))

    def _matched(self, given: _Given, label: Label) -> _Given:
        """Spells the labels as the model's classes are spelled.

        Of two classes, a third value such as "pending" is unreadable.
        """
        name, cells = label.name, given.values.field(0)
        if not label.classes:
            return given._replace(values=cells)
        known = KnownCategories(self._layout, {name: label.classes})
        values = cells.flatten() if label.has_tags else cells
        values = known.respelled(pa.record_batch({name: values}))[name]
        is_class = known.are_known(name, values)
        others = values.filter(~is_class)
        theirs = listing(f'"{own[:50]}"' for own in others.unique()[:5].to_pylist())
        used = len(values.filter(is_class).unique())
        if len(others) >= FEWEST_LABELS and used < (1 if label.has_tags else 2):
            ours = listing(f'"{own}"' for own in label.classes)
            raise DataError(
                f'{len(others):,} labels have values of "{name}" such as {theirs}, but the '
                f"model's {label.kind} are {ours}. Write the labels as the training data has them."
            )
        if label.has_tags:
            if len(others):
                self.notes.append(
                    f"The labels have {counted(len(others.unique()), 'tag')} that the model does "
                    f"not know, such as {theirs}. Their {len(others):,} uses count as missed."
                )
            return given._replace(values=_as_lists(values, cells))
        if len(label.classes) != 2:
            return given._replace(values=values)
        self.unreadable += len(others)
        return _Given(given.keys[is_class], values.filter(is_class), given.times[is_class])

    def find(self, ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Returns the positions of the ids that have a label, and its place in `values`."""
        if not len(self._keys):
            return np.zeros(0, int), np.zeros(0, int)
        keys = id_keys(ids)
        places = np.searchsorted(self._keys, keys) % len(self._keys)
        positions = np.flatnonzero(self._keys[places] == keys)
        return positions, places[positions]


class NoLabels(Labels):
    """Stands in for the labels of a task that is monitored without any."""

    def __init__(self) -> None:
        self._keys, self.times = np.zeros(0, np.uint64), np.zeros(0)
        self.values, self.notes = pa.array([], pa.string()), []
        self.given = self.repeated = self.unreadable = 0


def _with_tags_as_in(file: TableFile, column: ColumnLayout, known: Sequence[str]) -> ColumnLayout:
    """Returns the column with this file's way of writing tags, which need not be training's."""
    cells = first_texts(file).get(column.name) if column.tags else None
    if not (
        column.tags and cells and cells.type == pa.string() and any(cells.unique().to_pylist())
    ):
        return column
    own, inside_tags = spelling_of(cells, None), "".join(known)
    marks = "".join(mark for mark in own.separators if mark not in inside_tags)
    spelling = own.model_copy(update={"separators": column.tags.separators + marks})
    return column.model_copy(update={"tags": spelling})


def _as_lists(tags: pa.Array, cells: pa.Array) -> pa.Array:
    """Puts respelled tags back into their rows. Two spellings of one tag in a row count once."""
    pairs = pa.table({"row": pc.list_parent_indices(cells), "tag": tags})
    pairs = pairs.group_by(["row", "tag"], use_threads=False).aggregate([]).sort_by("row")
    counts = np.bincount(pairs["row"].to_numpy(), minlength=len(cells))
    ends = pa.array(np.r_[0, counts.cumsum()], pa.int32())
    return pa.ListArray.from_arrays(ends, pairs["tag"].combine_chunks())
