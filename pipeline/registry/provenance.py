"""A model's provenance: the data, settings, code and initial weights that the user put into it.

A fingerprint also covers Headrace's own code, its defaults and the libraries, so it changes with
each upgrade. The provenance does not, so it identifies a rolled-back model that is trained again.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from headrace_common.base_models import Record
from pipeline.workspace.records.input_files import Input, read_inputs
from pipeline.workspace.records.stages import StageRecord
from pipeline.workspace.storage.digests import value_digest
from pipeline.workspace.storage.mirror import fetch

Move = Callable[[Any], Any]
"""Maps a file's path to the one it had before the project moved. Other values are unchanged."""

_SETTING = re.compile(r"\w+\.")
_PLACES = re.compile(r"root|task\.type|data\.(path|image_folder|query_folder|(files|sources)\..+)")


class ModelProvenance(Record):
    """What the user put into one model. Versions and receipts store it under `recipes`."""

    given: dict[str, Any]
    """The settings in the config, by their dotted keys."""
    used: dict[str, Any]
    """The settings that shaped the model, including the defaults at the time."""
    code: dict[str, str]
    """The digests of the user's own modules."""
    files: list[str]
    """The digests of the initial weights, and of other files that the model is built from."""
    schema_file: str | None
    """The digest of a curated schema, which can set the columns' types."""
    inputs: str | None
    """The digest of the input files, without their folder. None if `gc` removed their list."""
    located_inputs: str
    """ExampleGen's digest of the input files, which covers their full paths."""
    examples: str
    """The fingerprint of the examples."""

    @classmethod
    def of(
        cls,
        config: Mapping[str, Any],
        stages: Mapping[str, StageRecord],
        inputs: list[Input] | None,
    ) -> Self:
        reading, training = stages["ExampleGen"].ingredients, stages["Trainer"].ingredients
        code = {name: value for name, value in training.items() if _is_module(name)}
        settings = {
            name: value
            for name, value in (reading | training).items()
            if _SETTING.match(name) and name not in code
        }
        files = [value for name, value in training.items() if name.startswith("/")]
        files += [training.get("the initial weights"), training.get("the live model")]
        return cls(
            given=dict(dotted_keys(config)),
            used=dict(dotted_keys(settings), **{"train.refit": "Refitter" in stages}),
            code=code,
            files=sorted(filter(None, files)),
            schema_file=stages["SchemaGen"].ingredients.get("validation.schema"),
            inputs=_inputs_digest(inputs) if inputs else None,
            located_inputs=reading["the input files"],
            examples=stages["ExampleGen"].fingerprint,
        )

    def repeats(self, earlier: "ModelProvenance", located_inputs: Callable[[Move], str]) -> bool:
        """Returns whether this model is `earlier` trained again, perhaps in another folder.

        `located_inputs` takes a move, and returns the value that the field of that name would have
        had before it.
        """
        moves = self._moves_since(earlier)
        if (self.code, self.files) != (earlier.code, earlier.files):
            return False
        if not self._has_settings_of(earlier, moves):
            return False
        if self.examples == earlier.examples:
            return True
        if self.schema_file != earlier.schema_file:
            return False
        if self.inputs and earlier.inputs:
            return self.inputs == earlier.inputs
        return any(earlier.located_inputs == located_inputs(move) for move in moves)

    def _has_settings_of(self, earlier: "ModelProvenance", moves: list[Move]) -> bool:
        """Compares the settings that either config gives. Headrace's defaults do not count."""

        def agrees(key: str) -> bool:
            if key in self.given and key in earlier.given and self.given[key] == earlier.given[key]:
                return True
            now, then = (r.used.get(key, r.given.get(key)) for r in (self, earlier))
            return any(move(now) == then for move in moves)

        return all(map(agrees, {*self.given, *earlier.given} & {*self.used, *earlier.used}))

    def _moves_since(self, earlier: "ModelProvenance") -> list[Move]:
        """Returns the moves that could explain a changed path of the root, data or task."""
        folders = {("", "")}
        for key, now in self.given.items():
            then = earlier.given.get(key)
            if _PLACES.fullmatch(key) and now and then:
                folders.add(_without_common_end(now, then))
        return [partial(_moved, *pair) for pair in sorted(folders)]


def inputs_in(path: Path) -> list[Input] | None:
    """Reads a list of input files. Returns None if it is gone or damaged."""
    with suppress(OSError, ValueError):
        fetch(path)
        return list(read_inputs(path))
    return None


def _is_module(ingredient: str) -> bool:
    return ingredient.endswith(".py") and not ingredient.startswith("/")


def dotted_keys(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value in nested mappings under its dotted key, such as `train.steps`."""
    for key, value in block.items():
        if isinstance(value, dict):
            yield from dotted_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _inputs_digest(inputs: list[Input]) -> str:
    """Digests the files with their relative paths, because an image's folder is its label."""
    groups = defaultdict(list)
    for file in inputs:
        groups[f"{file.source} {file.split}"].append((os.path.normpath(f"/./{file.path}"), file))
    rows = []
    for group, files in groups.items():
        folder = os.path.commonpath([path for path, _ in files])
        rows += [[group, path.removeprefix(folder), f.sha256, f.span or ""] for path, f in files]
    return value_digest(sorted(rows))


def _without_common_end(now: str, then: str) -> tuple[str, str]:
    ours, theirs = now.split("/"), then.split("/")
    while ours and theirs and ours[-1] == theirs[-1]:
        del ours[-1], theirs[-1]
    return "/".join(ours), "/".join(theirs)


def _moved(now: str, then: str, value: Any) -> Any:
    is_inside = isinstance(value, str) and f"{value}/".startswith(f"{now}/")
    return then + value.removeprefix(now) if is_inside else value
