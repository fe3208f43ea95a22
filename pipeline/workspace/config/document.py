"""Parses YAML into plain values, and remembers the line of each key for error messages.

Scalars stay text until a typed setting converts them. So a column may be called `no` or `007`, and
`1e-3` is a number where a number is wanted. `task.custom_config` has no types to go by, so its
values get those of YAML.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from headrace_common.base_models import require_possible_path
from headrace_common.errors import ConfigError, SettingError
from pipeline.workspace.config.database import has_password
from pipeline.workspace.storage.encoding import encoding_of

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_CHARACTERS = 8 * MAX_BYTES
"""The limit on all values and their dotted keys together. An alias counts at each use."""
_LONGEST_KEY = 1_000  # Finding a key's line takes a pass for each dot, so longer keys are cut.

Key = tuple[str, ...]
_FREE_FORM = ("task", "custom_config")
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9]\d{0,99})(\.\d+)?(e[-+]?\d\d?)?", re.IGNORECASE)
_SQL = re.compile(r"\s*(select|with|from)\s", re.IGNORECASE)
# A web page indents with no-break spaces, which YAML would take for part of a key or a value.
_LAYOUT = re.compile(r"^[ \xa0]*(?:-[ \xa0]+)?(?:\w+:[ \xa0]+)?", re.MULTILINE)
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")


@dataclass
class Document:
    name: str
    values: dict[str, Any] = field(default_factory=dict)
    problems: list[SettingError] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    """The arguments of `--set`, as they were typed."""
    _places: dict[str, str] = field(default_factory=dict)
    _value_count: int = 0
    _character_count: int = 0

    @classmethod
    def read(cls, path: Path) -> "Document":
        require_possible_path(path, "CONFIG")
        document = cls(str(path))
        text = _LAYOUT.sub(lambda start: start[0].replace("\xa0", " "), text_of(path, "config"))
        values = document._parse(text, ())
        if not isinstance(values, dict):
            raise ConfigError(f"{path}:1: expected settings such as `name:` and `data:`.")
        document.values = values
        return document

    def override(self, overrides: Sequence[str]) -> None:
        for override in overrides:
            self._override(override)
            self.overrides.append(override)

    @property
    def set_keys(self) -> list[str]:
        """The keys to which `--set` has given a value."""
        return [key for key, place in self._places.items() if place == "--set"]

    def located(self, problem: SettingError) -> str:
        """Prefixes the problem with the file and line of its key, or of the nearest block."""
        key = problem.key[:_LONGEST_KEY]
        if key.startswith("--"):
            return str(problem)
        while key and key not in self._places:
            key = key.rpartition(".")[0]
        place = self._places.get(key, self.name and f"{self.name}:1")
        return f"{place}: {problem}" if place else str(problem)

    def _override(self, override: str) -> None:
        dotted, equals, text = override.partition("=")
        if not (dotted and equals):
            raise ConfigError(f'--set takes key.path=value, not "{override}".')
        key = tuple(dotted.split("."))
        is_yaml = text.startswith(("[", "{", '"', "'")) or text in ("", "null", "~")
        self.problems = [p for p in self.problems if not f"{p.key}.".startswith(f"{dotted}.")]
        self._put(key, self._parse(text, key) if is_yaml else self._unquoted(text, key), "--set")

    def set(self, dotted: str, value: Any) -> None:
        """Overrides a setting with a Python value."""
        self.problems = [p for p in self.problems if not f"{p.key}.".startswith(f"{dotted}.")]
        key = tuple(dotted.split("."))
        self._put(key, as_document_value(value, key), "")

    def _put(self, key: Key, value: Any, place: str) -> None:
        (*parents, last), dotted, block = key, ".".join(key), self.values
        for name in parents:
            if not isinstance(block.get(name), dict):
                block[name] = {}
            block = block[name]
        block[last] = value
        if value is None:
            del block[last]
        self._places = {k: v for k, v in self._places.items() if not k.startswith(f"{dotted}.")}
        self._places[dotted] = place

    def _parse(self, text: str, key: Key) -> Any:
        origin = f"--set {'.'.join(key)}" if key else self.name
        # The parser takes quadratic time on deep brackets, so they are refused before it starts.
        if re.search(rf"(?:[\[{{]\s*){{{MAX_DEPTH}}}", text):
            raise ConfigError(f"{origin}: nested more than {MAX_DEPTH} levels deep.")
        try:
            node = YAML(typ="safe", pure=True).compose(text)
        except RecursionError:
            raise ConfigError(f"{origin}: nested more than {MAX_DEPTH} levels deep.") from None
        except MarkedYAMLError as error:
            advice = "Indent with spaces, and quote values that hold `: `, `{`, `[` or `*`."
            place = f"{origin}:{error.problem_mark.line + 1}"
            raise ConfigError(f"{place}: not valid YAML: {error.problem}. {advice}") from None
        except YAMLError as error:
            raise ConfigError(f"{origin}: not valid YAML: {error}") from None
        return None if node is None else self._plain(node, key)

    def _plain(self, node: nodes.Node, key: Key) -> Any:
        self._value_count += 1
        place = f"{self.name}:{node.start_mark.line + 1}"
        if len(key) > MAX_DEPTH:
            raise ConfigError(f"{place}: nested more than {MAX_DEPTH} levels deep.")
        if self._value_count > MAX_VALUES:
            raise ConfigError(f"{place}: more than {MAX_VALUES:,} values, with aliases expanded.")
        self._character_count += sum(map(len, key)) + len(node.value)
        if self._character_count > MAX_CHARACTERS:
            size = f"over {MAX_CHARACTERS // 2**20} MB of keys and values"
            raise ConfigError(f"{place}: {size}, with aliases expanded.")
        if isinstance(node, nodes.MappingNode):
            return self._mapping(node, key)
        if isinstance(node, nodes.SequenceNode):
            items = []
            for index, item in enumerate(node.value):
                self._note_place((*key, str(index)), item)
                items.append(self._plain(item, (*key, str(index))))
            pairs = zip(node.value, items, strict=True)
            return items if _is_free(key) else [o.value if v is None else v for o, v in pairs]
        if str(node.tag).endswith(":null"):
            return None
        is_quoted = isinstance(node, nodes.ScalarNode) and node.style
        return self._expanded(node.value, key) if is_quoted else self._unquoted(node.value, key)

    def _unquoted(self, text: str, key: Key) -> Any:
        text = self._expanded(text, key)
        return json.loads(text.lower()) if _is_free(key) and _JSON_SCALAR.fullmatch(text) else text

    def _mapping(self, node: nodes.MappingNode, key: Key) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name, line = name_node.value, name_node.start_mark.line + 1
            if not isinstance(name, str):
                advice = "Quote a value that starts with `{`."
                raise ConfigError(f"{self.name}:{line}: a key must be plain text. {advice}")
            value = self._plain(value_node, (*key, name))
            if name == "<<" and isinstance(value, dict):
                merged |= value
                continue
            if name in own:
                first = self._places[".".join((*key, name))].rpartition(":")[2]
                problem = f"is given twice; the first is on line {first}. Keep one."
                self.problems.append(SettingError(".".join((*key, name)), problem))
            self._note_place((*key, name), name_node)
            own[name] = value
        # An empty value leaves the default.
        return {n: v for n, v in (merged | own).items() if v is not None or _is_free(key)}

    def _note_place(self, key: Key, node: nodes.Node) -> None:
        self._places[".".join(key)] = f"{self.name}:{node.start_mark.line + 1}"

    def _expanded(self, text: str, key: Key) -> str:
        whole, problems = expanded(text, ".".join(key))
        self.problems += problems
        return text if key == ("data", "database") and has_password(whole) else whole


def _is_free(key: Key) -> bool:
    return key[: len(_FREE_FORM)] == _FREE_FORM


def expanded(text: str, key: str) -> tuple[str, list[SettingError]]:
    problems = []

    def value_of(found: re.Match[str]) -> str:
        escape, name, default = found.groups()
        if escape:
            return found[0][1:]
        if name not in os.environ and default is None:
            problem = f"${{{name}}} is not set. Set it, or write ${{{name}:-default}}."
            problems.append(SettingError(key, problem))
        return os.environ.get(name, found[0] if default is None else default)

    return _VARIABLE.sub(value_of, text), problems


def as_document_value(value: Any, key: Key = ()) -> Any:
    """Converts a Python value to what the parser would give, so that the same rules read both."""
    if len(key) > MAX_DEPTH:
        raise ConfigError(f"The config is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        items = ((as_document_value(name), item) for name, item in value.items())
        kept = ((name, item) for name, item in items if item is not None or _is_free(key))
        return {name: as_document_value(item, (*key, name)) for name, item in kept}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [as_document_value(item, (*key, "")) for item in value]
    if _is_free(key) and isinstance(value, int | float):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    return value if value is None else str(value)


def text_of(path: Path, kind: str) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        is_wanted = kind == "config" and isinstance(error, FileNotFoundError)
        advice = " `headrace init` writes one." if is_wanted else ""
        raise ConfigError(f"Cannot read the {kind} {path}: {error.strerror}.{advice}") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path} is over {MAX_BYTES // 2**20} MB, too large for a {kind}.")
    try:
        return content.decode(encoding_of(content))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.") from None


def is_query(argument: str) -> bool:
    """Returns whether a command's data argument is SQL or the name of a `.sql` file."""
    is_sql = _SQL.match(argument) and not os.path.exists(argument)
    return bool(is_sql) or argument.lower().endswith(".sql")


def query_text(given: str, folder: Path) -> str:
    """Returns the query itself, or the content of the `.sql` file that it names."""
    is_file = given.lower().endswith(".sql") and not _SQL.match(given) and "\n" not in given
    return text_of(folder / given, "query") if is_file else given
