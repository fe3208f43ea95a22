"""Works out a table's layout, each column's type and role, from the config and a sample."""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError, listing
from pipeline.data.tables.formats.raw import unnamed
from pipeline.data.tables.label_columns import (
    as_label,
    as_one_of_several,
    notes_on_tags,
    tag_column,
)
from pipeline.data.tables.leakage.dependence import names_an_entity
from pipeline.data.tables.leakage.lifetimes import ends_with_an_event
from pipeline.data.tables.reader import convert_column, mapped
from pipeline.data.tables.sample import Sample
from pipeline.data.tables.spellings import last_year_of, shown_spellings
from pipeline.data.tables.units import unit_of
from pipeline.data.tables.values import cells, inference, numbers, quantities, zones
from pipeline.data.tables.values.cells import Spelling
from pipeline.workspace.config.data import Data, ReadOptions
from pipeline.workspace.records.category_spelling import CategorySpelling
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data.dataset import ColumnType, Role
from trainer_module.task_settings import Needs

_FEWEST_MEASURED_VALUES = 20
_MOST_UNITS = 5


def lay_out(
    sample: Sample,
    data: Data,
    known: Mapping[str, ColumnLayout],
    schema: Mapping[str, ColumnType],
    needs: Needs,
) -> tuple[Layout, list[str]]:
    """Returns the layout, without its split rule, and what the user should know about it.

    A column's type comes from the config, else the curated `schema`, else the live model (`known`),
    and only then from the sample.
    """
    notes: list[str] = []
    columns, hidden = [], set(data.ignore).intersection(needs.inputs)
    data = data.model_copy(update={"ignore": tuple({*data.ignore, *needs.measures} - hidden)})
    for name in data.labels if needs.numeric_label and len(data.labels) == 1 else ():
        if schema.get(name) != "categories" and not _has_only_words(name, sample, data):
            schema = {**schema, name: "number"}
    for index, name in enumerate(sample.columns):
        earlier = known.get(name)
        declared = data.types.get(name) or schema.get(name)
        if declared == "tags" or (declared == "categories" and name == data.label):
            columns.append(tag_column(name, sample.evidence(name), data, earlier))
            notes += notes_on_tags(columns[-1], sample.columns[name], data)
            continue
        column = _column(
            name, sample, data, None if earlier and earlier.tags else earlier, declared
        )
        if column and name in needs.measures and name not in data.labels:
            typed = column if column.is_declared else infer_column(name, sample, data.read_options)
            column = (typed or column).model_copy(update={"role": "ignored"})
        if column is not None:
            columns.append(column)
        elif name != unnamed(index):
            notes.append(f'The column "{name}" is empty, so it is left out.')
            columns.append(ColumnLayout(name=name, type="category", role="ignored"))
    columns = with_spellings(columns, sample, data.read_options, known)
    notes += notes_on_years(columns, data.read_options)
    layout = Layout(
        columns=columns,
        options=data.read_options,
        label_map=data.label_map,
        label_order=data.label_order,
    )

    rows = typed_sample(sample, layout)
    for index, column in enumerate(columns):
        name, earlier = column.name, known.get(column.name)
        if column.role == "label" and not column.tags:
            columns[index] = _as_label(column, rows[name], sample, data, earlier, schema)
        elif column.role == "feature" and name not in data.types:
            # The test rows have only new ids, so no score could show what a model makes of them.
            is_group_id = data.split.by == (name,) and names_an_entity(name) and not earlier
            is_open = not earlier or (earlier.role == "feature" and not earlier.is_hidden)
            if is_open and _tells_a_lifetime(column, rows, layout, data.split.time):
                is_group_id = True
                notes.append(
                    f'The rows of each "{name}" end with the event that is predicted, so a model '
                    "would learn from it who stayed, and would misjudge every new one."
                )
            is_identifier = _is_identifier(column, rows[name], earlier, sample.share)
            is_new = not (earlier or column.is_declared or is_group_id)
            is_mixed = is_new and _is_mostly_numbers(column, rows[name])
            if is_mixed and not (is_identifier and names_an_entity(name)):
                _require_no_measurement(name, rows[name])
            if is_new and is_identifier and column.type == "category":
                _require_no_units(name, rows[name])
            if is_group_id or is_identifier:
                columns[index] = column.model_copy(update={"role": "identifier"})
            elif is_mixed:
                notes.append(f'The column "{name}" mixes numbers and words, so it is a category.')
    identifiers = [c.name for c in columns if c.role == "identifier" and c.name not in hidden]
    if names := listing(f'"{name}"' for name in identifiers if name not in needs.mentioned):
        notes.append(
            f"Not validated, as identifiers: {names}. A model may still take them."
            if needs.as_written
            else f"Left out as identifiers: {names}. To use one, give its type in data.types."
        )
    hidden |= set(identifiers).intersection(needs.inputs)
    columns = [
        c.model_copy(update={"role": "feature", "is_hidden": True})
        if c.name in hidden and c.role in ("feature", "identifier")
        else c.model_copy(update={"is_hidden": False})
        for c in columns
    ]
    return layout.model_copy(update={"columns": columns}), notes


