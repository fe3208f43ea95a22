"""Translates operations on strings, as far as ONNX has the means.

ONNX can compare, join and look up strings, and match them with a pattern. It cannot cut, replace
or hash them. The digits of a date are therefore read by matching patterns.
"""

import functools
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import tensorflow as tf
from onnx import TensorProto, helper

from trainer_module.export.onnx_tables.frozen import (
    FrozenModel,
    UnconvertibleError,
    constant_of,
    source_of,
)
from trainer_module.export.onnx_tables.hashes import HASH, vocabulary_of
from trainer_module.export.onnx_tables.nodes import ML_DOMAIN, Nodes, Translation, Value, ints, text

_FOR_ANY_TYPE = {"Placeholder", "Const", "Identity", "EnsureShape", "Shape", "Size", "Reshape"}
_FOR_ANY_TYPE |= {"ExpandDims", "Squeeze", "ConcatV2", "Pack", "Unpack", "StridedSlice", "Tile"}
_FOR_ANY_TYPE |= {"GatherV2", "Transpose", "Select", "SelectV2", "Equal", "NotEqual", "Fill"}
_FOR_ANY_TYPE |= {"ZerosLike", "BroadcastTo"}
# The two replacements that `task.derive` puts in a graph, as stored versions have them.
_SECONDS = rb"(?s)^(.{10}).(\d\d:\d\d)(?::(\d\d(?:\.\d+)?))?.*$", rb"0\3"
_TRAILING_ZEROS = rb"\.?0*$", b""
_LINE_BREAKS = rb"[\r\n]", b" "
"""What versions that list their categories in plain text do to them."""
_DECIMALS, _DECIMALS_OF_SECONDS = 4, 9
_DIGITS_WITH_BIT = {1: "[13579]", 2: "[2367]", 4: "[4-7]", 8: "[89]"}


def translations(
    model: FrozenModel, hashes: Mapping[str, Mapping[bytes, int]]
) -> dict[str, Translation]:
    """Returns the translations by the operations' names. `hashes` is read when they are called.

    Raises:
        UnconvertibleError: It names the first operations on a column's way that have none.
    """
    found, refused, after_refused = dict[str, Translation](), [], set()
    for op in model.graph.get_operations():
        if any(tensor.op.name in after_refused for tensor in op.inputs):
            after_refused.add(op.name)
        elif op.type in _FOR_ANY_TYPE or all(
            tensor.dtype != tf.string for tensor in (*op.inputs, *op.outputs)
        ):
            continue
        elif translation := _translation_of(op, model, hashes):
            found[op.name] = translation
        else:
            refused.append(op)
            after_refused.add(op.name)
    if refused:
        types = ", ".join(sorted({op.type for op in refused}))
        cause = f"ONNX cannot do to a string what the model does ({types})"
        raise UnconvertibleError(cause, model.columns_before(refused))
    return found


def _translation_of(
    op: tf.Operation, model: FrozenModel, hashes: Mapping[str, Mapping[bytes, int]]
) -> Translation | None:
    """Some pairs of operations have a translation only together. One of them then does nothing."""
    result = op.outputs[0].dtype if op.outputs else None
    match op.type:
        case "StringJoin":
            return partial(_joined, op.get_attr("separator"))
        case "Add" | "AddV2":
            return partial(_joined, b"")
        case "StaticRegexFullMatch":
            return partial(_matches, op.get_attr("pattern"))
        case "LookupTableFindV2" if (default := constant_of(op.inputs[2])) is not None:
            table = dict(zip(*(own.tolist() for own in model.table_of(op)), strict=True))
            if {op.inputs[1].dtype, result} == {tf.string, tf.int64}:
                return partial(_looked_up, table, default.item(), result == tf.int64)
        case _ if op.type == HASH and vocabulary_of(op, model) is not None:
            return lambda nodes, values: _looked_up(hashes[op.name], -1, True, nodes, values)
        case "AsString" if op.inputs[0].dtype in (tf.int32, tf.int64):
            if op.get_attr("width") < 0 or op.get_attr("fill") == b"0":
                return partial(_whole_as_text, op.get_attr("width"))
        case "AsString" if _writes_decimals(op) and _only_for(op, _drops_zeros):
            return _number_as_text
        case "StaticRegexReplace" if _drops_zeros(op) and _writes_decimals(source_of(op.inputs[0])):
            return _unchanged
        case "StaticRegexReplace" if _replaces(op, _SECONDS) and _only_for(op, _parses(tf.float64)):
            return _unchanged
        case "StaticRegexReplace" if _replaces(op, _LINE_BREAKS) and op.get_attr("replace_global"):
            return _on_one_line
        case "Substr" if _span_of(op) and _only_for(op, _parses(tf.int32)):
            return _unchanged
        case "StringToNumber" if _replaces(op.inputs[0].op, _SECONDS):
            return _seconds
        case "StringToNumber" if span := _span_of(op.inputs[0].op):
            return partial(_digits_at, *span)
        case "UnsortedSegmentJoin" if op.inputs[0].shape.rank == 1:
            return partial(_joined_by_segment, op.get_attr("separator"))
    return None


