"""The records of a stage: what it stores beside its outputs, and in ML Metadata."""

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
SEEN_SPLITS = "seen_splits"
"""The Trainer's detail that lists the splits which a submitted model may have learned from."""
TRAINED_BY = "run"
"""The Trainer's detail that names the run which trained. A later one may change the threshold."""
COMPONENT_PREFIX = "headrace_"
"""The prefix of Headrace's properties on the execution of a user's component."""

Status = Literal["ran", "cached", "skipped"]


class RunOptions(Record):
    """What a command adds to the config for one run."""

    resume: bool = False
    accept_data: bool = False
    last_stage: str = "Pusher"
    refit: bool | None = None
    """Whether the pipeline has a Refitter, where the config alone does not tell."""
    orchestrator: Literal["beam", "airflow", "vertex", "tfx"] = "beam"
    """What runs the stages. "tfx" means a TFX runner that the user started."""
    run: str | None = None
    """The run's id, for an orchestrator that does not pass one to its executors."""
    started: float | None = None
    """The Unix time from which `train.minutes` counts."""


class StageRecord(Record):
    run: str
    """The run that made the outputs."""
    ingredients: dict[str, Any]
    """All that the outputs depend on. Their digest is the cache key."""
    fingerprint: str
    """The outputs' identity, which later stages put among their ingredients."""
    summary: str = ""
    notes: list[str] = []
    details: dict[str, Any] = {}
    digests: dict[str, str] = {}
    """The digest of each output file, by which damage is noticed."""
    files_read: dict[str, str] = {}
    """The digests of the files that the user's code read. They are known only after it ran."""

    def changed_files(self, memo: DigestMemo) -> dict[str, str]:
        """Returns the files in `files_read` that have changed, with their new digests."""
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
    """The folder of its outputs."""
    verdict: str = ""
    record: StageRecord | None = None
    config: dict[str, Any] = {}
    options: dict[str, Any] = {}

    @classmethod
    def of(cls, properties: Mapping[str, Any], started: datetime, status: str) -> Self:
        """Reads an execution's properties. `status` is the default if they give none."""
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
    """Returns the keys whose values differ."""
    return [name for name in {**now, **earlier} if earlier.get(name) != now.get(name)]
