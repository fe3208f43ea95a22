"""Reads the labels that arrive after the predictions, and looks them up by id."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from headrace_common.errors import DataError, listing, suggestion
from pipeline.data.row_ids import ROUNDED, are_rounded, in_one_spelling, row_ids
from pipeline.data.tables.formats.raw import TableFile
from pipeline.data.tables.reader import read
from pipeline.evaluation.monitoring.alerts import FEWEST_LABELS
from pipeline.registry.known_categories import KnownCategories
from pipeline.workspace.records.category_spelling import respelled
from pipeline.workspace.records.layout import Layout
from trainer_module.data.dataset import ARROW_TYPES


def id_keys(ids: pa.Array) -> np.ndarray:
    """Returns a 64-bit hash of each id. Different spellings of one id get the same hash."""
    texts = in_one_spelling(ids.fill_null(""))
    return hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)


class Labels:
    """The labels by the hash of their id. If an id has several labels, the last one counts.

    With `outcomes`, each value is a struct of those columns, from which a label can be made.
    Otherwise each is spelled as it is in `classes`, if the model has any.
    """

    def __init__(
        self,
        files: Sequence[TableFile],
        id_columns: Sequence[str],
        layout: Layout,
        outcomes: Sequence[str] = (),
        classes: Sequence[str] = (),
    ) -> None:
        names = list(outcomes or [layout.label.name])
        columns = [layout.by_name[name].model_copy(update={"role": "label"}) for name in names]
        only = layout.model_copy(update={"columns": columns})
        spellings = {name: own for name, own in layout.spellings.items() if name in names}
        kind = pa.struct({column.name: ARROW_TYPES[column.type] for column in columns})
        keys, values = [np.zeros(0, np.uint64)], [pa.array([], kind)]
        self.unreadable = 0
        for file in (file for file in files if file.names):
            for name in (name for name in (*id_columns, *names) if name not in file.names):
                raise DataError(
                    f'{file.path} has no column "{name}". {suggestion(name, file.names)}'
                )
            for chunk in read(file, only):
                for name in (n for n in id_columns if are_rounded(chunk.raw[n]).true_count):
                    raise DataError(f'The column "{name}" of the labels {ROUNDED}')
                ids = row_ids({name: chunk.raw[name] for name in id_columns})
                own = respelled(chunk.rows, spellings)
                is_known = reduce(pc.or_, (column.is_valid() for column in own.columns))
                is_whole = pc.and_(ids.is_valid(), is_known)
                keys.append(id_keys(ids.filter(is_whole)))
                values.append(own.filter(is_whole).to_struct_array())
                self.unreadable += len(chunk.bad_rows)
        given = np.concatenate(keys)
        self._keys, last = np.unique(given[::-1], return_index=True)
        latest = pa.concat_arrays(values).take(len(given) - 1 - last)
        self.values = latest if outcomes else latest.field(0)
        self.given = len(given)
        if classes and not outcomes:
            self._match(classes, layout)

    def _match(self, classes: Sequence[str], layout: Layout) -> None:
        """Respells the labels. Of two classes, a third value such as "pending" is unreadable."""
        name = layout.label.name
        known = KnownCategories(layout, {name: classes})
        self.values = known.respelled(pa.record_batch({name: self.values}))[name]
        is_class = known.are_known(name, self.values)
        others = self.values.filter(~is_class)
        if len(others) >= FEWEST_LABELS and len(self.values.filter(is_class).unique()) < 2:
            theirs = listing(f'"{own[:50]}"' for own in others.unique()[:5].to_pylist())
            ours = listing(f'"{own}"' for own in classes)
            raise DataError(
                f'{len(others):,} labels have values of "{name}" such as {theirs}, but the '
                f"model's classes are {ours}. Write the labels as the training data has them."
            )
        if len(classes) == 2:
            self._keys, self.values = self._keys[is_class], self.values.filter(is_class)
            self.unreadable, self.given = self.unreadable + len(others), self.given - len(others)

    def find(self, ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Returns the positions of the ids that have a label, and its place in `values`."""
        if not len(self._keys):
            return np.zeros(0, int), np.zeros(0, int)
        keys = id_keys(ids)
        places = np.searchsorted(self._keys, keys) % len(self._keys)
        positions = np.flatnonzero(self._keys[places] == keys)
        return positions, places[positions]
