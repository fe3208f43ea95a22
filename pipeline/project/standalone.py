"""Opens a version's folder for `predict` and `serve`, which take one in place of a config."""

import dataclasses
from pathlib import Path

from pydantic import ValidationError

from headrace_common.errors import ConfigError
from pipeline.registry.standalone import StandaloneVersion
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.config.document import Document
from pipeline.workspace.config.loader import explain


def open_version(folder: Path, overrides: Document) -> StandaloneVersion:
    """Returns the version. `overrides` may hold only the settings that say how to read a table."""
    version, given = StandaloneVersion.at(folder), overrides.values.get("data", {})
    if overrides.problems:
        raise ConfigError("\n".join(map(overrides.located, overrides.problems)))
    if not overrides.values:
        return version
    allowed = ReadOptions.model_fields.keys()
    if overrides.values.keys() != {"data"} or not isinstance(given, dict) or given.keys() - allowed:
        keys = ", ".join(f"data.{name}" for name in allowed)
        raise ConfigError(f"A version's folder has no config. Only these can be set: {keys}.")
    values = version.read_options.model_dump() | given
    try:
        return dataclasses.replace(version, other_options=ReadOptions.model_validate(values))
    except ValidationError as error:
        problems = explain(error, ReadOptions, values, ("data",)).values()
        raise ConfigError("\n".join(map(overrides.located, problems))) from None
