"""Computes checked expressions with TensorFlow.

A number, a boolean and a datetime, in seconds, are float64 with NaN for missing. A text is a
string, and is missing when it is empty.
"""

import functools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf

from trainer_module.data.dataset import Column
from trainer_module.data.tensors import Tensors
from trainer_module.tasks.tabular.derive import calendar
from trainer_module.tasks.tabular.derive.expressions import Node

_COMPARISONS = {
    "==": tf.equal,
    "!=": tf.not_equal,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OF_NUMBERS: dict[str, Callable[..., tf.Tensor]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": lambda a, b: tf.floor(a / b),
    "%": operator.mod,
    "**": operator.pow,
    "log": tf.math.log,
    "log1p": tf.math.log1p,
    "exp": tf.exp,
    "sqrt": tf.sqrt,
    "abs": tf.abs,
    "floor": tf.floor,
    "ceil": tf.math.ceil,
    "round": tf.round,
    "days": tf.identity,
    "hours": lambda days: 24 * days,
    "minutes": lambda days: 1440 * days,
    "seconds": lambda days: calendar.DAY_SECONDS * days,
    "not": lambda a: 1 - a,
    "clip": lambda a, low, high: tf.minimum(tf.maximum(a, low), high),
    **dict.fromkeys(("min", "and"), lambda *all_: functools.reduce(tf.minimum, all_)),
    **dict.fromkeys(("max", "or"), lambda *all_: functools.reduce(tf.maximum, all_)),
}
_PATTERNS = {"starts_with": "{}.*", "ends_with": ".*{}", "contains": ".*{}.*"}


def derived(nodes: Mapping[str, Node], cells: Tensors, columns: Sequence[Column]) -> Tensors:
    """Returns the columns in canonical form. `cells` are canonical, without offsets."""
    exact = {column.name for column in columns if column.offset}
    values = {
        column.name: calendar.seconds_of(cells[column.name])
        if column.type == "datetime"
        else _widened(cells[column.name])
        for column in columns
    }
    results = {}
    for name, node in nodes.items():
        values[name] = results[name] = _value(node, values, exact)
        exact |= {name} if node.columns & exact else set()
        if node.kind != "t":
            as_cells = calendar.text_of if node.kind == "d" else _narrowed
            results[name] = as_cells(values[name])
    return results


def _value(node: Node, columns: Tensors, exact: set[str]) -> tf.Tensor:
    if node.function == "column":
        return columns[str(node.value)]
    if node.function == "constant":
        rows = tf.shape(next(iter(columns.values())))
        return tf.fill(rows, tf.constant(node.value, tf.string if node.kind == "t" else tf.float64))
    values = [_value(argument, columns, exact) for argument in node.arguments]
    if node.function == "is_missing":
        return tf.cast(_is_missing(values[0]), tf.float64)
    if node.function in ("default", "coalesce"):
        return functools.reduce(lambda a, b: tf.where(_is_missing(a), b, a), values)
    if node.function == "if":
        return _missing_where(_is_missing(values[0]), tf.where(values[0] > 0, *values[1:]))
    result = _widened(_applied(node, values, is_exact=bool(node.columns & exact)))
    return _missing_where(
        functools.reduce(operator.or_, map(_is_missing, [*values, result])), result
    )


def _applied(node: Node, values: list[tf.Tensor], is_exact: bool) -> tf.Tensor:
    function, kinds = node.function, "".join(argument.kind for argument in node.arguments)
    if function in _COMPARISONS:
        # A column holds 19.99 as float32, and the constant must be rounded alike to equal it.
        is_rounded = kinds[0] in "nb" and not is_exact
        return _COMPARISONS[function](*(map(_narrowed, values) if is_rounded else values))
    if function == "cross":
        return tf.strings.join([_as_text(value) for value in values], "|")
    if kinds[0] == "t":
        return _of_text(function, values, node.arguments[-1].value)
    if kinds == "d":
        return calendar.parts_of(values[0])[function]
    if function in "+-" and kinds == "dn":
        return _OF_NUMBERS[function](values[0], values[1] * calendar.DAY_SECONDS)
    if function == "-" and kinds == "dd":
        return (values[0] - values[1]) / calendar.DAY_SECONDS
    return _OF_NUMBERS[function](*values)


def _of_text(function: str, values: list[tf.Tensor], constant: str | float) -> tf.Tensor:
    text, replace = values[0], functools.partial(tf.strings.regex_replace, replace_global=False)
    if function in _PATTERNS:
        literal = re.sub(r"[^\w\x80-\U0010ffff]", lambda c: f"\\x{ord(c[0]):02x}", str(constant))
        return tf.strings.regex_full_match(text, "(?s)" + _PATTERNS[function].format(literal))
    if function in ("matches", "extract"):
        pattern = f"(?s:.*?)({constant})(?s:.*)"
        matches = tf.strings.regex_full_match(text, pattern)
        has_group = re.search(r"(?<!\\)\((?!\?[^P])", re.sub(r"\[.*?\]", "", str(constant)))
        found = replace(text, pattern, r"\2" if has_group else r"\1")
        return matches if function == "matches" else tf.where(matches, found, "")
    if function in ("prefix", "suffix"):
        kept = f"(.{{1,{int(constant)}}})"
        return replace(
            text, f"(?s)^{kept}.*" if function == "prefix" else f"(?s)^.*?{kept}$", r"\1"
        )
    if function == "length":
        return tf.strings.length(text, "UTF8_CHAR")
    if function == "+":
        return tf.strings.join(values)
    return (tf.strings.lower if function == "lower" else tf.strings.upper)(text, encoding="utf-8")


def _as_text(value: tf.Tensor) -> tf.Tensor:
    if value.dtype == tf.string:
        return value
    return tf.strings.regex_replace(tf.strings.as_string(value, precision=4), r"\.?0*$", "", False)


def _widened(value: tf.Tensor) -> tf.Tensor:
    return value if value.dtype == tf.string else tf.cast(value, tf.float64)


def _narrowed(value: tf.Tensor) -> tf.Tensor:
    return tf.cast(value, tf.float32)


def _is_missing(value: tf.Tensor) -> tf.Tensor:
    return tf.equal(value, "") if value.dtype == tf.string else ~tf.math.is_finite(value)


def _missing_where(condition: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    missing = "" if value.dtype == tf.string else tf.constant(math.nan, tf.float64)
    return tf.where(condition, missing, value)
