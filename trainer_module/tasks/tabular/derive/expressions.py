"""Parses and type-checks the expressions of `task.derive`. No TensorFlow here, and no `eval`."""

import ast
import graphlib
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import SettingError, SettingErrors, suggestion
from trainer_module.data.dataset import Column, ColumnType

MOST_CHARACTERS = 2_000
_MOST_DEPTH = 60
_MOST_NODES = 5_000
"""A limit is needed because `in` and chained comparisons repeat an operand when nested."""
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "and",
    ast.Or: "or",
}
_KINDS = {"n": "number", "b": "boolean", "t": "text", "d": "datetime"}
_LETTERS = {"category": "t"} | {name: letter for letter, name in _KINDS.items()}
_DATE_PARTS = "year month day weekday day_of_year hour minute"

# For each function: a pattern over the letters of its arguments' kinds, and the result's letter.
# A capital stands for a constant, and a boolean is also a number.
_SIGNATURES = {
    name: forms
    for names, forms in {
        "* / // % **": {"[nNb]{2}": "n"},
        "+": {"[nNb]{2}": "n", "[dD][nN]": "d", "[tT]{2}": "t"},
        "-": {"[nNb]{2}": "n", "[dD]{2}": "n", "[dD][nN]": "d"},
        "== !=": {"[nNb]{2}|[tT]{2}|[dD]{2}": "b"},
        "< <= > >=": {"[nNb]{2}|[dD]{2}": "b"},
        "and or": {"b+": "b"},
        "not": {"b": "b"},
        "if": {"bbb": "b", "b[nNb]{2}": "n", "b[tT]{2}": "t", "b[dD]{2}": "d"},
        "log log1p exp sqrt abs floor ceil round days hours minutes seconds": {"[nNb]": "n"},
        "min max": {"[nNb]{2,}": "n", "[dD]{2,}": "d"},
        "clip": {"[nNb]{3}": "n"},
        "default coalesce": {"b{2,}": "b", "[nNb]{2,}": "n", "[tT]{2,}": "t", "[dD]{2,}": "d"},
        "is_missing": {".": "b"},
        _DATE_PARTS: {"[dD]": "n"},
        "length": {"[tT]": "n"},
        "lower upper": {"[tT]": "t"},
        "prefix suffix": {"tN": "t"},
        "starts_with ends_with contains matches": {"tT": "b"},
        "extract": {"tT": "t"},
        "cross": {"[nNbtT]+": "t"},
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Node:
    function: str
    """An operation, or "column" or "constant", for which `value` is the name or the constant."""
    arguments: tuple["Node", ...] = ()
    value: str | float = ""
    kind: str = ""
    """A letter of `_KINDS`, once the expression has been checked."""

    @property
    def columns(self) -> set[str]:
        own = {str(self.value)} if self.function == "column" else set()
        return own.union(*(argument.columns for argument in self.arguments))

    @property
    def column_type(self) -> ColumnType:
        types: dict[str, ColumnType] = {"n": "number", "b": "boolean", "d": "datetime"}
        return types.get(self.kind, "category")


def parse(text: str) -> Node:
    """Parses one expression, or raises `ValueError`.

    A name in backticks may have any character. In it, two backticks stand for one.
    """
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"an expression may have {MOST_CHARACTERS:,} characters")
    names: dict[str, str] = {}

    def replaced(token: re.Match[str]) -> str:
        if token["quoted"] is None and not token["word"]:
            return f" r{token[0]}"  # A pattern's backslashes stay as they are.
        if token["word"] and re.fullmatch("and|or|not|if|else|in|is|None|True|False", token[0]):
            return token[0]
        if token[0] in ("true", "false"):
            return token[0].title()
        names[stand_in := f"_{len(names)}"] = token["word"] or token["quoted"].replace("``", "`")
        return stand_in

    # Plain names are replaced too: a column may be called `class`, and Python would rewrite `µ`.
    tokens = r"""r?"[^"]*"|r?'[^']*'|`(?P<quoted>(?:[^`]|``)+)`|(?<![\w.])(?P<word>[^\W\d]\w*)"""
    source = re.sub(tokens, replaced, text).replace(' rr"', ' r"').replace(" rr'", " r'")
    try:
        return _node(ast.parse(f"({source}\n)", mode="eval").body, names, 0, itertools.count())
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        advice = "Put a name with spaces or signs in backticks, as in `Body Mass (g)`"
        raise ValueError(f"this is no expression. {advice}") from None


def inputs_of(derive: Mapping[str, str]) -> list[str]:
    return sorted(set[str]().union(*(parse(text).columns for text in derive.values())) - {*derive})


def checked(derive: Mapping[str, str], columns: Mapping[str, Column]) -> dict[str, Node]:
    """Returns the typed expressions, each after those that it uses, or raises `SettingErrors`."""
    nodes = {name: parse(text) for name, text in derive.items()}
    problems = [
        _problem(name, "the data has a column of this name") for name in nodes if name in columns
    ]
    if problems:
        raise SettingErrors(problems)
    try:
        uses = {name: sorted(node.columns & nodes.keys()) for name, node in nodes.items()}
        order = list(graphlib.TopologicalSorter(uses).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise SettingErrors(
            [_problem(cycle[0], f"it is a cycle: {' uses '.join(cycle)}")]
        ) from None
    done: dict[str, Node] = {}
    for name in order:
        try:
            if done.keys() >= set(uses[name]):
                done[name] = _typed(nodes[name], columns, done)
                if not nodes[name].columns:
                    raise ValueError("it uses no column")
        except ValueError as error:
            problems.append(_problem(name, str(error)))
    if problems:
        raise SettingErrors(problems)
    return done


def _problem(name: str, problem: str) -> SettingError:
    return SettingError(f"task.derive.{name}", problem if problem[-1] in ".?" else f"{problem}.")


def _node(tree: ast.expr, names: Mapping[str, str], depth: int, count: Iterator[int]) -> Node:
    if next(count) > _MOST_NODES:
        raise ValueError(f"it takes over {_MOST_NODES:,} operations. Name a part of it")
    if depth > _MOST_DEPTH:
        raise ValueError(f"it is nested over {_MOST_DEPTH} levels deep. Name a part of it")

    def call(function: str, *arguments: ast.expr) -> Node:
        return Node(function, tuple(_node(each, names, depth + 1, count) for each in arguments))

    match tree:
        case ast.Name(name) if name in names:
            return Node("column", value=names[name])
        case ast.Constant(value) if isinstance(value, str):
            return Node("constant", value=value, kind="t")
        case ast.Constant(value) if isinstance(value, int | float):
            return Node(
                "constant", value=float(value), kind="b" if isinstance(value, bool) else "n"
            )
        case ast.UnaryOp(ast.USub(), operand):
            return call("-", ast.Constant(0), operand)
        case ast.UnaryOp(ast.Not(), operand):
            return call("not", operand)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return call(_OPERATORS[type(operator)], left, right)
        case ast.BoolOp(operator, values):
            return call(_OPERATORS[type(operator)], *values)
        case ast.IfExp(test, body, otherwise):
            return call("if", test, body, otherwise)
        case ast.Compare(left, operators, others):
            parts = list(map(_comparison, [left, *others], operators, others))
            nodes = tuple(call(*part) for part in parts)
            return nodes[0] if len(nodes) == 1 else Node("and", nodes)
        case ast.Call(ast.Name(name), arguments, []) if name in names:
            function = {"len": "length", "where": "if"}.get(names[name], names[name])
            if function not in _SIGNATURES:
                known = filter(str.isidentifier, _SIGNATURES)
                hint = suggestion(function, known).rstrip(".")
                raise ValueError(f'there is no function "{function}". {hint}')
            return call(function, *arguments)
    raise ValueError("it may have only columns, constants, operators and the listed functions")


def _comparison(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> tuple:
    match operator, right:
        case ast.In(), ast.List(items) | ast.Tuple(items) if items:
            return "or", *(ast.Compare(left, [ast.Eq()], [item]) for item in items)
        case ast.Is(), ast.Constant(None):
            return "is_missing", left
        case ast.NotIn(), _:
            return "not", ast.Compare(left, [ast.In()], [right])
        case ast.IsNot(), _:
            return "not", ast.Compare(left, [ast.Is()], [right])
        case _ if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)], left, right
    raise ValueError("`in` takes a list, and `is` takes None")


def _typed(node: Node, columns: Mapping[str, Column], derived: Mapping[str, Node]) -> Node:
    if node.function == "constant":
        return node
    if node.function == "column":
        name = str(node.value)
        kind = derived[name].kind if name in derived else _kind_of(name, columns)
        return Node("column", value=name, kind=kind)
    arguments = [_typed(argument, columns, derived) for argument in node.arguments]
    if any(argument.kind == "d" for argument in arguments):
        arguments = list(map(_as_date, arguments))
    letters = "".join(
        a.kind.upper() if a.function == "constant" and a.kind != "b" else a.kind for a in arguments
    )
    for pattern, kind in _SIGNATURES[node.function].items():
        if re.fullmatch(pattern, letters):
            _require_usable_constant(node.function, arguments[-1].value)
            return Node(node.function, tuple(arguments), kind=kind)
    given = ", ".join(_described(arguments)) or "nothing"
    raise ValueError(f"`{node.function}` cannot take {given}")


def _kind_of(name: str, columns: Mapping[str, Column]) -> str:
    if name not in columns:
        raise ValueError(f'there is no column "{name}". {suggestion(name, columns)}')
    if (role := columns[name].role) in ("label", "weight"):
        raise ValueError(f'"{name}" is the {role}, which is not known at prediction time')
    if role != "feature":
        raise ValueError(f'"{name}" is empty, or is not for the model to use')
    return _LETTERS[columns[name].type]


def _as_date(node: Node) -> Node:
    if node.function != "constant" or node.kind != "t":
        return node
    try:
        moment = datetime.fromisoformat(str(node.value))
    except ValueError:
        raise ValueError(f'"{node.value}" is no date such as "2024-03-01"') from None
    seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return Node("constant", value=seconds, kind="d")


def _require_usable_constant(function: str, value: str | float) -> None:
    if function in ("prefix", "suffix") and value not in range(1, 1001):
        raise ValueError(f"`{function}` takes a count of characters from 1 to 1,000")
    if function in ("matches", "extract"):
        try:  # Arrow and TensorFlow both use RE2.
            pc.match_substring_regex(pa.array([""]), str(value))
        except pa.ArrowInvalid as error:
            raise ValueError(str(error)) from None


def _described(arguments: list[Node]) -> Iterator[str]:
    for node in arguments:
        name = f' "{node.value}"' if node.function == "column" else ""
        yield f"{'the' if name else 'a'} {_KINDS[node.kind]}{name}"