def infer_column(name: str, sample: Sample, options: ReadOptions) -> ColumnLayout | None:
    """Returns the column with the type that the sample shows, or None if it has no values."""
    if name in sample.unreadable:
        raise DataError(f'The column "{name}" {sample.unreadable[name]}')
    kind = inference.infer_type(sample.evidence(name), options.missing)
    return None if kind is None else ColumnLayout(name=name, type=kind)


def with_spellings(
    columns: Sequence[ColumnLayout], sample: Sample, options: ReadOptions, known: Collection[str]
) -> list[ColumnLayout]:
    """Returns the columns with their units, decimal marks, date orders and time zones.

    The `known` columns are the live model's. They keep what decides the meaning of their values.
    """
    evidence = {name: sample.evidence(name) for name in sample.columns}
    columns = [_with_scale(column, sample, options, column.name in known) for column in columns]

    def has_na(column: ColumnLayout) -> bool:
        values = evidence[column.name]
        return values.type == pa.string() and pc.equal(cells.as_text(values), "NA").true_count > 0

    # R writes NA for every missing value, which shows in the columns where it can be nothing else.
    uses_na = any(has_na(c) for c in columns if c.read_as not in ("category", "text"))

    def completed(column: ColumnLayout) -> ColumnLayout:
        values = evidence[column.name]
        if column.read_as == "datetime":
            values = cells.as_text(values) if values.type == pa.string() else values
            return column.model_copy(update={"zone": zones.zone_of(values, column.day_first)})
        if uses_na and column.read_as in ("category", "text") and inference.na_is_missing(values):
            return column.model_copy(update={"na_is_missing": True})
        return column

    return list(map(completed, shown_spellings(evidence, columns, options)))


def notes_on_years(columns: Sequence[ColumnLayout], options: ReadOptions) -> list[str]:
    return [
        f'Two-digit years in "{c.name}" are read as up to {c.last_year}; see data.last_year.'
        for c in columns
        if c.last_year and not options.last_year
    ]


def _with_scale(
    column: ColumnLayout, sample: Sample, options: ReadOptions, is_known: bool
) -> ColumnLayout:
    name, is_stored = column.name, column.name in sample.stored_percents
    column = _with_notation(column, sample.evidence(name), options)
    if column.read_as == "number" and not (is_known and (column.unit or is_stored)):
        unit = unit_of(name, sample.evidence(name), is_stored, column.is_declared)
        return column.model_copy(update={"unit": unit})
    if column.read_as == "datetime" and (options.last_year or not is_known):
        year = options.last_year or last_year_of(name, sample.evidence(name))
        return column.model_copy(update={"last_year": year})
    return column


def _with_notation(column: ColumnLayout, values: pa.Array, options: ReadOptions) -> ColumnLayout:
    """Detects a unit suffix or a time of day, which is seconds even if declared a datetime."""
    is_open = column.read_as in ("number", "datetime") and not (column.suffix or column.clock)
    if not is_open or values.type != pa.string():
        return column
    texts = cells.present(cells.as_text(values), (*cells.MISSING_VALUE, *options.missing))
    texts = texts.filter(pc.invert(cells.have_no_value(texts)))
    found = quantities.notation_of(texts, is_number=True)
    is_meant = "clock" in found or (found and column.read_as == "number")
    return column.model_copy(update=found | {"type": "number"}) if is_meant else column


def typed_sample(sample: Sample, layout: Layout) -> pa.RecordBatch:
    """Converts the sample to the layout's types. Bad cells become null, and are reported later."""
    return pa.RecordBatch.from_pydict(
        {
            column.name: convert_column(
                sample.columns[column.name],
                column,
                layout,
                Spelling(column.decimal or ".", column.day_first),
            ).values
            for column in layout.columns
        }
    )


def _column(
    name: str, sample: Sample, data: Data, earlier: ColumnLayout | None, declared: ColumnType | None
) -> ColumnLayout | None:
    roles: dict[str | None, Role] = dict.fromkeys(data.ignore, "ignored")
    roles |= {data.weight: "weight"}
    role = "label" if name in data.labels else roles.get(name, "feature")
    if role == "weight":
        declared = "number"
    if role == "label" and declared != "number":
        declared = None  # Classes are still read by what they look like, so that 1.0 is 1.
    if declared:
        same = earlier if earlier and earlier.read_as == declared == earlier.type else None
        base = same if same and not same.dtype else ColumnLayout(name=name, type=declared)
        return base.model_copy(update={"role": role, "is_declared": True})
    if role == "ignored" and name != data.split.time:
        # As text, so that nothing in an ignored column can stop a run.
        return ColumnLayout(name=name, type="category", role=role)
    if earlier and not earlier.is_declared and earlier.role != "ignored":
        update = {"role": role, "type": earlier.read_as, "spelled_as": None, "boolean_words": None}
        update["dtype"] = None
        if not (role == "label" and data.label_map):
            return earlier.model_copy(update=update)
    if role == "label" and data.label_map:
        as_text = ColumnLayout(name=name, type="category", role=role)
        mapped = convert_column(
            sample.evidence(name), as_text, Layout(label_map=data.label_map), Spelling()
        )
        sample = Sample(sample.rows, columns={name: mapped.values})
    inferred = infer_column(name, sample, data.read_options)
    if inferred is None and role == "label":
        raise DataError(f'The label "{name}" has no values.')
    if inferred and role == "label" and data.types.get(name) and inferred.type == "number":
        typed = cells.convert(sample.evidence(name), inferred, Spelling())
        inferred = (
            inferred.model_copy(update={"type": "category"})
            if typed.is_bad.true_count
            else inferred
        )
    return inferred and inferred.model_copy(update={"role": role})


