"""A version's folder that is used by itself, without its config, root or serving folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from headrace_common.base_models import require_possible_path
from headrace_common.errors import ConfigError, listing
from pipeline.registry.version_folder import VERSION_FILE, Version, VersionRecord
from pipeline.registry.versions import BrokenVersionError
from pipeline.workspace.config.data import ReadOptions
from trainer_module.export.model_files import DESCRIPTION

_MOST_DIGITS = 18  # TF Serving's API holds a version's number in 64 bits.


@dataclass(frozen=True)
class StandaloneVersion(Version):
    """A version whose folder may have any name and place. Nothing is written in or beside it."""

    other_options: ReadOptions | None = None
    """How to read tables, if not as the training data was read."""

    @classmethod
    def at(cls, folder: Path) -> Self:
        """Returns the version in `folder`. Raises `ConfigError` if it is none, or is damaged."""
        require_possible_path(folder, "FOLDER")
        version = cls(Path(os.path.realpath(folder)))
        if not os.path.isdir(folder):
            raise ConfigError(f"There is no folder {folder}.")
        try:
            is_foreign = version.is_foreign
        except PermissionError:
            raise ConfigError(f"This account may not read {folder}.") from None
        if is_foreign:
            raise ConfigError(f"{folder} is not the folder of a version. {_advice_for(folder)}")
        if damaged := version.damaged_files():
            raise BrokenVersionError(
                f"The version in {folder} is damaged. Missing, changed or unreadable: "
                f"{listing(damaged)}. Copy the whole folder again."
            )
        return version

    @property
    def number(self) -> int:
        """The number that it was pushed as. Early releases left that to the folder's name.

        It is 0 if neither tells it.
        """
        name = self.folder.name
        is_number = name.isascii() and name.isdigit() and len(name) <= _MOST_DIGITS
        return self.facts.number or (int(name) if is_number else 0)

    @property
    def facts(self) -> VersionRecord:
        """Its record, which `at` has shown to be readable."""
        assert self.record
        return self.record

    @property
    def name(self) -> str:
        """The name under which the model is served."""
        return self.facts.name

    @property
    def read_options(self) -> ReadOptions:
        return self.other_options or self.facts.layout.options


def _advice_for(folder: Path) -> str:
    places = (f"{above}[0-9]*/{VERSION_FILE}" for above in ("", "*/", "runs/*/serving/"))
    inside = [file.parents[1] for place in places for file in folder.glob(place)]
    if inside:
        newest = max(inside, key=lambda own: (len(own.name), own.name))
        return f"Name a config, or a version such as {newest}."
    if (folder / "saved_model.pb").exists() or (folder / DESCRIPTION).exists():
        return "It holds a model that Headrace has not pushed. `headrace submit` takes such a one."
    return f"A version has the file {VERSION_FILE}. Name such a folder, or a config file."
