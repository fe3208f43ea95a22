"""Follows a project's Python code by its syntax tree, to learn the arguments of its library calls.

Nothing is imported or run. Constants, the project's own imports and functions, and simple
operations on plain data are worked out. Everything else is `Opaque`.
"""

import ast
import json
import operator
import re
import warnings
from collections import ChainMap
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.project.from_tfx.values import (
    Opaque,
    as_text,
    attribute_of,
    is_known,
    library_function,
)

_DEEPEST_CALL = 12
_MOST_STEPS = _LONGEST_VALUE = 200_000
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Mult: operator.mul,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_CHANGING_METHODS = ("append", "extend", "add", "CopyFrom", "MergeFrom", "ClearField")
_FAILURES = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RecursionError)

Names = MutableMapping[str, Any]


@dataclass(frozen=True)
class Namespace:
    """A module or a class of the project."""

    names: Names


@dataclass(frozen=True)
class Function:
    node: ast.FunctionDef
    names: Names


class _Return(Exception):  # noqa: N818
    pass


def syntax_of(file: Path) -> ast.Module:
    """Parses a Python file or a notebook, without its shell commands and what does not parse."""
    cells = [file.read_text("utf-8-sig", errors="replace")]
    if file.suffix == ".ipynb":
        try:
            given = json.loads(cells[0])["cells"]
            cells = ["".join(cell["source"]) for cell in given if cell["cell_type"] == "code"]
        except _FAILURES:
            cells = []
    body: list[ast.stmt] = []
    for cell in (cell for cell in cells if not cell.startswith("%%writefile")):
        for text in (cell, re.sub(r"(?m)^(\s*)[!%].*", r"\1pass", cell)):
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                body += ast.parse(text).body
                break
    return ast.Module(body, [])


