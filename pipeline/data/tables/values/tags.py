"""Reads cells that hold lists of tags, as files store them and as programs print them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.values import cells
from pipeline.workspace.records.layout import TagSpelling
from trainer_module.data.dataset import ARROW_TYPES

_BRACKETS = ("[]", "{}", "()")
_ITEM = re.compile(
    r"""\s*(?:(?P<quoted>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')(?=[\s,]|$)"""
    r"""|(?P<bare>[^\s,"'\[\]{}][^,"\[\]{}]*))\s*,?""",
    re.DOTALL,
)
_NUMPY_SCALAR = re.compile(r"\bnp\.(?:str_|u?int\d+)\((.*?)\)(?=, |[\]})]$)")
_SPACED_NUMBERS = re.compile(r"[-+\d.\s]+")
_ESCAPE = re.compile(r"\\(u[\da-fA-F]{4}|x[\da-f]{2}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}
_NO_ITEM = ("null", "NULL", "None", "nan", "NaN")


def are_lists(column: pa.Array) -> bool:
    """Returns whether a file stores this column as lists of single values."""
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    is_list = any(test(column.type) for test in tests)
    return is_list and not pa.types.is_nested(column.type.value_type)


def printed(column: pa.Array) -> pa.Array:
    """Writes stored lists as JSON text, in which form other formats have them too.

    Any other column is returned as it is.
    """
    if not are_lists(column):
        return column
    lists = column.cast(pa.large_list(column.type.value_type))
    items = cells.plain(lists.values)
    if items.type == pa.string():
        items = pc.replace_substring_regex(items, r'["\\]', r"\\\0")
        items = pc.binary_join_element_wise('"', items, '"', "")
    texts = pa.LargeListArray.from_arrays(lists.offsets, cells.as_text(items).fill_null("null"))
    whole = pc.binary_join_element_wise("[", pc.binary_join(texts, ", "), "]", "")
    return pc.if_else(lists.is_valid(), whole, None)


def convert(
    column: pa.Array, spelling: TagSpelling, mapping: Mapping[str, str], missing: Sequence[str] = ()
) -> cells.Converted:
    """Converts cells to lists of tags. Each distinct cell is parsed once."""
    words = cells.MISSING_VALUE if spelling.has_brackets else (*cells.MISSING_TEXT, "NA")
    absent = [*(word for word in words if word or spelling.has_brackets), *missing]
    texts = cells.present(cells.as_text(cells.plain(printed(column))), absent)
    encoded = texts.dictionary_encode()
    lists = [tags_in(text, spelling, mapping) for text in encoded.dictionary.to_pylist()]
    values = pa.array(lists, ARROW_TYPES["categories"]).take(encoded.indices)
    return cells.Converted(values, pc.and_(texts.is_valid(), values.is_null()))


def tags_in(text: str, spelling: TagSpelling, mapping: Mapping[str, str]) -> list[str] | None:
    """Returns one cell's tags, or None if it opens a list that cannot be read."""
    items = bracketed(text)
    if items is None and spelling.has_brackets and text.startswith(("[", "{")):
        return None
    if items is None or (items == [text[1:-1]] and not spelling.has_brackets):
        items = separated(text, spelling.separators)
    tags = _cleaned(mapping.get(tag, tag) for tag in _cleaned(items))
    return list(dict.fromkeys(tags))


def separated(text: str, separators: str) -> list[str]:
    return _cleaned(re.split(f"[{re.escape(separators)}]", text) if separators else [text])


def bracketed(text: str) -> list[str] | None:
    """Returns the items of a list as JSON, Python, NumPy or PostgreSQL prints it, or else None."""
    if text == "set()":
        return []
    if text[:1] + text[-1:] not in _BRACKETS:
        return None
    body = _NUMPY_SCALAR.sub(r"\1", text)[1:-1].strip()
    if _SPACED_NUMBERS.fullmatch(body):
        body = ",".join(body.split())
    items, position = [], 0
    while position < len(body):
        found = _ITEM.match(body, position)
        if not found or (found["bare"] and text[0] == "("):
            return None
        if found["quoted"]:
            items.append(_unescaped(found["quoted"][1:-1]))
        elif (bare := found["bare"].strip()) not in _NO_ITEM:
            items.append(re.sub(r"^(-?\d+)\.0?$", r"\1", bare))
        position = found.end()
    return items


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:], 16)) if code[1:] else _ESCAPED.get(code, code)

    if "\\" not in text:
        return text
    # JSON writes an emoji as two halves, which UTF-16 joins.
    halves = _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass")
    return halves.decode("utf-16", "replace")


def _cleaned(items: Iterable[str]) -> list[str]:
    """Gives each tag one line and one Unicode form, and drops the empty ones."""
    tags = (unicodedata.normalize("NFC", " ".join(item.split())) for item in items)
    return list(filter(None, tags))
