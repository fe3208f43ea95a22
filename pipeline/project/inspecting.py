"""`inspect`: shows a table as the pipeline reads it."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headrace_common.errors import ConfigError
from pipeline.components.checks import check
from pipeline.data.kinds import survey
from pipeline.data.sql.source import QuerySource
from pipeline.data.tables.formats.opening import open_input
from pipeline.data.tables.formats.partitions import tables_at_argument
from pipeline.data.tables.inspection import Inspection
from pipeline.data.tables.source import TableSource, sample_with_rows
from pipeline.workspace.config.document import Document, is_query
from pipeline.workspace.config.loader import LoadedConfig, load, load_document
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage.digests import DigestMemo
from trainer_module.task_settings import Needs


@contextmanager
def inspection_of_config(loaded: LoadedConfig) -> Iterator[Inspection]:
    checked = check(loaded)
    if not isinstance(checked.source, TableSource):
        raise ConfigError("inspect shows tables. For images, use: headrace check")
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        source = checked.source.captured(Path(scratch), DigestMemo(Path(scratch, "memo")))
        found = checked.survey
        if source is not checked.source:
            found = survey(source, Root.of(checked.config), None, None)
        yield Inspection(list(map(source.open, found.files)), checked.config.data, found.layout)


def summary_of_config(loaded: LoadedConfig) -> dict[str, Any]:
    with inspection_of_config(loaded) as inspection:
        return inspection.summary()


def summary_of(data: str, overrides: Sequence[str]) -> dict[str, Any]:
    with inspection_of(data, overrides) as inspection:
        return inspection.summary()


@contextmanager
def inspection_of(data: str, overrides: Sequence[str]) -> Iterator[Inspection]:
    """Opens the table that `data` names, which may be files, a query or a config."""
    if data.lower().endswith((".yaml", ".yml")):
        loaded = load(Path(data), overrides)
        with loaded.locating_problems(), inspection_of_config(loaded) as inspection:
            yield inspection
        return
    key = "query" if is_query(data) else "path"
    document = Document("", {"name": "inspect", "data": {key: data}})
    document.override(overrides)
    files = [] if is_query(data) else tables_at_argument(data)
    settings = load_document(document, Path()).require_valid().data
    if not settings.query:
        yield Inspection([open_input(file, settings.read_options) for file in files], settings)
        return
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        memo = DigestMemo(Path(scratch, "memo"))
        source = QuerySource(settings, Needs()).captured(Path(scratch), memo)
        tables = list(map(source.open, source.snapshots))
        types = source.stated_types(sample_with_rows(tables, "the query"), {}) | settings.types
        yield Inspection(tables, settings.model_copy(update={"types": types}))
