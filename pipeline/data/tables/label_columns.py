"""Decides what each label is: a number, classes, a yes or no among several labels, or tags."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError, SettingError, listing
from pipeline.data.tables.reader import mapped
from pipeline.data.tables.values import cells, inference, tag_inference
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.layout import ColumnLayout

_PAIRS = (("false", "true"), ("no", "yes"))
_SHORT_PAIRS = (("n", "y"), ("f", "t"))


def as_label(
    column: ColumnLayout,
    values: pa.Array,
    written: pa.Array,
    declared: str | None,
    earlier: ColumnLayout | None,
) -> ColumnLayout:
    """Returns the only label as a number, or as a category that keeps the user's spelling.

    `values` are the sample's cells in the column's type, and `written` as the files have them.
    """
    update: dict[str, object] = {"type": "category", "is_declared": declared is not None}
    if column.type == "number":
        if declared:
            has_classes = declared != "number"
        elif earlier and not earlier.is_declared:
            has_classes = earlier.type == "category"
        else:
            has_classes = inference.are_numbered_classes(values)
        if not has_classes:
            return column
        update["spelled_as"] = "number"
    elif column.type == "boolean":
        update["spelled_as"] = "boolean"
        words = boolean_words(cells.as_text(written))
        update["boolean_words"] = (earlier and earlier.boolean_words) or words
    return column.model_copy(update=update)


def as_one_of_several(
    column: ColumnLayout,
    values: pa.Array,
    written: pa.Array,
    declared: str | None,
    earlier: ColumnLayout | None,
) -> ColumnLayout:
    """Does what `as_label` does for one of several labels, which is a number or a yes or no."""
    update: dict[str, object] = {"type": "category", "is_declared": declared is not None}
    if column.type == "number":
        was_number = earlier and earlier.type == "number" and not earlier.is_declared
        is_binary = pc.is_in(values.drop_null(), pa.array([0.0, 1.0])).false_count == 0
        if declared == "number" or (not declared and (was_number or not is_binary)):
            return column
        if is_binary:
            return column.model_copy(update=update | {"spelled_as": "number"})
    texts = cells.present(cells.as_text(written), cells.MISSING_VALUE)
    if column.type != "boolean" and declared != "boolean":
        as_flags = ColumnLayout(name=column.name, type="boolean")
        given = texts.filter(values.is_valid())
        others = given.filter(cells.convert(given, as_flags, cells.Spelling()).is_bad)
        if len(others):
            shown = listing(f'"{text[:40]}"' for text in others.unique()[:3].to_pylist())
            raise DataError(
                f'Each of several labels must be a number or a yes or no, but "{column.name}" has '
                f"{shown}. List a word for an unknown label in data.missing, or turn two classes "
                "into yes and no with data.label_map. A label with more classes, or with tags, "
                "needs a pipeline of its own."
            )
    words = (earlier and earlier.boolean_words) or boolean_words(texts, may_be_short=True)
    return column.model_copy(update=update | {"spelled_as": "boolean", "boolean_words": words})


def boolean_words(texts: pa.Array, may_be_short: bool = False) -> tuple[str, str]:
    """Returns the commonest spellings of false and of true. Short ones are such as n and y."""
    pairs = _PAIRS + _SHORT_PAIRS * may_be_short
    by_count = sorted(texts.drop_null().value_counts().to_pylist(), key=lambda e: -e["counts"])
    spellings = [entry["values"] for entry in by_count]
    false, true = (
        next((word for word in spellings if word.lower() in words), None)
        for words in zip(*pairs, strict=True)
    )
    usual = next((pair for pair in pairs if (false or true or "").lower() in pair), pairs[0])
    return false or usual[0], true or usual[1]


def is_tagged(data: Data, values: pa.Array, decided: Mapping[str, str]) -> bool:
    """Returns whether the config's only label has tags, given a sample of its cells.

    `decided` has the types that the curated schema or the live model gives to columns.
    """
    (name,) = data.labels
    if kind := data.types.get(name) or decided.get(name):
        return kind in ("tags", "categories")
    # Only a class is mapped as a whole cell.
    if any(mark in text for text in data.label_map for mark in "|;,"):
        values = mapped(values, data.label_map)
    return tag_inference.has_tags(name, values, data.missing)


def tag_column(
    name: str, values: pa.Array, data: Data, earlier: ColumnLayout | None
) -> ColumnLayout:
    spelling = tag_inference.spelling_of(values, earlier.tags if earlier else None, data.missing)
    return ColumnLayout(
        name=name, type="categories", role="label", tags=spelling, is_declared=name in data.types
    )


def notes_on_tags(column: ColumnLayout, values: pa.Array, data: Data) -> list[str]:
    """Says how a label was read where its cells have no brackets to show that they are lists."""
    if not column.tags or column.tags.has_brackets:
        return []
    notes = []
    if not column.is_declared:
        notes.append(
            f'The label "{column.name}" is read as lists of tags. If each cell is one class, make '
            "it a category in data.types."
        )
    if "" not in data.missing and pc.equal(cells.as_text(values), "").true_count:
        notes.append(
            f'An empty cell of "{column.name}" is a row with no tags. If such rows are not '
            'labelled yet, add "" to data.missing.'
        )
    elif values.null_count:
        notes.append(f'A null in "{column.name}" is no label. For a row with no tags, write "".')
    return notes


def refusal_of(kind: str) -> SettingError:
    """Returns the error for several labels or tags with a team's own model."""
    advice = " If each cell is one class, make it a category in data.types." * (kind == "tags")
    return SettingError(
        "data.label",
        f"has {kind}, but a TFX module, an estimator or a submitted model predicts one class or "
        f"one number.{advice}",
    )
