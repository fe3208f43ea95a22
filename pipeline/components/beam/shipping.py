"""Sends a user's code to Beam workers that cannot see its files."""

import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from pipeline.workspace.code_digests import user_files, user_modules
from trainer_module.task_settings import TaskSettings, moved_code
from trainer_module.tasks.registry import parse_settings

_Sources = tuple[tuple[str, bytes], ...]


@dataclass(frozen=True)
class ShippedTask:
    """A task's settings with the text of the user's modules, in a form that can be pickled."""

    given: dict[str, Any]
    sources: _Sources

    @classmethod
    def of(cls, settings: TaskSettings) -> Self:
        references = settings.user_code()
        files = {file for entry in user_files(*references) for file in user_modules(entry)}
        sources = tuple((str(file), file.read_bytes()) for file in sorted(files))
        return cls(settings.model_dump(mode="json"), sources)

    @property
    def settings(self) -> TaskSettings:
        """The task's settings. They point at temporary copies if this machine lacks the files."""
        if all(Path(f).is_file() and Path(f).read_bytes() == code for f, code in self.sources):
            return parse_settings(self.given)
        folder = _unpacked(self.sources).name
        moved = moved_code(self.given, lambda reference: folder + reference)
        return parse_settings(self.given | moved)


@cache
def _unpacked(sources: _Sources) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="headrace-code-")
    for file, code in sources:
        (copy := Path(folder.name + file)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(code)
    return folder
