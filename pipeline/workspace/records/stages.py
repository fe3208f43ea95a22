"""What a stage stores beside its outputs."""

import json
from collections.abc import Container, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from headrace_common.base_models import Record, StoredPath
from headrace_common.errors import DataError, HeadraceError
from headrace_common.locations import with_urls
from pipeline.workspace.storage.digests import DigestMemo, input_digest

STAGE_FILE = "stage.json"
COMPONENT_PREFIX = "headrace_"
"""Keeps Headrace's properties of an execution apart from those of a user's component."""

Status = Literal["ran", "cached", "skipped"]


class RunOptions(Record):
    """What a command adds to the config for one run."""

    resume: bool = False
    accept_data: bool = False
    last_stage: str = "Pusher"
    refit: bool | None = None
    """Whether the pipeline has a Refitter, where the config alone does not tell."""
    orchestrator: Literal["beam", "airflow", "vertex", "tfx"] = "beam"
    """With tfx, the user's own TFX runner is in charge."""
    run: str | None = None
    """The run's id, for an orchestrator that does not tell an executor."""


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
    files_read: dict[str, str] = {}
    """The digests of the files that the user's code read, which only running it can tell."""

    def changed_files(self, memo: DigestMemo) -> dict[str, str]:
        """Those of `files_read` that have changed, with their digests now."""
        now = {path: input_digest(Path(path), memo) for path in self.files_read}
        return {path: digest for path, digest in now.items() if digest != self.files_read[path]}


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
    def of(cls, properties: Mapping[str, Any], started: datetime, status: str) -> Self:
        """From the properties of its execution. `status` holds if they do not give one."""
        prefix = prefix_in(properties)
        keys = ("stage", *cls.model_fields)
        given = {key: value for key in keys if (value := properties.get(prefix + key))}
        if not (stage := given.get("stage")):
            return cls(name="", status=status, started=started)
        given |= {k: json.loads(given[k]) for k in ("record", "config", "options") if k in given}
        name = stage if prefix else stage.rpartition(".")[2]
        return cls(**{"status": status, **given, "name": name, "started": started})


def prefix_in(properties: Container[str]) -> str:
    return COMPONENT_PREFIX if f"{COMPONENT_PREFIX}stage" in properties else ""


def failure_properties(error: Exception) -> dict[str, str]:
    cause = str(error) if isinstance(error, HeadraceError) else f"{type(error).__name__}: {error}"
    status = "refused" if isinstance(error, DataError) else "failed"
    return {"status": status, "summary": with_urls(cause[:4000])}


def changes(earlier: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [name for name in {**now, **earlier} if earlier.get(name) != now.get(name)]
