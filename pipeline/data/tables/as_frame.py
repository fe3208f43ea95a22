"""Lays a table out for an estimator, whose code expects the columns as pandas would read them."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.label_columns import boolean_words
from pipeline.data.tables.layouts import lay_out
from pipeline.data.tables.sample import Sample
from pipeline.data.tables.values import cells
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data.dataset import ColumnType
from trainer_module.task_settings import Needs


def lay_out_as_frame(
    sample: Sample,
    data: Data,
    known: Mapping[str, ColumnLayout],
    schema: Mapping[str, ColumnType],
    needs: Needs,
) -> tuple[Layout, list[str]]:
    """Does what `lay_out` does, and records how the files write whole numbers, and yes and no.

    An identifier that the code names, if only to drop it, becomes a hidden feature: the estimator
    gets it, and no check or row key uses it.
    """
    named = [name for name in needs.mentioned if name not in data.ignore]
    layout, notes = lay_out(sample, data, known, schema, needs.model_copy(update={"inputs": named}))
    columns = [
        c.model_copy(update={"dtype": "float64" if c.type == "number" else "string"})
        if c.is_hidden
        else c
        for c in layout.columns
    ]
    words, integers = {}, []
    for column in (column for column in columns if column.role == "feature"):
        values = sample.columns[column.name]
        if column.type == "number" and _are_integers(values, sample.has_types):
            integers.append(column.name)
        if column.type == "boolean":
            words[column.name] = boolean_words(cells.as_text(values))
    words = {name: pair for name, pair in words.items() if pair[1].lower() == "yes"}
    update = {"columns": columns, "yes_no_words": words, "integers": integers}
    return layout.model_copy(update=update), notes


def _are_integers(values: pa.Array, has_types: bool) -> bool:
    if values.type == pa.string() and not has_types:
        return not pc.match_substring_regex(values, r"^\s*[-+]?\d*\s*$").false_count
    return bool(pa.types.is_integer(values.type))
