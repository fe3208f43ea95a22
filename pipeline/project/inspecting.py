"""`inspect`: a table as the pipeline reads it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.checks import check
from pipeline.config.document import Document
from pipeline.config.loader import LoadedConfig, load, load_document
from pipeline.tables.formats import open_input
from pipeline.tables.inspection import Inspection
from pipeline.tables.partitions import tables_at_argument
from pipeline.tables.source import TableSource
from trainer_module.errors import ConfigError


def inspection_of_config(loaded: LoadedConfig) -> Inspection:
    checked = check(loaded)
    if not isinstance(checked.source, TableSource):
        raise ConfigError("inspect shows tables. For images, use: headrace check")
    tables = list(map(checked.source.open, checked.survey.files))
    return Inspection(tables, checked.config.data, checked.survey.layout)


def summary_of_config(loaded: LoadedConfig) -> dict[str, Any]:
    return inspection_of_config(loaded).summary()


def summary_of(data: str, overrides: Sequence[str]) -> dict[str, Any]:
    return inspection_of(data, overrides).summary()


def inspection_of(data: str, overrides: Sequence[str]) -> Inspection:
    """`data` names tables, or a config."""
    if data.lower().endswith((".yaml", ".yml")):
        return inspection_of_config(load(Path(data), overrides))
    document = Document("", {"name": "inspect", "data": {"path": data}})
    document.override(overrides)
    files = tables_at_argument(data)
    settings = load_document(document, Path()).require_valid().data
    return Inspection([open_input(file, settings.read_options) for file in files], settings)
