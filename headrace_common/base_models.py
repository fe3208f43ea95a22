"""The base classes of config blocks and stored records, and the field types that they share."""

import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
)

from headrace_common import atomic
from headrace_common.errors import ConfigError
from headrace_common.locations import portable, resolved

_LONGEST_PATH = 4095
_LONGEST_OUTPUT = 4000  # The name of its draft needs the rest.
_LONGEST_URL = 1024
_LONGEST_NAME = 255


class Settings(BaseModel):
    """A block of the config. It is typed and frozen, and refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )


class Record(BaseModel):
    """Something that Headrace stores as JSON. Keys that a later release adds are ignored."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    def write(self, path: Path) -> None:
        atomic.write_text(path, self.model_dump_json(indent=1))


def path_problem(path: str | Path, most_bytes: int = _LONGEST_PATH) -> str | None:
    """Returns why no file can have this path, if so. It omits the path, which may be huge."""
    encoded = str(path).encode(errors="replace")
    if b"\0" in encoded:
        return "a path cannot hold a NUL character"
    if len(encoded) > most_bytes:
        return f"a path can have {most_bytes:,} bytes, and this one has {len(encoded):,}"
    if (longest := max(map(len, encoded.split(b"/")))) > _LONGEST_NAME:
        return f"a name in a path can have {_LONGEST_NAME} bytes, and one here has {longest:,}"
    return None


def argument_problem(path: str | Path) -> str | None:
    """Returns why a command cannot take this path, glob or URL, or None if it can."""
    if not str(path):
        return "the path is empty"
    if "://" in str(path):
        return path_problem(path, _LONGEST_URL)
    return path_problem(os.path.join(os.getcwd(), path), _LONGEST_OUTPUT)


def require_possible_path(path: str | Path, argument: str) -> None:
    if problem := argument_problem(path):
        raise ConfigError(f"{argument}: {problem}.")


def from_config_folder(path: str, info: ValidationInfo) -> str:
    """Resolves a path in the config against the config's folder, or a URL to its mirror."""
    if problem := path_problem(path):
        raise ValueError(problem)
    path = str(resolved(path)) if path.startswith(("gs://", "s3://")) else path
    if "://" in path:
        raise ValueError(
            f"expected a local path, gs:// or s3://, got {path.partition('://')[0]}://"
        )
    folder = (info.context or {}).get("folder", "")
    whole = os.path.normpath(os.path.join(folder, os.path.expanduser(path)))
    if problem := path_problem(whole):
        raise ValueError(problem)
    return whole


def _function_in_file(given: str, info: ValidationInfo) -> str:
    file, _, function = given.rpartition(":")
    if not (file.endswith(".py") and function.isidentifier()):
        raise ValueError(f"expected a file and a function, as in extra.py:{info.field_name}")
    return f"{from_config_folder(file, info)}:{function}"


FunctionInFile = Annotated[str, AfterValidator(_function_in_file)]
ConfigPath = Annotated[
    str, Field(min_length=1), AfterValidator(from_config_folder), PlainSerializer(portable, str)
]
StoredPath = Annotated[
    Path,
    BeforeValidator(lambda given: str(resolved(given))),
    PlainSerializer(portable, str, when_used="json"),
]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$")]
Share = Annotated[float, Field(gt=0, lt=1)]