def _only_for(op: tf.Operation, test: Callable[[tf.Operation], bool]) -> bool:
    return all(map(test, op.outputs[0].consumers()))


def _parses(dtype: tf.DType) -> Callable[[tf.Operation], bool]:
    return lambda op: op.type == "StringToNumber" and op.outputs[0].dtype == dtype


def _replaces(op: tf.Operation, replacement: tuple[bytes, bytes]) -> bool:
    is_replacement = op.type == "StaticRegexReplace"
    return is_replacement and (op.get_attr("pattern"), op.get_attr("rewrite")) == replacement


def _drops_zeros(op: tf.Operation) -> bool:
    return _replaces(op, _TRAILING_ZEROS)


def _writes_decimals(op: tf.Operation) -> bool:
    plain = {"precision": _DECIMALS, "width": -1, "scientific": False, "shortest": False}
    return op.type == "AsString" and all(op.get_attr(key) == own for key, own in plain.items())


def _span_of(op: tf.Operation) -> tuple[int, int] | None:
    """Returns the start and the length of a `Substr`, if they are fixed and fit an int32."""
    if op.type != "Substr":
        return None
    start, length = map(constant_of, op.inputs[1:])
    if start is None or length is None or start.ndim or not (0 <= start < 1000 and 0 < length < 10):
        return None
    return int(start), int(length)


def _unchanged(nodes: Nodes, values: str, *_others: str) -> str:
    return nodes("Identity", values)


def _joined(separator: bytes, nodes: Nodes, *parts: Value) -> str:
    def join(left: Value, right: Value) -> str:
        left = nodes("StringConcat", left, text(separator)) if separator else left
        return nodes("StringConcat", left, right)

    return nodes("Identity", functools.reduce(join, parts))


def _matches(pattern: str | bytes, nodes: Nodes, values: str) -> str:
    return nodes("RegexFullMatch", values, pattern=pattern)


def _looked_up(
    table: Mapping, default: int | bytes, takes_strings: bool, nodes: Nodes, keys: str
) -> str:
    table = table or {b"" if takes_strings else 0: default}  # An attribute cannot be empty.
    given, found = ("string", "int64") if takes_strings else ("int64", "string")
    attributes = {
        f"keys_{given}s": sorted(table),
        f"values_{found}s": [table[key] for key in sorted(table)],
        f"default_{found}": default,
    }
    return nodes("LabelEncoder", keys, domain=ML_DOMAIN, **attributes)


def _whole_as_text(width: int, nodes: Nodes, values: str) -> str:
    """Writes integers with leading zeros. A minus sign counts towards the width."""
    if width < 2:
        return nodes.cast(values, object)
    size = nodes("Abs", values := nodes.cast(values, np.int64))
    is_negative, digits = nodes("Less", values, np.int64(0)), nodes.cast(size, object)
    for count in range(1, width):
        is_short = nodes("Less", size, np.int64(10 ** min(count, 18)))
        if count == width - 1:
            is_short = nodes("And", is_short, nodes("Not", is_negative))
        digits = nodes("Where", is_short, nodes("StringConcat", text("0"), digits), digits)
    return nodes("Where", is_negative, nodes("StringConcat", text("-"), digits), digits)


def _number_as_text(nodes: Nodes, values: str) -> str:
    """Writes numbers with up to four decimals, and no trailing zeros. Beyond int64, it is "inf"."""
    values, scale = nodes.cast(values, np.float64), 10**_DECIMALS
    fits = nodes("Less", size := nodes("Abs", values), np.float64(2**63))
    size = nodes("Where", fits, size, np.float64(0))
    whole = nodes("Floor", size)
    rest = nodes("Round", nodes("Mul", nodes("Sub", size, whole), np.float64(scale)))
    rest = nodes.cast(rest, np.int64)  # It may have been rounded up to a whole 1.
    whole = nodes("Add", nodes.cast(whole, np.int64), nodes("Div", rest, np.int64(scale)))
    endings = [f".{n % scale:0{_DECIMALS}}".rstrip("0").rstrip(".") for n in range(scale + 1)]
    # The reciprocal tells -0 from 0.
    is_negative = nodes("Less", nodes("Div", np.float64(1), values), np.float64(0))
    sign = nodes("Where", is_negative, text("-"), text(""))
    ending = nodes("Gather", np.array(endings, object), rest)
    written = _joined(b"", nodes, sign, nodes.cast(whole, object), ending)
    return nodes("Where", fits, written, text("inf"))


