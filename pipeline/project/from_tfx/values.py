"""The values that reading Python code gives, and the few library calls that it works out."""

import json
import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

GAP = "\0"
"""Stands in a string for a part that is known only when the code runs, such as `$HOME`."""


@dataclass(eq=False)
class Opaque:
    """Something from a library, or anything else that only running the code would give.

    `name` is how the code reached it, as in `tfx.components.Trainer` or `Transform().outputs`. The
    result of a call also has the call's arguments.
    """

    name: str = ""
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    is_call: bool = False
    owner: "Opaque | None" = None
    """The result of a call, of which this is a part."""
    is_changed: bool = False
    """Whether the code changed this result afterwards, so that its arguments do not describe it."""

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2]

    def part(self, name: str) -> "Opaque":
        return Opaque(f"{self.name}.{name}", owner=self if self.is_call else self.owner)


def as_text(value: Any) -> str:
    return GAP if isinstance(value, Opaque) else str(value)


def is_known(value: Any) -> bool:
    """Returns whether the value is plain data, without any part that only running would give."""
    if isinstance(value, dict):
        return all(map(is_known, [*value, *value.values()]))
    if isinstance(value, list | tuple):
        return all(map(is_known, value))
    if isinstance(value, str):
        return GAP not in value
    return value is None or isinstance(value, int | float)


def _joined(*parts: Any) -> str:
    return posixpath.join(*map(as_text, parts))


def _default(_name: Any, default: Any = GAP) -> Any:
    return default


_BY_ENDING: dict[str, Callable[..., Any]] = {
    "path.join": _joined,
    "Path": _joined,
    "path.dirname": lambda path: posixpath.dirname(as_text(path)),
    **dict.fromkeys(
        ("path.abspath", "path.realpath", "path.normpath", "path.expanduser", "external_input"),
        as_text,
    ),
    "getenv": _default,
    "environ.get": _default,
    "specs_from_metrics": lambda *_, **__: [],  # Its metrics have no thresholds.
}
_OF_ANY_VALUES: dict[str, Callable[..., Any]] = {"dict": dict, "list": list, "str": as_text}
_OF_KNOWN_VALUES: dict[str, Callable[..., Any]] = {
    "json.dumps": json.dumps,
    "range": lambda *ends: list(range(*ends)[:10_000]),
    "zip": lambda *lists: list(zip(*lists, strict=False)),
    **{kind.__name__: kind for kind in (int, float, bool, len, min, max)},
}
_METHODS: dict[type, set[str]] = {
    str: {"format", "replace", "lower", "upper", "strip", "split", "join"},
    list: {"append", "extend", "copy"},
    dict: {"get", "update", "items", "keys", "values", "copy"},
}


def library_function(name: str, args: Sequence[Any]) -> Callable[..., Any] | None:
    """Returns a harmless equivalent of the function, if it is one that pipelines commonly call."""
    if name in _OF_KNOWN_VALUES:
        return _OF_KNOWN_VALUES[name] if is_known(args) else None
    if name in _OF_ANY_VALUES:
        return _OF_ANY_VALUES[name]
    return next((own for end, own in _BY_ENDING.items() if f".{name}".endswith(f".{end}")), None)


def attribute_of(value: Any, name: str) -> Any:
    """Returns a harmless attribute of plain data. A string also stands for a `pathlib.Path`."""
    if isinstance(value, str) and name == "format":
        return lambda *args, **kwargs: value.format(
            *map(as_text, args), **{key: as_text(own) for key, own in kwargs.items()}
        )
    if isinstance(value, str) and name in ("resolve", "absolute", "as_posix"):
        return lambda: value
    if isinstance(value, str) and name == "parent":
        return posixpath.dirname(value)
    return getattr(value, name) if name in _METHODS.get(type(value), ()) else Opaque()
