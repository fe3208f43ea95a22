"""Loads a config from a path or a dict, with overrides that may be tables in memory."""

import copy
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace_common.locations import portable
from pipeline.project.api import frames
from pipeline.workspace.config.document import Document, as_document_value
from pipeline.workspace.config.loader import LoadedConfig, load_document
from pipeline.workspace.records.root import Root

Overrides = Mapping[str, Any]
PathLike = str | os.PathLike[str]

_NOT_YET_KEPT = "frame.parquet"


def loaded_from(config: PathLike | Mapping[str, Any], overrides: Overrides) -> LoadedConfig:
    """Loads a config. Relative paths in a dict start at the working folder."""
    if isinstance(config, Mapping):
        return overridden(Document(""), Path.cwd(), {**config}, overrides)
    path = Path(os.path.abspath(config))
    return overridden(Document.read(path), path.parent, overrides)


def overridden(document: Document, folder: Path, *layers: Overrides) -> LoadedConfig:
    """Loads the document with the overrides applied.

    It is read twice, because a table in memory is saved in the root, which the first reading finds.
    """

    def read(frames_folder: Path | None) -> LoadedConfig:
        changed = copy.deepcopy(document)
        for key, value in (item for layer in layers for item in layer.items()):
            dotted = "data.path" if key == "data" and frames.is_frame(value) else str(key)
            changed.set(dotted, _with_paths(value, frames_folder))
        loaded = load_document(changed, folder)
        loaded.require_valid()
        return loaded

    return read(Root.of(read(None).config).frames)


def as_flags(overrides: Overrides) -> list[str]:
    """Returns the overrides in the form that `--set` takes."""
    values = {key: as_document_value(own, (*key.split("."),)) for key, own in overrides.items()}
    return [f"{key}={json.dumps(value)}" for key, value in values.items()]


def _with_paths(value: Any, folder: Path | None) -> Any:
    if frames.is_frame(value):
        return portable(frames.keep(value, folder)) if folder else _NOT_YET_KEPT
    if isinstance(value, Mapping):
        return {key: _with_paths(item, folder) for key, item in value.items()}
    return value