def _weighted_digits(nodes: Nodes, values: str, places: Mapping[str, float]) -> str:
    """Adds up the digit after each of the patterns, if there is one, times the pattern's weight."""
    patterns = {
        f"(?s){before}{digits}.*": weight * bit
        for before, weight in places.items()
        for bit, digits in _DIGITS_WITH_BIT.items()
    }
    column = nodes("Unsqueeze", values, ints(-1))
    bits = nodes("Concat", *(_matches(pattern, nodes, column) for pattern in patterns), axis=-1)
    return nodes("MatMul", nodes.cast(bits, np.float64), np.array([*patterns.values()], np.float64))


def _digits_at(start: int, length: int, nodes: Nodes, values: str) -> str:
    """Reads a whole number. The model fails on anything but digits, by an index out of range."""
    places = {f"[[:ascii:]]{{{start + n}}}": 10 ** (length - 1 - n) for n in range(length)}
    is_number = _matches(rf"(?s)[[:ascii:]]{{{start}}}\d{{{length}}}.*", nodes, values)
    zero = nodes("Gather", np.zeros(1, np.int32), nodes.cast(nodes("Not", is_number), np.int64))
    return nodes("Add", nodes.cast(_weighted_digits(nodes, values, places), np.int32), zero)


def _seconds(nodes: Nodes, values: str) -> str:
    minute = r".{11}\d\d:\d\d:"
    places = {rf"{minute}\d\d\.\d{{{n}}}": 0.1 ** (n + 1) for n in range(_DECIMALS_OF_SECONDS)}
    found = _weighted_digits(nodes, values, {minute: 10, rf"{minute}\d": 1} | places)
    return nodes("Where", _matches(rf"(?s){minute}\d\d.*", nodes, values), found, np.float64(0))


def _on_one_line(nodes: Nodes, values: str) -> str:
    """Splits at each line break, and joins the pieces with spaces."""
    flat = nodes("Reshape", values, ints(-1))
    for line_break in "\r\n":
        pieces, counts = nodes.several("StringSplit", 2, flat, delimiter=line_break)
        width = nodes("Gather", nodes("Shape", pieces), np.int64(1))
        places = nodes("Range", np.int64(0), width, np.int64(1))
        given = nodes("NonZero", nodes("Less", places, nodes("Unsqueeze", counts, ints(1))))
        rows, place = (nodes("Gather", given, np.int64(axis)) for axis in (0, 1))
        index = nodes("Add", nodes("Mul", rows, width), place)
        pieces = nodes("Gather", nodes("Reshape", pieces, ints(-1)), index)
        flat = _joined_by_segment(b" ", nodes, pieces, rows, nodes("Shape", flat))
    return nodes("Reshape", flat, nodes("Shape", values), allowzero=1)


def _joined_by_segment(separator: bytes, nodes: Nodes, values: str, ids: str, count: str) -> str:
    """Joins the strings of each segment, in a loop whose turn n appends each segment's nth."""
    ids, count = nodes.cast(ids, np.int64), nodes("Reshape", nodes.cast(count, np.int64), ints(1))
    # A spare last string spares the sorting and the gathering an empty input.
    with_spare = nodes("Concat", ids, count, axis=0)
    order = nodes.several("TopK", 2, with_spare, nodes("Shape", with_spare), largest=0)[1]
    ordered = nodes("Gather", nodes("Concat", values, text("")[None], axis=0), order)
    zeros, ones = nodes("Expand", ints(0), count), nodes("Expand", ints(1), nodes("Shape", ids))
    sizes = nodes("ScatterElements", zeros, ids, ones, reduction="add")
    starts = nodes("CumSum", sizes, np.int64(0), exclusive=1)
    turns = nodes("ReduceMax", nodes("Concat", sizes, ints(0), axis=0), keepdims=0)

    body = Nodes(nodes.new_name())
    turn, goes_on, before = (body.new_name() for _ in range(3))
    has_more = body("Less", turn, sizes)
    piece = body("Gather", ordered, body("Where", has_more, body("Add", starts, turn), ints(-1)))
    is_later = body("And", has_more, body("Greater", turn, np.int64(0)))
    after = _joined(b"", body, before, body("Where", is_later, text(separator), text("")), piece)
    types: list[tuple[int, list]] = [(TensorProto.INT64, []), (TensorProto.BOOL, [])]
    types.append((TensorProto.STRING, [None]))
    inputs, outputs = (
        [helper.make_tensor_value_info(n, *own) for n, own in zip(names, kinds, strict=True)]
        for names, kinds in (
            ((turn, goes_on, before), types),
            ((body("Identity", goes_on), after), types[1:]),
        )
    )
    graph = helper.make_graph(body.written, "join", inputs, outputs)
    return nodes("Loop", turns, np.True_, nodes("Expand", text(""), count), body=graph)
