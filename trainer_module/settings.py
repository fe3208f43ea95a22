"""What every block of settings and every stored record has in common."""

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

from trainer_module import atomic
from trainer_module.locations import portable, resolved


class Settings(BaseModel):
    """Typed, frozen, and strict about unknown keys."""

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


def from_config_folder(path: str, info: ValidationInfo) -> str:
    path = str(resolved(path)) if path.startswith(("gs://", "s3://")) else path
    if "://" in path:
        raise ValueError(
            f"expected a local path, gs:// or s3://, got {path.partition('://')[0]}://"
        )
    folder = (info.context or {}).get("folder", "")
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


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