def _as_label(
    column: ColumnLayout,
    values: pa.Array,
    sample: Sample,
    data: Data,
    earlier: ColumnLayout | None,
    schema: Mapping[str, ColumnType],
) -> ColumnLayout:
    name, written = column.name, sample.columns[column.name]
    earlier = earlier if earlier and earlier.role == "label" else None
    if not data.label_order:
        return as_label(column, values, written, data.types.get(name) or schema.get(name), earlier)
    written = mapped(written, data.label_map)
    declared = data.types.get(name) or ("number" if schema.get(name) == "number" else None)
    return as_one_of_several(column, values, written, declared, earlier)


def _is_identifier(
    column: ColumnLayout, values: pa.Array, earlier: ColumnLayout | None, share: float
) -> bool:
    is_decided = earlier and not (earlier.is_declared or earlier.is_hidden)
    if earlier and is_decided and earlier.role in ("feature", "identifier"):
        return earlier.role == "identifier"
    return inference.is_identifier(column.name, values, column.type, share)


def _tells_a_lifetime(
    column: ColumnLayout, rows: pa.RecordBatch, layout: Layout, time: str | None
) -> bool:
    is_id = column.type == "category" or (column.type == "number" and names_an_entity(column.name))
    if not (time and is_id):
        return False
    labels = [rows[own.name] for own in layout.labels if own.is_plain]
    return ends_with_an_event(rows[column.name], rows[time], labels)


def _has_only_words(name: str, sample: Sample, data: Data) -> bool:
    """Such a label keeps its classes, so that the setting that needs a number gets the blame."""
    if data.label_map or (values := sample.evidence(name)).type != pa.string():
        return False
    return (
        len(values) > values.null_count and not pc.match_substring_regex(values, r"\d").true_count
    )


def _is_mostly_numbers(column: ColumnLayout, values: pa.Array) -> bool:
    if column.type != "category":
        return False
    values = values.drop_null()
    return len(values) / 2 < inference.number_count(values) < len(values)


def _require_no_measurement(name: str, values: pa.Array) -> None:
    """Refuses numbers that are mixed with cells such as "<2.8", which a category would waste."""
    distinct = values.drop_null().unique()
    is_word = pc.coalesce(*(numbers.parse_numbers(distinct, mark) for mark in ".,")).is_null()
    words, others = distinct.filter(is_word), distinct.filter(pc.invert(is_word))
    spellings = pc.replace_substring_regex(words, r"^([<>≤≥~≈]=?) ?[-\d.,]+$", r"\1").unique()
    is_varied = len(others) > max(_FEWEST_MEASURED_VALUES, 4 * len(spellings))
    if len(words) and is_varied and not numbers.look_like_codes(others).true_count:
        shown = listing(f'"{word}"' for word in sorted(words.to_pylist()))
        raise DataError(
            f'The column "{name}" has numbers, and also {shown}. To read it as numbers, list '
            "those in data.missing. If its values are codes, make it a category in data.types."
        )


def _require_no_units(name: str, values: pa.Array) -> None:
    """Refuses mixed units, such as 1.2 kg and 850 g, which would otherwise pass for ids."""
    if 1 < len(suffixes := quantities.suffixes_in(values.drop_null())) <= _MOST_UNITS:
        raise DataError(
            f'The column "{name}" mixes the units {listing(sorted(suffixes))}. Convert them to '
            "one, or list the column in data.ignore."
        )


def training_spellings(
    layout: Layout, sample: pa.RecordBatch, recorded: Mapping[str, CategorySpelling]
) -> dict[str, CategorySpelling]:
    """Returns each category's spelling: as the live version `recorded`, else as in the sample."""
    spellings, columns = {}, layout.by_name
    for name in (name for name in layout.spelled_columns if not columns[name].is_verbatim):
        is_text = columns[name].type == "text"
        if name in recorded and (recorded[name].zeros is None) == is_text:
            spellings[name] = recorded[name]
            continue
        counts = pa.table(sample[name].drop_null().value_counts().flatten(), ["value", "count"])
        ordered = counts.sort_by([("count", "descending"), ("value", "ascending")])["value"]
        spellings[name] = CategorySpelling.shown_by(ordered.to_pylist(), is_text)
    return spellings
