"""Lays a table out for a model that expects its columns as TFX's own ExampleGen gives them.

There every column is int64, float32 or bytes, and none is left out, trimmed or respelled.
"""

import itertools
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.layouts import lay_out, typed_sample
from pipeline.data.tables.sample import Sample
from pipeline.data.tables.values import cells, inference
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data import arrays
from trainer_module.data.dataset import ColumnType
from trainer_module.data.written_values import VALUE_TYPES, written_times
from trainer_module.task_settings import Needs

_INTEGER = r"^[-+]?(?:0*\d{1,18}|[1-8]\d{18}|9[01]\d{17})$"
_FLOAT = r"(?i)^[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity)$"
_ISO_PATTERNS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M")
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%Y", "%m/%d/%Y")
_DAYS_WITHOUT_ZEROS = ("%-d/%-m/%Y", "%-m/%-d/%Y", "%-m/%-d/%y")
_CLOCKS = ("", " %H:%M", " %-H:%M", " %H:%M:%S", " %I:%M:%S %p", " %H:%M:%S UTC")
_CLOCKS_AFTER_T = ("T%H:%M", "T%H:%M:%S", "T%H:%M:%SZ", "T%H:%M:%S.000", "T%H:%M:%S.000Z")


def lay_out_as_written(
    sample: Sample,
    data: Data,
    known: Mapping[str, ColumnLayout],
    schema: Mapping[str, ColumnType],
    needs: Needs,
) -> tuple[Layout, list[str]]:
    """Does what `lay_out` does, and gives each column that the model takes its `dtype`.

    An identifier becomes a hidden feature: the model gets it, and no check or row key uses it.
    """
    names = [name for name in sample.columns if name not in (*data.ignore, *sample.unreadable)]
    dtypes = {name: _dtype(name, sample, data, known, schema) for name in names}
    label = next(iter(data.labels), "")  # A team's own model has one label at most.
    stated = {name: _type(name, dtypes[name], sample, data) for name in names if name != label}
    is_numbered = needs.numbered_classes and dtypes.get(label) == "int64"
    if label and (
        schema.get(label) == "category"
        or (is_numbered and _counts_up(_values(label, sample, data)))
    ):
        stated[label] = "category"
    is_numeric = needs.numeric_label and dtypes.get(label) != "string"
    inputs = {"inputs": [*needs.inputs, *names], "numeric_label": is_numeric}
    layout, notes = lay_out(sample, data, known, stated, needs.model_copy(update=inputs))
    rows, columns = typed_sample(sample, layout), []
    for column in layout.columns:
        name, update = column.name, dict[str, object]()
        if name in dtypes and column.role != "ignored":
            update["dtype"] = dtypes[name]
        if column.type == "array":
            update["dtype"], update["shape"] = _array_form(rows[name])
        elif update and column.type == "datetime":
            update["time_pattern"] = pattern = _pattern_of(rows[name], sample.columns[name])
            if not pattern and sample.columns[name].type == pa.string():
                notes.append(f'The model gets the times of "{name}" as 2024-12-31 23:59:00.')
        elif column.role == "label" and dtypes.get(name) == "string":
            update |= _as_text_label(column, rows[name], data)
        columns.append(column.model_copy(update=update))
    return layout.model_copy(update={"columns": columns}), notes


def _dtype(
    name: str,
    sample: Sample,
    data: Data,
    known: Mapping[str, ColumnLayout],
    schema: Mapping[str, ColumnType],
) -> str:
    values, stated = _values(name, sample, data), data.types.get(name) or schema.get(name)
    if stated in ("category", "text") and name != data.label:
        return "string"
    if data.types.get(name) == "boolean" or values.type == pa.bool_():
        return "int64"
    if values.type == pa.string() and (stated == "number" or not sample.has_types):
        values = pc.utf8_trim_whitespace(values)
        if stated == "number":
            values = cells.present(values, cells.MISSING_VALUE).drop_null()
        is_whole = len(values) and not pc.match_substring_regex(values, _INTEGER).false_count
        is_float = len(values) and not pc.match_substring_regex(values, _FLOAT).false_count
    else:
        is_whole, is_float = pa.types.is_integer(values.type), values.type == pa.float64()
    if is_whole and not (name in known and known[name].dtype == "float32"):
        return "int64"
    return "float32" if is_whole or is_float or stated == "number" else "string"


def _type(name: str, dtype: str, sample: Sample, data: Data) -> ColumnType:
    values = _values(name, sample, data)
    if values.type == pa.large_binary():
        return "array"
    if values.type == pa.bool_():
        return "boolean"
    if dtype != "string":
        # A float64 holds 15 digits, so a longer integer is kept as text.
        is_long = pc.match_substring_regex(cells.as_text(values), r"^[-+]?\d{16,}$").true_count
        return "category" if dtype == "int64" and is_long else "number"
    if pa.types.is_timestamp(values.type):
        return "datetime"
    found = inference.infer_type(values, data.missing)
    # Times that can be written again as they were stay times, so that a split by time is found.
    if found == "datetime" and (name == data.split.time or _are_iso_times(values)):
        return "datetime"
    return "text" if found == "text" else "category"


def _values(name: str, sample: Sample, data: Data) -> pa.Array:
    values = sample.evidence(name)
    if name == data.label and data.label_map:
        texts = cells.as_text(values).drop_null().unique().to_pylist()
        values = pa.array([data.label_map.get(text, text) for text in texts], pa.string())
    if values.type == pa.string():
        values = cells.present(values, ("", *data.missing))
    return values.drop_null()


def _counts_up(values: pa.Array) -> bool:
    """Returns whether these whole numbers start at 0 or 1, and leave few gaps."""
    numbers = [int(value) for value in values.unique().to_pylist() if str(value).isdigit()]
    return bool(numbers) and min(numbers) <= 1 and max(numbers) < 2 * len(numbers)


def _as_text_label(column: ColumnLayout, values: pa.Array, data: Data) -> dict[str, object]:
    """Keeps the spelling of classes. Numbers beside a mark such as NA are still numbers."""
    if column.read_as == "number":
        is_whole = pc.match_substring_regex(cells.as_text(values), _INTEGER).false_count == 0
        return {"dtype": "int64" if is_whole else "float32"}
    return {} if data.label_map else {"spelled_as": None, "boolean_words": None}


def _are_iso_times(texts: pa.Array) -> bool:
    read = ((own, pc.strptime(texts, own, "s", error_is_null=True)) for own in _ISO_PATTERNS)
    return any(written_times(times, pattern).equals(texts) for pattern, times in read)


def _pattern_of(times: pa.Array, texts: pa.Array) -> str | None:
    """Returns the pattern by which the times were written, if they all have one that is known."""
    if texts.type != pa.string():
        return None
    times, texts = times.drop_null(), texts.filter(times.is_valid())
    parts = itertools.product((*_DAYS, *_DAYS_WITHOUT_ZEROS), (*_CLOCKS, *_CLOCKS_AFTER_T))
    likely = (p for p in map("".join, parts) if written_times(times[:1], p).equals(texts[:1]))
    return next((own for own in likely if written_times(times, own).equals(texts)), None)


def _array_form(cells: pa.Array) -> tuple[str, list[int | None]]:
    lists = arrays.as_lists(cells.drop_null())
    lengths = pc.list_value_length(lists).unique().to_pylist()
    dtype = next(name for name, kind in VALUE_TYPES.items() if kind == lists.type.value_type)
    return dtype, lengths if len(lengths) == 1 else [None]
