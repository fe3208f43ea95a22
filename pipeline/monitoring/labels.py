"""Labels that arrive later, ready to be joined to predictions by id."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from pipeline.records.category_spelling import respelled
from pipeline.records.layout import Layout
from pipeline.records.monitoring import LabelCounts
from pipeline.tables.cells import as_text, plain
from pipeline.tables.raw import TableFile
from pipeline.tables.reader import read
from trainer_module.dataset import ARROW_TYPES
from trainer_module.errors import DataError, suggestion


def id_keys(ids: pa.Array) -> np.ndarray:
    """A spreadsheet writes the id 17 as 17.0."""
    texts = pc.replace_substring_regex(ids.fill_null(""), r"^(\d+)\.0+$", r"\1")
    return hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)


class Labels:
    """It holds a hash of each id, and its label."""

    def __init__(self, files: Sequence[TableFile], id_column: str, layout: Layout) -> None:
        label = layout.label
        only = layout.model_copy(update={"columns": [label]})
        keys, values = [np.zeros(0, np.uint64)], [pa.array([], ARROW_TYPES[label.type])]
        self._unreadable = 0
        for file in (file for file in files if file.names):
            for name in {id_column, label.name} - {*file.names}:
                raise DataError(
                    f'{file.path} has no column "{name}". {suggestion(name, file.names)}'
                )
            for chunk in read(file, only):
                spellings = {n: own for n, own in layout.spellings.items() if n == label.name}
                ids, own = as_text(plain(chunk.raw[id_column])), respelled(chunk.rows, spellings)[0]
                is_whole = pc.and_kleene(pc.not_equal(ids, ""), own.is_valid())
                keys.append(id_keys(ids.filter(is_whole)))
                values.append(own.filter(is_whole))
                self._unreadable += len(chunk.bad_rows)
        given = np.concatenate(keys)
        self._keys, last = np.unique(given[::-1], return_index=True)
        self._values = pa.concat_arrays(values).take(len(given) - 1 - last)
        self._given, self._is_matched = len(given), np.zeros(len(last), bool)

    def of(self, ids: pa.Array) -> pa.Array:
        """Null where an id has no label yet."""
        if not len(self._keys):
            return pa.nulls(len(ids), self._values.type)
        keys = id_keys(ids)
        places = np.searchsorted(self._keys, keys) % len(self._keys)
        is_found = self._keys[places] == keys
        self._is_matched[places[is_found]] = True
        return self._values.take(pa.array(places, mask=~is_found))

    def counts(self, late: int) -> LabelCounts:
        return LabelCounts(
            given=self._given,
            repeated=self._given - len(self._keys),
            unmatched=int((~self._is_matched).sum()),
            unreadable=self._unreadable,
            late=late,
        )