class CodeReader:
    """Reads files as Python would run them. Where a condition is unknown, it reads both branches.

    Args:
        roots: The folders from which the project imports its own modules.

    Attributes:
        calls: Each call to something outside the project, in the order of the code.
        modules: The project's modules that were read.
    """

    def __init__(self, roots: Sequence[Path]) -> None:
        self.calls: list[Opaque] = []
        self.modules: dict[Path, Namespace] = {}
        self._roots, self._flags = roots, dict[str, Any]()
        self._depth = self._steps = 0

    def read(self, file: Path, name: str = "__main__") -> Namespace:
        if file not in self.modules:
            self.modules[file] = module = Namespace({"__file__": str(file), "__name__": name})
            with suppress(_Return):
                self._block(syntax_of(file).body, module.names)
        return self.modules[file]

    def call(self, function: Function, args: Sequence[Any] = (), /, **kwargs: Any) -> Any:
        """Reads a function's body. A parameter without an argument or a default is opaque."""
        given, outer = function.node.args, function.names
        positional = [parameter.arg for parameter in (*given.posonlyargs, *given.args)]
        named = [parameter.arg for parameter in given.kwonlyargs]
        defaults = [*zip(positional[::-1], given.defaults[::-1], strict=False)]
        defaults += zip(named, given.kw_defaults, strict=True)  # type: ignore[arg-type]
        own: dict[str, Any] = {name: Opaque() for name in (*positional, *named)}
        own |= {name: self._value(node, outer) for name, node in defaults if node}
        own |= dict(zip(positional, args, strict=False)) | kwargs
        if given.kwarg:
            own[given.kwarg.arg] = kwargs
        self._depth += 1
        try:
            if self._depth <= _DEEPEST_CALL:
                self._block(function.node.body, ChainMap(own, outer))
        except _Return as returned:
            return returned.args[0]
        finally:
            self._depth -= 1
        return Opaque()

    def _block(self, statements: Sequence[ast.stmt], names: Names) -> None:
        for statement in statements:
            self._statement(statement, names)

    def _statement(self, node: ast.stmt, names: Names) -> None:
        match node:
            case ast.Import() | ast.ImportFrom():
                self._import(node, names)
            case ast.Assign(targets, value):
                result = self._value(value, names)
                for target in targets:
                    self._assign(target, result, names)
            case ast.AnnAssign(target, value=ast.expr() as value):
                self._assign(target, self._value(value, names), names)
            case ast.AugAssign(target, op, value):
                self._assign(target, self._value(ast.BinOp(target, op, value), names), names)
            case ast.Expr(value):
                self._value(value, names)
            case ast.Return(result):
                raise _Return(result and self._value(result, names))
            case ast.FunctionDef(name):
                names[name] = Function(node, names)
            case ast.ClassDef(name, body=body):
                self._block(body, ChainMap(members := dict[str, Any](), names))
                names[name] = Namespace(members)
            case ast.If(test, body, orelse):
                truth = _truth(self._value(test, names))
                if truth is None:
                    with suppress(_Return):  # An early return is rarely the usual path.
                        self._block(body, names)
                self._block(body if truth else orelse, names)
            case ast.For(target, items, body):
                for _ in self._each(target, items, names):
                    self._block(body, names)
            case ast.With(items, body):
                for item in (item for item in items if item.optional_vars):
                    self._assign(item.optional_vars, Opaque(), names)
                self._block(body, names)
            case ast.Try(body, _, orelse, finalbody):
                self._block([*body, *orelse, *finalbody], names)

    def _import(self, node: ast.Import | ast.ImportFrom, names: Names) -> None:
        here = Path(names["__file__"])
        level = node.level if isinstance(node, ast.ImportFrom) else 0
        roots = here.parents[level - 1 : level] if level else [*self._roots, here.parent]
        for alias in node.names:
            if isinstance(node, ast.Import):
                dotted = alias.name if alias.asname else alias.name.partition(".")[0]
                names[alias.asname or dotted] = self._module(dotted, roots) or Opaque(dotted)
            elif not (module := self._module(node.module or "", roots)):
                names[alias.asname or alias.name] = Opaque(f"{node.module}.{alias.name}")
            elif alias.name == "*":
                names.update({k: v for k, v in module.names.items() if not k.startswith("_")})
            else:
                names[alias.asname or alias.name] = self._attribute(module, alias.name)

    def _module(self, dotted: str, roots: Sequence[Path]) -> Namespace | None:
        for path in (root.joinpath(*dotted.split(".")) for root in roots):
            for file in (path / "__init__.py", path.parent / f"{path.name}.py"):
                if file.is_file():
                    return self.read(file, dotted)
            if any(path.glob("*.py")):
                return Namespace({"__file__": str(path / "__init__.py")})
        return None

    def _assign(self, target: ast.expr | None, value: Any, names: Names) -> None:
        match target:
            case ast.Name(name):
                names[name] = value
            case ast.Tuple(parts) | ast.List(parts):
                is_fit = isinstance(value, list | tuple) and len(value) == len(parts)
                for index, part in enumerate(parts):
                    self._assign(part, value[index] if is_fit else Opaque(), names)
            case ast.Subscript(whole) | ast.Attribute(whole):
                owner = self._value(whole, names)
                if isinstance(owner, Opaque):
                    (owner.owner or owner).is_changed = True
                elif isinstance(target, ast.Subscript):
                    with suppress(*_FAILURES):
                        owner[self._value(target.slice, names)] = value
                elif isinstance(owner, Namespace):
                    owner.names[target.attr] = value

    def _each(self, target: ast.expr, items: ast.expr, names: Names) -> Iterator[None]:
        """Binds the target to each item in turn, or once to an opaque one."""
        found = self._value(items, names)
        for item in list(found) if isinstance(found, list | tuple | dict) else [Opaque()]:
            self._assign(target, item, names)
            if self._steps < _MOST_STEPS:
                yield

    def _value(self, node: ast.expr, names: Names) -> Any:
        self._steps += 1
        try:
            found = self._evaluated(node, names) if self._steps < _MOST_STEPS else Opaque()
        except _FAILURES:
            return Opaque()
        is_huge = isinstance(found, str | list | tuple) and len(found) > _LONGEST_VALUE
        return Opaque() if is_huge else found

    def _evaluated(self, node: ast.expr, names: Names) -> Any:
        def value(part: ast.expr) -> Any:
            return self._value(part, names)

        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return names.get(name, Opaque(name))
            case ast.List(items) | ast.Tuple(items):
                found = self._items(items, names)
                return found if isinstance(node, ast.List) else tuple(found)
            case ast.Dict(keys, items):
                pairs = zip(keys, map(value, items), strict=True)
                parts = [{value(key): item} if key else item for key, item in pairs]
                return {key: item for part in parts for key, item in part.items()}
            case ast.JoinedStr(items):
                return "".join(as_text(value(item)) for item in items)
            case ast.FormattedValue(inner):
                return value(inner)
            case ast.Attribute(whole, name):
                return self._attribute(value(whole), name)
            case ast.Subscript(whole, key):
                owner = value(whole)
                is_opaque = isinstance(owner, Opaque)
                return owner.part(as_text(value(key))) if is_opaque else owner[value(key)]
            case ast.UnaryOp(ast.Not(), operand):
                return Opaque() if (truth := _truth(value(operand))) is None else not truth
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _operated(op, value(left), value(right))
            case ast.BoolOp(op, items):
                *first, last = map(value, items)
                deciding = (own for own in first if _truth(own) is isinstance(op, ast.Or))
                return next(deciding, last)
            case ast.IfExp(test, body, orelse):
                return value(orelse if _truth(value(test)) is False else body)
            case ast.ListComp(item, loops):
                return list(self._comprehension(item, loops, ChainMap({}, names)))
            case ast.Call():
                return self._called(node, names)
        return Opaque()

    def _items(self, nodes: Sequence[ast.expr], names: Names) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            found = self._value(node.value if isinstance(node, ast.Starred) else node, names)
            items += found if is_starred and isinstance(found, list | tuple) else [found]
        return items

    def _comprehension(
        self, item: ast.expr, loops: Sequence[ast.comprehension], names: Names
    ) -> Iterator[Any]:
        if not loops:
            yield self._value(item, names)
            return
        for _ in self._each(loops[0].target, loops[0].iter, names):
            if all(self._value(test, names) for test in loops[0].ifs):
                yield from self._comprehension(item, loops[1:], names)

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Namespace):
            if name in owner.names:
                return owner.names[name]
            file = Path(owner.names.get("__file__", ""))
            return (file.stem == "__init__" and self._module(name, [file.parent])) or Opaque()
        if not isinstance(owner, Opaque):
            return attribute_of(owner, name)
        if owner.last_name in ("FLAGS", "parse_args") and name in self._flags:
            return self._flags[name]
        if owner.is_call and name in owner.kwargs:
            return owner.kwargs[name]
        return owner.part(name)

    def _called(self, node: ast.Call, names: Names) -> Any:
        function, args = self._value(node.func, names), self._items(node.args, names)
        kwargs: dict[Any, Any] = {}
        for keyword in node.keywords:
            found = self._value(keyword.value, names)
            spread = found if isinstance(found, dict) else {"**": found}
            kwargs |= {keyword.arg: found} if keyword.arg else spread
        if isinstance(function, Function):
            return self.call(function, args, **kwargs)
        if isinstance(function, Namespace):
            made = Namespace({**function.names, **kwargs})
            if isinstance(start := made.names.get("__init__"), Function):
                self.call(start, [made, *args], **kwargs)
            return made
        if not isinstance(function, Opaque):
            result = function(*args, **kwargs)
            return list(result) if type(result).__name__.startswith("dict_") else result
        if known := library_function(function.name, args):
            return known(*args, **kwargs)
        return self._library_call(function, args, kwargs)

    def _library_call(self, function: Opaque, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = function.last_name
        if name.startswith("DEFINE_") or name == "add_argument":
            default = kwargs.get("default", args[1] if name != "add_argument" else None)
            self._flags[args[-1 if name == "add_argument" else 0].lstrip("-").replace("-", "_")] = (
                default
            )
        elif function.name.endswith("app.run") and isinstance(args[0], Function):
            self.call(args[0])
        elif function.owner and name in _CHANGING_METHODS:
            function.owner.is_changed = True
        elif function.owner and name.startswith("with_"):
            return function.owner
        self.calls.append(call := Opaque(function.name, args, kwargs, is_call=True))
        return call


def _truth(value: Any) -> bool | None:
    """Returns None if it is unknown. An object that a library has made counts as true."""
    if isinstance(value, Opaque):
        return True if value.is_call and value.last_name[:1].isupper() else None
    return bool(value) if is_known(value) or not isinstance(value, str) else None


def _operated(op: ast.AST, left: Any, right: Any) -> Any:
    is_text = isinstance(left, str) or isinstance(right, str)
    if is_text and isinstance(op, ast.Add | ast.Div):
        return as_text(left) + "/" * isinstance(op, ast.Div) + as_text(right)
    if isinstance(op, ast.Is | ast.IsNot) and _truth(left):
        return isinstance(op, ast.IsNot)
    if isinstance(left, Opaque) or isinstance(right, Opaque):
        return Opaque()
    if isinstance(op, ast.Mult) and not all(isinstance(n, int | float) for n in (left, right)):
        return Opaque()  # A repeated string or list could be huge.
    return _OPERATORS[type(op)](left, right)
