"""Turns a YAML document into a `Config`, and collects the problems of its settings."""

import copy
import itertools
import json
import os
import re
import shlex
import typing
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from headrace_common.errors import (
    MOST_PROBLEMS,
    ConfigError,
    SettingError,
    SettingErrors,
    shortened,
)
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.database import has_password
from pipeline.workspace.config.document import Document, Key, query_text
from pipeline.workspace.config.expectations import problem_with
from pipeline.workspace.config.placement import folder_problems
from trainer_module.tasks.registry import BUILT_IN

_LONGEST_MESSAGE = 2_000
_NAMES_THE_PIPELINE = re.compile(r"(name|root|metadata|push)[.=]")


@dataclass(frozen=True)
class LoadedConfig:
    """A config together with the document that it came from and the problems found in it."""

    config: Config
    """Settings with problems are left out, so that the rest can be checked too."""
    document: Document
    problems: list[SettingError]

    def error(self, problems: Iterable[SettingError]) -> ConfigError:
        return _error(self.document, problems)

    def with_config(self, **changes: Any) -> "LoadedConfig":
        return LoadedConfig(self.config.model_copy(update=changes), self.document, self.problems)

    @contextmanager
    def locating_problems(self) -> Iterator[None]:
        """Adds the file and line to any `SettingError` that the block raises."""
        try:
            yield
        except SettingError as error:
            raise self.error([error]) from None
        except SettingErrors as error:
            raise self.error(error.problems) from None

    def command(self, name: str) -> str:
        """Returns a command line for this config that the user can copy.

        It repeats each `--set` without which it would act on another pipeline. The others may hold
        secrets, and the line is also posted to the webhook.
        """
        words = ["headrace", name, self.document.name or "CONFIG"]
        for override in filter(_NAMES_THE_PIPELINE.match, self.document.overrides):
            words += [] if has_password(override) else ["--set", override]
        return shlex.join(words)

    @property
    def file(self) -> Path | None:
        return Path(self.document.name) if self.document.name else None

    def require_valid(self) -> Config:
        if self.problems:
            raise self.error(self.problems)
        return self.config


def load(path: Path, overrides: Sequence[str] = ()) -> LoadedConfig:
    document = Document.read(path)
    document.override(overrides)
    return load_document(document, path.parent)


def load_json(text: str) -> LoadedConfig:
    """Loads a config that `Config.to_json` wrote for an orchestrator."""
    return load_document(Document("", json.loads(text)), Path())


def load_document(document: Document, folder: Path) -> LoadedConfig:
    context = {"folder": os.path.abspath(folder)}
    values, problems = copy.deepcopy(document.values), list(document.problems)
    problems += _read_queries(values, folder)
    while True:
        try:
            config = Config.model_validate(values, context=context)
            return LoadedConfig(config, document, [*problems, *folder_problems(config)])
        except ValidationError as error:
            found = explain(error, Config, values)
            refused = dict.fromkeys(_key_of(details, values) for details in error.errors())
        for problem in found.values():
            # A setting that was dropped for one problem is not reported again as absent.
            if not any(f"{known.key}.".startswith(f"{problem.key}.") for known in problems):
                problems.append(problem)
        if len(problems) > MOST_PROBLEMS or not sum(_drop(values, key) for key in refused):
            raise _error(document, problems)


def _read_queries(values: dict[str, Any], folder: Path) -> Iterator[SettingError]:
    """Replaces each `.sql` file by its text, so that lineage and compiled pipelines have it."""
    for block, name in (("data", "query"), ("data", "spans"), ("monitor", "labels_query")):
        if isinstance(own := values.get(block), dict) and isinstance(own.get(name), str):
            try:
                own[name] = query_text(own[name], folder)
            except ConfigError as error:
                yield SettingError(f"{block}.{name}", str(error))


def explain(
    error: ValidationError, model: type[BaseModel], values: dict[str, Any], prefix: Key = ()
) -> dict[Key, SettingError]:
    """Returns a problem for each refused key, up to one more than a message can list."""
    by_key: dict[Key, list[ErrorDetails]] = {}
    for details in error.errors():
        by_key.setdefault(_key_of(details, values), []).append(details)
    # A fault inside a block shows which member of a union was meant. Report only that fault.
    for outer in {key[:length] for key in by_key for length in range(len(key))}:
        by_key.pop(outer, None)
    problems = {}
    for key, alternatives in itertools.islice(by_key.items(), MOST_PROBLEMS + 1):
        cause = alternatives[0].get("ctx", {}).get("error")
        if (
            isinstance(cause, Exception)
            and cause.args
            and isinstance(inner := cause.args[0], SettingError)
        ):
            problems[key] = SettingError(".".join((*prefix, *key, inner.key)), inner.problem)
        else:
            message = problem_with(alternatives, _keys_beside(key, model, values))
            problems[key] = SettingError(".".join((*prefix, *key)), message)
    return problems


def _key_of(details: ErrorDetails, values: Any) -> Key:
    """Returns the error's key, without the names that pydantic adds for the members of a union."""
    key: list[str] = []
    for part in details["loc"]:
        is_item = isinstance(values, list) and isinstance(part, int) and part < len(values)
        if is_item or (isinstance(values, dict) and part in values):
            key.append(str(part))
            values = values[part]
    if details["type"] == "missing" and isinstance(details["loc"][-1], str):
        key.append(details["loc"][-1])
    return tuple(key)


def _keys_beside(key: Key, model: type[BaseModel], values: dict[str, Any]) -> list[str]:
    for name in key[:-1]:
        if model is Config and name == "task":
            built_in = BUILT_IN.get(values["task"].get("type", "tabular"))
            model = built_in.settings if built_in else model
        elif name in model.model_fields:
            model = _model_in(model.model_fields[name].annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)


def _drop(values: Any, key: Key) -> bool:
    """Removes the setting, or the whole list that it is in. Returns whether there was one."""
    for name in key:
        if not (isinstance(values, dict) and name in values):
            return False
        block, values = values, values[name]
        if isinstance(values, list):
            break
    return bool(key) and block.pop(name) is not None


def _error(document: Document, problems: Iterable[SettingError]) -> ConfigError:
    def line_number(message: str) -> int:
        number = message.removeprefix(f"{document.name}:").partition(":")[0]
        return int(number) if number.isdigit() else 0

    messages = [document.located(p) for p in itertools.islice(problems, MOST_PROBLEMS + 1)]
    lines = sorted(messages[:MOST_PROBLEMS], key=line_number)
    if len(messages) > MOST_PROBLEMS:
        lines.append(f"There are more problems than these {MOST_PROBLEMS}.")
    return ConfigError("\n".join(shortened(line, _LONGEST_MESSAGE) for line in lines))
