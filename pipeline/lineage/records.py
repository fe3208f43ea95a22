"""What a stage stores beside its outputs."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, Self

from trainer_module.errors import DataError, HeadraceError
from trainer_module.locations import with_urls
from trainer_module.settings import Record, StoredPath

STAGE_FILE = "stage.json"

Status = Literal["ran", "cached", "skipped"]


class StageRecord(Record):
    run: str
    """The run that made the outputs."""
    ingredients: dict[str, Any]
    """All that the outputs depend on. Their digest is the cache key."""
    fingerprint: str
    """Stands for the outputs among the ingredients of later stages."""
    summary: str = ""
    notes: list[str] = []
    details: dict[str, Any] = {}
    digests: dict[str, str] = {}
    """Of each output file, to notice damage."""


class StageRun(Record):
    """One stage in one run."""

    name: str
    status: str
    started: datetime
    seconds: float = 0.0
    summary: str = ""
    folder: StoredPath | None = None
    """Where its outputs are."""
    verdict: str = ""
    record: StageRecord | None = None
    config: dict[str, Any] = {}
    options: dict[str, Any] = {}

    @classmethod
    def of(cls, properties: Mapping[str, Any], started: datetime) -> Self:
        """From the properties of its execution."""
        given = {key: value for key, value in properties.items() if value}
        given |= {
            key: json.loads(given[key]) for key in ("record", "config", "options") if key in given
        }
        return cls(
            **given | {"name": given.get("stage", "").rpartition(".")[2], "started": started}
        )


def failure_properties(error: Exception) -> dict[str, str]:
    cause = str(error) if isinstance(error, HeadraceError) else f"{type(error).__name__}: {error}"
    status = "refused" if isinstance(error, DataError) else "failed"
    return {"status": status, "summary": with_urls(cause[:4000])}


def changes(earlier: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [name for name in {**now, **earlier} if earlier.get(name) != now.get(name)]
