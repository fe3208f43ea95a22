"""Translates the operations on numbers that tf2onnx lacks, or that it does not keep exact.

Its own versions round a negative quotient towards zero, and may select by multiplying, which
spreads NaN.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trainer_module.export.onnx_tables.nodes import Nodes, Translation, ints, text


@dataclass(frozen=True)
class Operation:
    """What is known of a TensorFlow operation before it runs."""

    type: str
    attributes: Mapping[str, Any]
    dtypes: Sequence[np.dtype]
    shapes: Sequence[Sequence[int] | None]
    """Each input's shape, with -1 for an unknown length."""
    constants: Sequence[np.ndarray | None]
    """The value of each input that is a constant."""
    result: np.dtype

    def number(self, value: float) -> np.ndarray:
        return np.array(value, self.result)

    def rank(self, index: int) -> int:
        if (shape := self.shapes[index]) is None:
            raise ValueError(f"the rank of an input of {self.type} is unknown")
        return len(shape)


def translation_of(operation: Operation) -> Translation | None:
    """Returns None for an operation that is left to tf2onnx."""
    applies = _CONDITIONS.get(operation.type)
    return None if applies and not applies(operation) else partial(TYPES[operation.type], operation)


def _select(op: Operation, nodes: Nodes, condition: str, yes: str, no: str) -> str:
    if op.type == "Select" and op.rank(0) == 1 < op.rank(1):  # The condition picks whole rows.
        condition = nodes("Unsqueeze", condition, ints(*range(1, op.rank(1))))
    if op.result.kind != "b":
        return nodes("Where", condition, yes, no)
    return nodes("Or", nodes("And", condition, yes), nodes("And", nodes("Not", condition), no))


def _equal(op: Operation, nodes: Nodes, left: str, right: str) -> str:
    is_equal = nodes("Equal", left, right)
    return is_equal if op.type == "Equal" else nodes("Not", is_equal)


def _fill(_op: Operation, nodes: Nodes, shape: str, value: str) -> str:
    return nodes("Expand", value, nodes.cast(shape, np.int64))


def _zeros_like(op: Operation, nodes: Nodes, values: str) -> str:
    zero = text("") if op.result.kind == "O" else op.number(0)
    return nodes("Expand", zero, nodes("Shape", values))


def _reshape(_op: Operation, nodes: Nodes, values: str, shape: str) -> str:
    return nodes("Reshape", values, nodes.cast(shape, np.int64), allowzero=1)


def _is_finite(op: Operation, nodes: Nodes, values: str) -> str:
    return nodes("Less", nodes("Abs", values), np.array(np.inf, op.dtypes[0]))


def _divide_or_zero(op: Operation, nodes: Nodes, above: str, below: str) -> str:
    zero = op.number(0)
    return nodes("Where", nodes("Equal", below, zero), zero, nodes("Div", above, below))


def _floor_mod(op: Operation, nodes: Nodes, above: str, below: str) -> str:
    if op.result.kind != "f":
        return nodes("Mod", above, below)
    rest = nodes("Mod", above, below, fmod=1)
    has_other_sign = nodes("Less", nodes("Mul", rest, nodes("Sign", below)), op.number(0))
    return nodes("Where", has_other_sign, nodes("Add", rest, below), rest)


def _floor_divide(op: Operation, nodes: Nodes, above: str, below: str) -> str:
    if op.result.kind == "f":
        return nodes("Floor", nodes("Div", above, below))
    return nodes("Div", nodes("Sub", above, nodes("Mod", above, below)), below)


def _log1p(op: Operation, nodes: Nodes, x: str) -> str:
    third = nodes("Sub", op.number(1 / 2), nodes("Div", x, op.number(3)))
    series = nodes("Sub", x, nodes("Mul", nodes("Mul", x, x), third))
    return _near_zero(op, nodes, x, series, nodes("Log", nodes("Add", x, op.number(1))))


def _expm1(op: Operation, nodes: Nodes, x: str) -> str:
    third = nodes("Add", op.number(1 / 2), nodes("Div", x, op.number(6)))
    series = nodes("Add", x, nodes("Mul", nodes("Mul", x, x), third))
    return _near_zero(op, nodes, x, series, nodes("Sub", nodes("Exp", x), op.number(1)))


def _near_zero(op: Operation, nodes: Nodes, x: str, series: str, plain: str) -> str:
    """Takes three terms of the series where adding 1 would lose more digits than they do."""
    limit = op.number(np.finfo(op.result).eps ** 0.25)
    return nodes("Where", nodes("Less", nodes("Abs", x), limit), series, plain)


def _sigmoid(op: Operation, nodes: Nodes, x: str) -> str:
    """ONNX Runtime's own gives 0 for all small probabilities, which loses their order."""
    return nodes("Reciprocal", nodes("Add", nodes("Exp", nodes("Neg", x)), op.number(1)))


def _right_shift(op: Operation, nodes: Nodes, values: str, _bits: str) -> str:
    """ONNX shifts only unsigned integers, so this divides, which keeps the sign."""
    assert op.constants[1] is not None
    power = nodes("Identity", op.number(1) << op.constants[1])
    return _floor_divide(op, nodes, values, power)


def _bitcast(op: Operation, nodes: Nodes, values: str) -> str:
    """Splits integers into narrower ones, or joins them, with the lowest bits first."""
    given, wanted = op.dtypes[0].itemsize, op.result.itemsize
    shifts = np.arange(0, 8 * max(given, wanted), 8 * min(given, wanted), dtype=np.uint64)
    if given > wanted:
        wide = nodes("Unsqueeze", nodes.cast(values, np.uint64), ints(-1))
        values = nodes("BitShift", wide, shifts, direction="RIGHT")
    elif given < wanted:
        parts = nodes.cast(nodes.cast(values, f"u{given}"), np.int64)
        values = nodes("MatMul", parts, (np.uint64(1) << shifts).view(np.int64))
    return nodes.cast(values, op.result)


def _integer_sum(op: Operation, nodes: Nodes, values: str, _axes: str) -> str:
    """ONNX Runtime's ReduceSum may add integers as floats, which keep only 53 bits."""
    assert op.constants[1] is not None
    axes = op.constants[1].ravel().tolist()
    for axis in axes:
        sums = nodes("CumSum", nodes("Pad", values, ints(1, 0), "", ints(axis)), np.int64(axis))
        values = nodes("Gather", sums, ints(-1), axis=axis)
    is_done = op.attributes.get("keep_dims") or not axes
    return nodes("Identity", values) if is_done else nodes("Squeeze", values, ints(*axes))


def _segment_sum(op: Operation, nodes: Nodes, values: str, ids: str, count: str) -> str:
    """Adds by ScatterElements, because ONNX Runtime's ScatterND is not safe for repeated ids."""
    rank, count = op.rank(1), nodes("Reshape", nodes.cast(count, np.int64), ints(1))
    table = nodes("Flatten", values, axis=rank)
    ids = nodes("Flatten", nodes.cast(ids, np.int64), axis=rank)
    # TensorFlow drops the values of a negative id. Here they go to a spare last row.
    places = nodes("Expand", nodes("Max", ids, np.int64(-1)), nodes("Shape", table))
    size = nodes("Concat", nodes("Add", count, ints(1)), nodes("Shape", table, start=1), axis=0)
    zeros = nodes("Expand", op.number(0), size)
    sums = nodes(
        "Slice", nodes("ScatterElements", zeros, places, table, reduction="add"), *_NO_LAST
    )
    shape = nodes("Concat", count, nodes("Shape", values, start=rank), axis=0)
    return nodes("Reshape", sums, shape, allowzero=1)


def _search_sorted(op: Operation, nodes: Nodes, edges: str, values: str) -> str:
    """A binary search, unrolled. It counts the edges of each row that come before each value."""
    assert op.shapes[0]
    length, count = op.shapes[0][1], nodes("Expand", np.int64(0), nodes("Shape", values))
    for bit in reversed(range(length.bit_length())):
        tried = nodes("Min", nodes("Add", count, np.int64(1 << bit)), np.int64(length))
        edge = nodes("GatherElements", edges, nodes("Sub", tried, np.int64(1)), axis=1)
        if op.type == "LowerBound":
            count = nodes("Where", nodes("Less", edge, values), tried, count)
        else:
            count = nodes("Where", nodes("Less", values, edge), count, tried)
    return nodes.cast(count, op.result)


def _gather_in_rows(_op: Operation, nodes: Nodes, table: str, places: str, _axis: str) -> str:
    return nodes("GatherElements", table, places, axis=1)


def _has_known_length(op: Operation) -> bool:
    return bool(op.shapes[0] and op.shapes[0][1] > 0)


def _gathers_in_rows(op: Operation) -> bool:
    are_tables = all(shape and len(shape) == 2 for shape in op.shapes[:2])
    return are_tables and op.attributes.get("batch_dims") == 1


def _shifts_by_constant(op: Operation) -> bool:
    bits, most = op.constants[1], 8 * op.result.itemsize - 2
    return op.result.kind == "i" and bits is not None and 0 <= bits.min() <= bits.max() <= most


_NO_LAST = ints(0), ints(-1)
TYPES: dict[str, Callable[..., str]] = {
    "Select": _select,
    "SelectV2": _select,
    "Equal": _equal,
    "NotEqual": _equal,
    "Fill": _fill,
    "ZerosLike": _zeros_like,
    "Reshape": _reshape,
    "IsFinite": _is_finite,
    "DivNoNan": _divide_or_zero,
    "FloorMod": _floor_mod,
    "FloorDiv": _floor_divide,
    "Log1p": _log1p,
    "Expm1": _expm1,
    "Sigmoid": _sigmoid,
    "RightShift": _right_shift,
    "Bitcast": _bitcast,
    "Sum": _integer_sum,
    "UnsortedSegmentSum": _segment_sum,
    "LowerBound": _search_sorted,
    "UpperBound": _search_sorted,
    "GatherV2": _gather_in_rows,
}
_CONDITIONS: dict[str, Callable[[Operation], bool]] = {
    "RightShift": _shifts_by_constant,
    "Bitcast": lambda op: {op.dtypes[0].kind, op.result.kind} <= {"i", "u"},
    "Sum": lambda op: op.result == np.int64 and op.constants[1] is not None,
    "LowerBound": _has_known_length,
    "UpperBound": _has_known_length,
    "GatherV2": _gathers_in_rows,
}
